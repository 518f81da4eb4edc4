//! Kernels of known length, and pool buffers.

use std::{ffi::CStr, ptr, sync::Arc};

use crate::driver::{
    Context, DriverError, Event, OwnedStream, Relaxed, StreamRef,
    api::{self, Handle, out},
    stream::{LEGACY, PER_THREAD},
};

const SPIN_PTX: &str = concat!(include_str!("spin.ptx"), "\0");
const DEPENDENT_PTX: &str = concat!(include_str!("dependent.ptx"), "\0");
const SPIN: &CStr = c"spin";
const PROGRAMMATIC_STREAM_SERIALIZATION: u64 = 6;

/// A device's primary context, with a kernel whose length is known. Its context must be current for
/// all that follows.
pub(crate) struct Lab {
    module: Handle,
    spin: Handle,
    is_dependent: bool,
    pub context: Arc<Context>,
}

impl Lab {
    /// A kernel that `is_dependent` lets the next one start at once, and needs compute capability 9.
    pub fn new(index: u32, is_dependent: bool) -> Result<Self, DriverError> {
        let ptx = if is_dependent { DEPENDENT_PTX } else { SPIN_PTX };
        let context = Arc::new(Self::retain(index)?);
        let current = context.enter()?;
        // SAFETY: the image is PTX that ends in a zero, and `out` gives a valid pointer.
        let module = out(|module| unsafe { api::cuModuleLoadData(module, ptx.as_ptr().cast()) })?;
        // SAFETY: the module is loaded, and the name is a C string.
        let spin = out(|spin| unsafe { api::cuModuleGetFunction(spin, module, SPIN.as_ptr()) })?;
        drop(current);
        Ok(Self { module, spin, is_dependent, context })
    }

    /// A device's primary context, which this makes if need be.
    pub fn retain(index: u32) -> Result<Context, DriverError> {
        Context::primary(index)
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
        let (arguments, on, extra) = (arguments.as_mut_ptr(), stream.raw(), ptr::null_mut());
        // SAFETY: the kernel takes one `u64` and touches no memory. The arrays have the layouts of
        // `CUlaunchAttribute`, and of a `CUlaunchConfig` for one thread.
        unsafe {
            if !self.is_dependent {
                return api::cuLaunchKernel(self.spin, 1, 1, 1, 1, 1, 1, 0, on, arguments, extra);
            }
            let attribute: [u64; 9] = [PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0, 0, 0, 0, 0, 0];
            let (ones, attributes) = (1 << 32 | 1, attribute.as_ptr().expose_provenance() as u64);
            let config: [u64; 7] = [ones, ones, ones, 0, on as u64, attributes, 1];
            api::cuLaunchKernelEx(config.as_ptr().cast(), self.spin, arguments, extra)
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
        unsafe { api::cuEventRecord(event.raw, self.raw()) }
    }
}
