//! The driver calls that matter, and what CUPTI says about one in progress.

use std::ffi::c_int;

use super::{
    api::{API, field, out},
    layout,
};
use crate::driver::api::Handle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    LaunchKernel,
    LaunchGraph,
    Copy,
    Fill,
    Synchronize,
    /// Makes or updates an executable graph.
    Instantiate,
    Allocate,
    AllocatePitched,
    AllocateFromPool,
    Free,
}

impl CallKind {
    pub fn queues_work(self) -> bool {
        matches!(self, Self::LaunchKernel | Self::LaunchGraph | Self::Copy | Self::Fill)
    }

    /// Calls are chosen by name, since each release adds variants such as `_v2` and `_ptsz`.
    pub(super) fn of(name: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        // The calls whose parameters we read must match exactly: a new version could move them.
        Some(match name.trim_end_matches("_ptsz") {
            "cuMemAlloc_v2" => Self::Allocate,
            "cuMemAllocPitch_v2" => Self::AllocatePitched,
            "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => Self::AllocateFromPool,
            "cuMemFree_v2" | "cuMemFreeAsync" => Self::Free,
            _ if starts(&["cuLaunchHostFunc"]) => return None,
            _ if starts(&["cuLaunch"]) => Self::LaunchKernel,
            _ if starts(&["cuGraphLaunch"]) => Self::LaunchGraph,
            _ if starts(&["cuMemcpy"]) => Self::Copy,
            _ if starts(&["cuMemset"]) => Self::Fill,
            _ if starts(&["cuGraphInstantiate", "cuGraphExecUpdate"]) => Self::Instantiate,
            _ if starts(&["cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"]) => {
                Self::Synchronize
            }
            _ => return None,
        })
    }
}

/// A driver call in progress.
pub(crate) struct DriverCall {
    pub kind: CallKind,
    /// A `CUpti_CallbackData`, which outlives this value.
    pub(super) data: *const u8,
}

#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    pub address: u64,
    pub bytes: u64,
    pub device: u32,
    /// The context whose end frees it. A pool's memory outlives every context.
    pub context: Option<Handle>,
}

impl DriverCall {
    /// The id that the records of its work will carry.
    pub fn correlation(&self) -> u32 {
        // SAFETY: the data is alive, and has this field.
        unsafe { field(self.data, layout::CALL_CORRELATION) }
    }

    pub fn succeeded(&self) -> bool {
        self.result() == Some(0)
    }

    /// Known only at the exit.
    fn result(&self) -> Option<c_int> {
        // SAFETY: the data is alive, and its result pointer is null or points to a `CUresult`.
        unsafe { field::<*const c_int>(self.data, layout::CALL_RESULT).as_ref().copied() }
    }

    /// What a call that has succeeded allocated.
    pub fn allocated(&self) -> Option<Allocation> {
        let bytes = self.bytes().filter(|_| self.succeeded())?;
        // SAFETY: each call that allocates starts with this pointer, and success shows it to be valid.
        let address = unsafe { *self.parameter::<*const u64>(layout::ALLOC_ADDRESS)?.as_ref()? };
        let (context, device) = self.context_and_device()?;
        let context = (self.kind != CallKind::AllocateFromPool).then_some(context);
        Some(Allocation { address, bytes, device, context })
    }

    /// The device and the bytes of an allocation that failed for want of memory.
    pub fn refused(&self) -> Option<(u32, u64)> {
        const OUT_OF_MEMORY: c_int = 2;
        let bytes = self.bytes().filter(|_| self.result() == Some(OUT_OF_MEMORY))?;
        Some((self.context_and_device()?.1, bytes))
    }

    /// What an allocation got, or asked for if it failed. `None` for any other call.
    #[inline]
    fn bytes(&self) -> Option<u64> {
        // SAFETY: the kind tells the parameters' types, and success that their pointers are valid.
        let bytes: usize = unsafe {
            match self.kind {
                CallKind::Allocate | CallKind::AllocateFromPool => {
                    self.parameter(layout::ALLOC_BYTES)?
                }
                CallKind::AllocatePitched => {
                    let row = match self.succeeded() {
                        true => *self.parameter::<*const usize>(layout::PITCH_PITCH)?,
                        false => self.parameter(layout::PITCH_WIDTH)?,
                    };
                    row.saturating_mul(self.parameter(layout::PITCH_HEIGHT)?)
                }
                _ => return None,
            }
        };
        Some(bytes as u64)
    }

    fn context_and_device(&self) -> Option<(Handle, u32)> {
        // SAFETY: the data is alive, and has this field.
        let context: Handle = unsafe { field(self.data, layout::CALL_CONTEXT) };
        let api = API.get()?;
        // SAFETY: the context is the call's own, and `out` gives a valid pointer.
        let device = out(|device| unsafe { api.cuptiGetDeviceId(context, device) }).ok()?;
        Some((context, device))
    }

    pub fn freed_address(&self) -> Option<u64> {
        // SAFETY: each call of this kind starts with the address.
        (self.kind == CallKind::Free).then(|| unsafe { self.parameter(layout::FREE_ADDRESS) })?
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

#[cfg(test)]
mod tests {
    use super::CallKind::{self, *};

    #[test]
    fn calls_are_chosen_in_every_variant_and_their_near_namesakes_are_not() {
        for (name, kind) in [
            ("cuLaunchKernelEx_ptsz", Some(LaunchKernel)),
            ("cuLaunchCooperativeKernel", Some(LaunchKernel)),
            ("cuLaunchHostFunc_v2", None),
            ("cuMemcpyHtoD_v2_ptds", Some(Copy)),
            ("cuCtxSynchronize_v2", Some(Synchronize)),
            ("cuMemAllocAsync_ptsz", Some(AllocateFromPool)),
            ("cuMemAlloc", None),
            ("cuMemAllocHost_v2", None),
            ("cuMemAllocManaged", None),
            ("cuMemFreeHost", None),
            ("cuEventQuery", None),
        ] {
            assert_eq!(CallKind::of(name), kind, "{name}");
        }
    }
}
