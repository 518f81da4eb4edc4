//! For the kernels mode: graphs, a context of our own, memory outside the pool, and a call into cuBLAS.

use std::{ffi::c_int, ptr};

use libloading::Library;

use crate::driver::{
    DriverError, StreamRef,
    api::{self, Handle, out},
};

const CAPTURE_GLOBAL: c_int = 0;
const CUBLAS_NAMES: [&str; 6] = [
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublas.so.11",
    "cublas64_13.dll",
    "cublas64_12.dll",
    "cublas64_11.dll",
];

/// A handle of ours, and the call that destroys it.
pub(crate) struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), DriverError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made here, from a new handle and the call for its kind.
        let _ = unsafe { self.1(self.0) };
    }
}

pub(crate) struct Graph(Owned<Handle>);

impl Graph {
    pub fn capture(
        stream: StreamRef<'_>,
        work: impl FnOnce() -> Result<(), DriverError>,
    ) -> Result<Self, DriverError> {
        // SAFETY: the stream is alive.
        unsafe { api::cuStreamBeginCapture_v2(stream.raw(), CAPTURE_GLOBAL) }?;
        let worked = work();
        // SAFETY: the stream is alive, and `out` gives a valid pointer.
        let graph = out(|graph| unsafe { api::cuStreamEndCapture(stream.raw(), graph) });
        worked.and(graph.map(|graph| Self(Owned(graph, api::cuGraphDestroy))))
    }

    pub fn node_count(&self) -> Result<usize, DriverError> {
        // SAFETY: the graph is ours, and a null list asks only for the count.
        out(|count| unsafe { api::cuGraphGetNodes(self.0.0, ptr::null_mut(), count) })
    }

    /// A graph whose nodes are copies of this graph, and may run side by side.
    pub fn as_children(&self, count: usize) -> Result<Self, DriverError> {
        // SAFETY: both graphs are alive, the nodes depend on none, and `out` gives valid pointers.
        unsafe {
            let parent = Owned(out(|graph| api::cuGraphCreate(graph, 0))?, api::cuGraphDestroy);
            for _ in 0..count {
                out(|node| {
                    api::cuGraphAddChildGraphNode(node, parent.0, ptr::null(), 0, self.0.0)
                })?;
            }
            Ok(Self(parent))
        }
    }

    /// Destroys the graph, as most programs do once they have an executable one.
    pub fn instantiate(self) -> Result<Executable, DriverError> {
        // SAFETY: the graph is alive, and `out` gives a valid pointer.
        out(|executable| unsafe { api::cuGraphInstantiateWithFlags(executable, self.0.0, 0) })
            .map(|executable| Executable(Owned(executable, api::cuGraphExecDestroy)))
    }
}

pub(crate) struct Executable(Owned<Handle>);

impl Executable {
    pub fn launch(&self, stream: StreamRef<'_>) -> Result<(), DriverError> {
        // SAFETY: both are alive.
        unsafe { api::cuGraphLaunch(self.0.0, stream.raw()) }
    }
}

/// Memory from `cuMemAlloc`, in the current context.
pub(crate) struct DirectBuffer {
    address: Owned<u64>,
    bytes: usize,
}

impl DirectBuffer {
    pub fn new(bytes: u64) -> Result<Self, DriverError> {
        let bytes = bytes as usize;
        // SAFETY: `out` gives a valid pointer.
        let address = out(|address| unsafe { api::cuMemAlloc_v2(address, bytes) })?;
        Ok(Self { address: Owned(address, api::cuMemFree_v2), bytes })
    }

    /// Sets it to zero, on the legacy stream.
    pub fn fill(&self) -> Result<(), DriverError> {
        // SAFETY: the range is this buffer's.
        unsafe { api::cuMemsetD8Async(self.address.0, 0, self.bytes, 0) }
    }

    /// Multiplies two square matrices in the buffer on the legacy stream, as cuBLAS does it. Gives
    /// the library's name and its status, or `None` if there is no cuBLAS.
    pub fn multiply_with_cublas(&self) -> Option<(&'static str, c_int)> {
        type Create = unsafe extern "system" fn(*mut Handle) -> c_int;
        #[rustfmt::skip]
        type Multiply = unsafe extern "system" fn(
            Handle, c_int, c_int, c_int, c_int, c_int, &f32, u64, c_int, u64, c_int, &f32, u64, c_int,
        ) -> c_int;
        let side = (self.bytes / 2 / size_of::<f32>()).isqrt() as c_int;
        let (input, output) = (self.address.0, self.address.0 + self.bytes as u64 / 2);
        // SAFETY: the signatures are those of cublas_api.h, the library is never unloaded, and each
        // matrix lies in one half of the buffer.
        unsafe {
            let (name, library) =
                CUBLAS_NAMES.iter().find_map(|&it| Some((it, Library::new(it).ok()?)))?;
            let library: &Library = Box::leak(Box::new(library));
            let create: Create = *library.get("cublasCreate_v2").ok()?;
            let multiply: Multiply = *library.get("cublasSgemm_v2").ok()?;
            let mut cublas: Handle = 0;
            let status = match create(&raw mut cublas) {
                0 => multiply(
                    cublas, 0, 0, side, side, side, &1.0, input, side, input, side, &0.0, output,
                    side,
                ),
                failure => failure,
            };
            Some((name, status))
        }
    }
}

/// Memory from `cuMemCreate`, which is never mapped.
pub(crate) fn mappable_memory(device: u32, bytes: u64) -> Result<Owned<u64>, DriverError> {
    const PINNED: u32 = 1;
    const ON_DEVICE: u32 = 1;
    let properties: [u32; 8] = [PINNED, 0, ON_DEVICE, device, 0, 0, 0, 0];
    // SAFETY: the array has the layout of `CUmemAllocationProp`, and `out` gives a valid pointer.
    let handle = out(|it| unsafe { api::cuMemCreate(it, bytes as usize, properties.as_ptr(), 0) })?;
    Ok(Owned(handle, api::cuMemRelease))
}

/// Runs `work` in a new context, and then destroys that.
pub(crate) fn in_short_lived_context(
    index: u32,
    work: impl FnOnce() -> Result<(), DriverError>,
) -> Result<(), DriverError> {
    // SAFETY: `out` gives a valid pointer.
    let context = out(|context| unsafe { api::cuCtxCreate_v2(context, 0, index) })?;
    let worked = work();
    // SAFETY: the context is ours. It is current, and destroying it brings back the one before.
    worked.and(unsafe { api::cuCtxDestroy_v2(context) })
}
