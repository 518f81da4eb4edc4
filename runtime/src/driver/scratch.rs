//! Device memory of our own, outside the pool, so that it shows in no peak.

use std::sync::Arc;

use super::{
    Context, DriverError, Relaxed, StreamRef,
    api::{self, out},
    device,
};

const L2_CACHE_BYTES: std::ffi::c_int = 38;

/// A buffer that is only ever written.
pub(crate) struct Scratch {
    address: u64,
    bytes: usize,
    context: Arc<Context>,
}

impl Scratch {
    /// A buffer so large that writing all of it leaves nothing else in the L2 cache.
    pub fn to_evict_cache(context: &Arc<Context>, _: &Relaxed) -> Result<Self, DriverError> {
        let bytes = (2 * device::attribute(context.device(), L2_CACHE_BYTES)? as usize).max(1);
        let _current = context.enter()?;
        // SAFETY: `out` gives a valid pointer.
        let address = out(|address| unsafe { api::cuMemAlloc_v2(address, bytes) })?;
        Ok(Self { address, bytes, context: context.clone() })
    }
}

impl StreamRef<'_> {
    /// Queues a write to all of `scratch`, unless a capture is under way: then gives `false`.
    pub fn overwrite(self, scratch: &Scratch) -> Result<bool, DriverError> {
        let _current = self.context.enter()?;
        if self.is_capturing()? {
            return Ok(false);
        }
        let &Scratch { address, bytes, .. } = scratch;
        // SAFETY: the range is the buffer's, which nothing reads and whose free waits for this.
        unsafe { api::cuMemsetD8Async(address, 0, bytes, self.raw) }.map(|()| true)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let (_relaxed, _current) = (Relaxed::new(), self.context.enter());
        // SAFETY: the buffer is ours, and the call waits for the work that uses it.
        let _ = unsafe { api::cuMemFree_v2(self.address) };
    }
}
