//! The driver calls that matter, and what CUPTI says about one in progress.

use std::ffi::c_int;

use super::{
    api::{API, field, out},
    layout,
};
use crate::{
    driver::{Pool, Relaxed, api, api::Handle, stream::PER_THREAD},
    stats::{Allocator, Change, LaunchKind, NodeId},
};

const OUT_OF_MEMORY: c_int = 2;
const POINTER_MEMORY_TYPE: c_int = 2;
const POINTER_DEVICE: c_int = 9;
const MEMORY_ON_DEVICE: c_int = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    Launch(LaunchKind),
    Synchronize,
    /// Loads a module or a function.
    Load,
    BeginCapture,
    EndCapture,
    /// Makes or updates an executable graph.
    Instantiate,
    /// Any other call on a graph or a capture.
    Graph,
    DestroyStream,
    Allocate,
    AllocatePitched,
    AllocatePooled,
    AllocateFromPool,
    Create,
    Map,
    Free,
    Release,
    Unmap,
}

impl CallKind {
    /// Whether records may be switched only while no thread is in such a call.
    #[inline]
    pub fn is_fenced(self) -> bool {
        use CallKind::*;
        matches!(self, Launch(_) | BeginCapture | EndCapture | Instantiate | Graph)
    }

    /// Calls are chosen by name, since each release adds variants such as `_v2` and `_ptsz`.
    pub(super) fn of(name: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        // The calls whose parameters we read must match exactly: a new version could move them.
        Some(match name.trim_end_matches("_ptsz") {
            "cuMemAlloc_v2" => Self::Allocate,
            "cuMemAllocPitch_v2" => Self::AllocatePitched,
            "cuMemAllocAsync" => Self::AllocatePooled,
            "cuMemAllocFromPoolAsync" => Self::AllocateFromPool,
            "cuMemCreate" => Self::Create,
            "cuMemMap" => Self::Map,
            "cuMemFree_v2" | "cuMemFreeAsync" => Self::Free,
            "cuMemRelease" => Self::Release,
            "cuMemUnmap" => Self::Unmap,
            _ if starts(&["cuLaunchHostFunc"]) => Self::Graph,
            _ if starts(&["cuLaunch"]) => Self::Launch(LaunchKind::Kernel),
            _ if starts(&["cuGraphLaunch"]) => Self::Launch(LaunchKind::Graph),
            _ if starts(&["cuMemcpy"]) => Self::Launch(LaunchKind::Copy),
            _ if starts(&["cuMemset"]) => Self::Launch(LaunchKind::Fill),
            _ if starts(&["cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"]) => {
                Self::Synchronize
            }
            _ if starts(&[
                "cuModuleLoad",
                "cuLibraryLoad",
                "cuFuncLoad",
                "cuLinkAdd",
                "cuLinkComplete",
            ]) =>
            {
                Self::Load
            }
            _ if starts(&["cuModuleGetFunction", "cuLibraryGetKernel", "cuLibraryGetModule"]) => {
                Self::Load
            }
            _ if starts(&["cuStreamDestroy"]) => Self::DestroyStream,
            _ if starts(&["cuStreamBeginCapture"]) => Self::BeginCapture,
            _ if starts(&["cuStreamEndCapture"]) => Self::EndCapture,
            _ if starts(&["cuGraphInstantiate", "cuGraphExecUpdate"]) => Self::Instantiate,
            _ if starts(&["cuGraphics"]) => return None,
            _ if starts(&["cuGraph", "cuStreamUpdateCapture"]) => Self::Graph,
            _ => return None,
        })
    }
}

/// Tells apart the contexts that are alive together.
pub(super) fn context_number(context: Handle) -> u32 {
    (context as u64 ^ context as u64 >> 32) as u32
}

/// A driver call in progress.
pub(crate) struct DriverCall {
    pub kind: CallKind,
    /// A `CUpti_CallbackData`, which outlives this value.
    pub(super) data: *const u8,
}

impl DriverCall {
    /// The id that the records of its work will carry.
    #[inline]
    pub fn correlation(&self) -> u32 {
        // SAFETY: the data is alive, and has this field.
        unsafe { field(self.data, layout::CALL_CORRELATION) }
    }

    /// Known only at the exit.
    #[inline]
    pub fn succeeded(&self) -> bool {
        self.result() == Some(0)
    }

    #[inline]
    fn result(&self) -> Option<c_int> {
        // SAFETY: the data is alive, and its result pointer is null or points to a `CUresult`.
        unsafe { field::<*const c_int>(self.data, layout::CALL_RESULT).as_ref().copied() }
    }

    /// An end that reports a capture to be broken has ended it too.
    pub fn has_ended_capture(&self) -> bool {
        const CAPTURE_INVALIDATED: c_int = 901;
        matches!(self.result(), Some(0 | CAPTURE_INVALIDATED))
    }

    /// The device of the calling thread's context.
    pub fn device(&self) -> Option<u16> {
        device_of(self.context())
    }

    fn context(&self) -> Handle {
        // SAFETY: the data is alive, and has this field.
        unsafe { field(self.data, layout::CALL_CONTEXT) }
    }

    /// At the entry: what a call that frees is about to do.
    pub fn freeing(&self) -> Option<Change> {
        // SAFETY: the kind tells the parameters' types.
        let word = |offset: usize| unsafe { self.parameter::<u64>(offset) };
        Some(match self.kind {
            CallKind::Free => Change::Freeing(word(layout::FREE_ADDRESS)?),
            CallKind::Release => Change::Releasing(word(layout::FREE_ADDRESS)?),
            CallKind::Unmap => Change::Unmapping {
                address: word(layout::FREE_ADDRESS)?,
                bytes: word(layout::ALLOC_BYTES)?,
            },
            _ => return None,
        })
    }

    /// At the exit: what a call in `node` has mapped, allocated on a device, or been refused.
    pub fn allocation(&self, node: NodeId) -> Option<Change> {
        let has_succeeded = self.succeeded();
        (has_succeeded || self.result() == Some(OUT_OF_MEMORY)).then_some(())?;
        // SAFETY: the kind tells the parameters' types, and the result that their pointers are valid.
        unsafe {
            let word = |offset: usize| self.parameter::<u64>(offset);
            let out_word = |offset: usize| self.parameter::<*const u64>(offset)?.as_ref().copied();
            let in_context = Allocator::Context(context_number(self.context()));
            let (mut bytes, key) = (word(layout::ALLOC_BYTES), || out_word(layout::ALLOC_ADDRESS));
            let (device, from) = match self.kind {
                CallKind::Map if has_succeeded => {
                    return Some(Change::Mapped {
                        address: word(layout::ALLOC_ADDRESS)?,
                        handle: word(layout::MAP_HANDLE)?,
                    });
                }
                CallKind::Allocate => (self.device()?, in_context),
                CallKind::AllocatePitched => {
                    let row = if has_succeeded {
                        out_word(layout::PITCH_PITCH)
                    } else {
                        word(layout::PITCH_WIDTH)
                    };
                    bytes = Some(row?.saturating_mul(word(layout::PITCH_HEIGHT)?));
                    (self.device()?, in_context)
                }
                CallKind::AllocatePooled => {
                    (self.device_of_stream(layout::POOLED_STREAM)?, Allocator::CurrentPool)
                }
                CallKind::AllocateFromPool if has_succeeded => {
                    let (relaxed, pool) =
                        (Relaxed::new().ok()?, Pool(self.parameter(layout::FROM_POOL_POOL)?));
                    let device = device_of_address(key()?, &relaxed)?;
                    let is_current = Pool::current(device.into(), &relaxed) == Ok(pool);
                    (device, if is_current { Allocator::CurrentPool } else { Allocator::OtherPool })
                }
                CallKind::AllocateFromPool => {
                    (self.device_of_stream(layout::FROM_POOL_STREAM)?, Allocator::OtherPool)
                }
                CallKind::Create => {
                    let properties: *const u8 = self.parameter(layout::CREATE_PROPERTIES)?;
                    let [kind, device]: [u32; 2] = field(properties, layout::PROPERTIES_LOCATION);
                    ((kind == layout::LOCATION_DEVICE).then_some(device as u16)?, Allocator::Mapped)
                }
                _ => return None,
            };
            Some(match has_succeeded {
                true => Change::Allocated { key: key()?, bytes: bytes?, device, from, node },
                false => Change::Refused { bytes: bytes?, device, node },
            })
        }
    }

    /// A pool allocates on the stream's device, whatever context is current.
    ///
    /// # Safety
    /// This call's parameters have a live stream at `offset`.
    unsafe fn device_of_stream(&self, offset: usize) -> Option<u16> {
        // SAFETY: the caller vouches for the parameter, and `out` gives a valid pointer.
        let of_stream = unsafe {
            let stream = self.parameter::<Handle>(offset).filter(|&stream| stream > PER_THREAD);
            stream.and_then(|stream| out(|context| api::cuStreamGetCtx(stream, context)).ok())
        };
        device_of(of_stream.unwrap_or(self.context()))
    }

    /// # Safety
    /// This call's parameters have a `T` at `offset`.
    unsafe fn parameter<T: Copy>(&self, offset: usize) -> Option<T> {
        // SAFETY: the data is alive, and the caller vouches for the parameter.
        unsafe {
            let parameters: *const u8 = field(self.data, layout::CALL_PARAMETERS);
            (!parameters.is_null()).then(|| field(parameters, offset))
        }
    }
}

fn device_of(context: Handle) -> Option<u16> {
    let api = API.get().filter(|_| context != 0)?;
    // SAFETY: the context is that of a call in progress, and `out` gives a valid pointer.
    out(|device| unsafe { api.cuptiGetDeviceId(context, device) }).ok().map(|device| device as u16)
}

/// `None` for the memory of a pool on the host.
fn device_of_address(address: u64, _: &Relaxed) -> Option<u16> {
    let read = |which: c_int| {
        // SAFETY: both attributes are integers, and the driver checks the address.
        out(|it: *mut c_int| unsafe { api::cuPointerGetAttribute(it.cast(), which, address) })
    };
    (read(POINTER_MEMORY_TYPE) == Ok(MEMORY_ON_DEVICE))
        .then(|| read(POINTER_DEVICE).ok()?.try_into().ok())?
}

#[cfg(test)]
mod tests {
    use super::{
        CallKind::{self, *},
        LaunchKind,
    };

    #[test]
    fn calls_are_chosen_in_every_variant_and_their_near_namesakes_are_not() {
        for (name, kind) in [
            ("cuLaunchKernelEx_ptsz", Some(Launch(LaunchKind::Kernel))),
            ("cuLaunchCooperativeKernel", Some(Launch(LaunchKind::Kernel))),
            ("cuLaunchHostFunc_v2", Some(Graph)),
            ("cuMemcpyHtoD_v2_ptds", Some(Launch(LaunchKind::Copy))),
            ("cuCtxSynchronize_v2", Some(Synchronize)),
            ("cuMemAllocAsync_ptsz", Some(AllocatePooled)),
            ("cuMemAlloc", None),
            ("cuMemAllocHost_v2", None),
            ("cuMemAllocManaged", None),
            ("cuMemFreeHost", None),
            ("cuGraphicsMapResources", None),
            ("cuEventQuery", None),
        ] {
            assert_eq!(CallKind::of(name), kind, "{name}");
        }
    }
}
