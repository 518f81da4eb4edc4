//! A non-blocking stream of our own.

use std::sync::Arc;

use super::{
    Context, DriverError, StreamRef,
    api::{self, Handle, out},
};

const NON_BLOCKING: u32 = 1;

pub(crate) struct OwnedStream {
    raw: Handle,
    context: Arc<Context>,
}

impl OwnedStream {
    pub fn new(context: &Arc<Context>) -> Result<Self, DriverError> {
        let _current = context.enter()?;
        // SAFETY: `out` gives a valid pointer.
        let raw = out(|stream| unsafe { api::cuStreamCreate(stream, NON_BLOCKING) })?;
        Ok(Self { raw, context: context.clone() })
    }

    pub fn as_ref(&self) -> StreamRef<'_> {
        StreamRef { raw: self.raw, context: &self.context }
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        if self.context.is_out_of_reach() {
            return;
        }
        let _current = self.context.enter();
        // SAFETY: the stream is ours, and its context is alive.
        let _ = unsafe { api::cuStreamDestroy_v2(self.raw) };
    }
}
