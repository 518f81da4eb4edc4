//! The buffer that clears a device's cache. It is outside the pool, so that it shows in no peak.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::api::{self, out};
use super::{Context, DriverError, Relaxed, StreamRef, current::current_memory_info, device};

const L2_CACHE_BYTES: std::ffi::c_int = 38;

/// For each device, the bytes in these buffers, from before their allocation until after their free.
static TAKEN: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

fn taken_on(context: &Context) -> &'static AtomicU64 {
    &TAKEN[context.device() as usize % TAKEN.len()]
}

impl Context {
    /// The device's free and total bytes as spans count them: these buffers are free, and what other
    /// processes hold is not.
    pub fn memory_info(&self, _: &Relaxed) -> Result<(u64, u64), DriverError> {
        let _current = self.enter()?;
        let (free, total) = current_memory_info()?;
        Ok((free + taken_on(self).load(SeqCst), total))
    }
}

/// It is so large that writing all of it leaves nothing else in the L2 cache.
pub(crate) struct Scratch {
    address: u64,
    bytes: usize,
    context: Arc<Context>,
}

impl Scratch {
    pub fn new(context: &Arc<Context>, _: &Relaxed) -> Result<Self, DriverError> {
        let bytes = (2 * device::attribute(context.device(), L2_CACHE_BYTES)? as usize).max(1);
        let _current = context.enter()?;
        taken_on(context).fetch_add(bytes as u64, SeqCst);
        // SAFETY: `out` gives a valid pointer.
        let address = out(|address| unsafe { api::cuMemAlloc_v2(address, bytes) })
            .inspect_err(|_| _ = taken_on(context).fetch_sub(bytes as u64, SeqCst))?;
        Ok(Self { address, bytes, context: context.clone() })
    }

    /// Queues a write to all of it, unless a capture is under way: then gives `false`.
    pub fn overwrite(&self, stream: StreamRef<'_>) -> Result<bool, DriverError> {
        let _current = self.context.enter()?;
        if stream.is_captured()? {
            return Ok(false);
        }
        // SAFETY: the range is the buffer's, which nothing reads and whose free waits for this.
        unsafe { api::cuMemsetD8Async(self.address, 0, self.bytes, stream.raw) }.map(|()| true)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.context.destroy(|| {
            let _relaxed = Relaxed::new();
            // SAFETY: the buffer is ours, and the call waits for the work that uses it.
            unsafe { api::cuMemFree_v2(self.address) }
        });
        taken_on(&self.context).fetch_sub(self.bytes as u64, SeqCst);
    }
}
