//! Device memory of our own, outside the pool, so that it shows in no peak.

use std::sync::Arc;

use super::{
    Context, DriverError, Relaxed,
    api::{self, out},
};

/// A buffer that is only ever written.
pub(crate) struct Scratch {
    address: u64,
    bytes: usize,
    context: Arc<Context>,
}

impl Scratch {
    pub fn new(context: &Arc<Context>, bytes: usize, _: &Relaxed) -> Result<Self, DriverError> {
        let _current = context.enter()?;
        // SAFETY: `out` gives a valid pointer.
        let address = out(|address| unsafe { api::cuMemAlloc_v2(address, bytes) })?;
        Ok(Self { address, bytes, context: context.clone() })
    }

    pub(super) fn range(&self) -> (u64, usize) {
        (self.address, self.bytes)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let (_relaxed, _current) = (Relaxed::new(), self.context.enter());
        // SAFETY: the buffer is ours, and the call waits for the work that uses it.
        let _ = unsafe { api::cuMemFree_v2(self.address) };
    }
}
