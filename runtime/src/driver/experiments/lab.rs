//! Kernels, pool buffers, captures, and calls made without the usual care, to see what happens.

use std::{
    ffi::{CStr, c_int},
    mem::ManuallyDrop,
    ptr,
    sync::Arc,
};

use crate::driver::{
    Context, DriverError, Event, OwnedStream, Relaxed, StreamRef,
    api::{self, Handle, out},
    device,
    stream::{LEGACY, PER_THREAD},
};

const SPIN_PTX: &str = concat!(include_str!("spin.ptx"), "\0");
const SPIN: &CStr = c"spin";
const CAPTURE_GLOBAL: c_int = 0;

/// A device's primary context, with a kernel whose length is known. Its context must be current for
/// all that follows.
pub(crate) struct Lab {
    module: Handle,
    spin: Handle,
    pub context: Arc<Context>,
}

impl Lab {
    pub fn new(index: u32) -> Result<Self, DriverError> {
        let context = Arc::new(Context::primary(device::handle(index)?)?);
        let current = context.enter()?;
        // SAFETY: the image is PTX that ends in a zero, and `out` gives a valid pointer.
        let module =
            out(|module| unsafe { api::cuModuleLoadData(module, SPIN_PTX.as_ptr().cast()) })?;
        // SAFETY: the module is loaded, and the name is a C string.
        let spin = out(|spin| unsafe { api::cuModuleGetFunction(spin, module, SPIN.as_ptr()) })?;
        drop(current);
        Ok(Self { module, spin, context })
    }

    /// The legacy stream, and the calling thread's own.
    pub fn built_in_streams(&self) -> [StreamRef<'_>; 2] {
        // SAFETY: every context has these two.
        [LEGACY, PER_THREAD].map(|raw| unsafe { StreamRef::new(raw, &self.context) })
    }

    pub fn new_stream(&self) -> Result<OwnedStream, DriverError> {
        OwnedStream::new(&self.context)
    }

    pub fn new_event(&self) -> Result<Event, DriverError> {
        Event::new(&self.context, &Relaxed::new()?)
    }

    /// Queues a kernel that runs for this long.
    pub fn spin(&self, stream: StreamRef<'_>, mut ns: u64) -> Result<(), DriverError> {
        let mut arguments = [(&raw mut ns).cast()];
        // SAFETY: the kernel takes one `u64` and touches no memory.
        unsafe {
            api::cuLaunchKernel(
                self.spin,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream.raw(),
                arguments.as_mut_ptr(),
                ptr::null_mut(),
            )
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the module is ours.
        let _ = unsafe { api::cuModuleUnload(self.module) };
    }
}

/// A buffer from the pool, freed in its stream's order.
pub(crate) struct PoolBuffer<'a>(u64, StreamRef<'a>);

impl Drop for PoolBuffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, and nothing uses it.
        let _ = unsafe { api::cuMemFreeAsync(self.0, self.1.raw()) };
    }
}

impl<'a> StreamRef<'a> {
    #[inline]
    pub fn raw(self) -> Handle {
        self.raw
    }

    pub fn allocate(self, bytes: u64) -> Result<PoolBuffer<'a>, DriverError> {
        // SAFETY: the stream is alive, and `out` gives a valid pointer.
        let address =
            out(|address| unsafe { api::cuMemAllocAsync(address, bytes as usize, self.raw()) })?;
        Ok(PoolBuffer(address, self))
    }

    pub fn synchronize(self) -> Result<(), DriverError> {
        // SAFETY: the stream is alive.
        unsafe { api::cuStreamSynchronize(self.raw()) }
    }

    /// Records without asking whether the stream is capturing.
    #[inline]
    pub fn record_bare(self, event: &Event) -> Result<(), DriverError> {
        // SAFETY: both are alive.
        unsafe { api::cuEventRecord(event.raw(), self.raw()) }
    }

    /// Runs `work` during a capture in global mode. Gives the number of nodes in the graph, or as
    /// the inner error, why there is none.
    pub fn capture(self, work: impl FnOnce()) -> Result<Result<usize, DriverError>, DriverError> {
        // SAFETY: the stream is alive.
        unsafe { api::cuStreamBeginCapture_v2(self.raw(), CAPTURE_GLOBAL) }?;
        work();
        // SAFETY: the stream is alive, and `out` gives a valid pointer.
        Ok(out(|graph| unsafe { api::cuStreamEndCapture(self.raw(), graph) }).and_then(|graph| {
            // SAFETY: the graph is ours, and a null list asks only for the count.
            unsafe {
                let nodes = out(|count| api::cuGraphGetNodes(graph, ptr::null_mut(), count));
                api::cuGraphDestroy(graph).and(nodes)
            }
        }))
    }
}

/// Makes a call that asks for the relaxed capture mode without it.
pub(crate) fn without_relaxing<T>(call: impl FnOnce(&Relaxed) -> T) -> T {
    call(&ManuallyDrop::new(Relaxed { previous: 0, on_this_thread: std::marker::PhantomData }))
}
