//! The ways to take memory that cudarc does not wrap, for a scenario's program.

use std::{ptr::null_mut, sync::Arc};

use cudarc::driver::{CudaStream, DriverError, sys};

use crate::{Gpu, MIB};

/// How `CUmemAllocationProp` and `CUmemPoolProps` begin, with zeros for the rest of either. `None`
/// is the host's first NUMA node.
fn properties(device: Option<usize>) -> [u64; 16] {
    const PINNED: u64 = 1;
    let mut words: [u64; 16] = [0; 16];
    words[0] = PINNED;
    words[1] = device.map_or(3, |device| 1 | (device as u64) << 32);
    words
}

/// Memory from `cuMemCreate`, mapped into a range of its own. Dropping it undoes what is left.
pub struct Mapped {
    pub address: sys::CUdeviceptr,
    bytes: usize,
    handle: Option<sys::CUmemGenericAllocationHandle>,
    is_mapped: bool,
}

impl Mapped {
    /// The size must be even, since a page has 2 MiB.
    pub fn mib(device: usize, mib: u64) -> Self {
        Self::try_mib(Some(device), mib).expect("the memory")
    }

    /// On a device, or for `None` in the host's memory.
    pub fn try_mib(device: Option<usize>, mib: u64) -> Result<Self, DriverError> {
        let (bytes, mut handle, mut address) = ((mib * MIB) as usize, 0, 0);
        // SAFETY: each pointer is to a value of the type that the call reads or writes.
        unsafe {
            sys::cuMemCreate(&mut handle, bytes, properties(device).as_ptr().cast(), 0).result()?;
            sys::cuMemAddressReserve(&mut address, bytes, 0, 0, 0).result()?;
            sys::cuMemMap(address, bytes, 0, handle, 0).result()?;
        }
        Ok(Self { address, bytes, handle: Some(handle), is_mapped: true })
    }

    pub fn release_handle(&mut self) {
        if let Some(handle) = self.handle.take() {
            // SAFETY: the handle is this value's own.
            unsafe { sys::cuMemRelease(handle) }.result().expect("the release");
        }
    }

    pub fn unmap(&mut self) {
        if std::mem::take(&mut self.is_mapped) {
            // SAFETY: the mapping is this value's own, and nothing uses it.
            unsafe { sys::cuMemUnmap(self.address, self.bytes) }.result().expect("the unmapping");
        }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.unmap();
        self.release_handle();
        // SAFETY: the range is this value's own, and has no mapping left.
        unsafe { sys::cuMemAddressFree(self.address, self.bytes) }.result().expect("the range");
    }
}

/// A created pool, which is never destroyed.
#[derive(Clone, Copy)]
pub struct Pool(usize);

impl Pool {
    /// Of a device's memory, or for `None` of the host's.
    pub fn new(device: Option<usize>) -> Self {
        let mut pool: sys::CUmemoryPool = null_mut();
        // SAFETY: each pointer is to a value of the type that the call reads or writes.
        let created =
            unsafe { sys::cuMemPoolCreate(&mut pool, properties(device).as_ptr().cast()) };
        created.result().expect("a pool");
        Self(pool.expose_provenance())
    }

    pub fn alloc_mib(self, gpu: &Gpu, mib: u64) -> Pooled {
        let (pool, stream) = (std::ptr::with_exposed_provenance_mut(self.0), gpu.stream.clone());
        let (bytes, mut address) = ((mib * MIB) as usize, 0);
        // SAFETY: the pool and the stream are alive.
        unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.cu_stream()) }
            .result()
            .expect("the allocation");
        Pooled { address, stream }
    }
}

/// A pool's memory. Unlike cudarc's, it is taken and freed with the thread's context left as it is.
pub struct Pooled {
    pub address: sys::CUdeviceptr,
    stream: Arc<CudaStream>,
}

impl Pooled {
    /// From the current pool of the stream's device.
    pub fn mib(gpu: &Gpu, mib: u64) -> Self {
        let (bytes, mut address) = ((mib * MIB) as usize, 0);
        // SAFETY: the stream is alive.
        unsafe { sys::cuMemAllocAsync(&mut address, bytes, gpu.stream.cu_stream()) }
            .result()
            .expect("the allocation");
        Self { address, stream: gpu.stream.clone() }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // SAFETY: the memory is this value's own, and the stream is alive.
        let freed = unsafe { sys::cuMemFreeAsync(self.address, self.stream.cu_stream()) };
        freed.result().expect("the free");
    }
}
