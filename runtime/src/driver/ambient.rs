//! What the program has set up without telling us: a current context, and the streams that come with
//! one. Spans guess from these.

use super::{
    Context, DriverError, StreamId,
    api::Handle,
    context::{Keeper, current_context, current_device, retain_if_primary},
    process,
    stream::{LEGACY, PER_THREAD},
};

impl Context {
    /// Retains this thread's context, or gives `None` if it is not a primary one.
    pub fn retain_current() -> Result<Option<Self>, DriverError> {
        let device = current_device()?;
        let Some(raw) = current_context()? else { return Ok(None) };
        process::claim();
        Ok(retain_if_primary(raw, device)?.then(|| Self { raw, device, keeper: Keeper::Retained }))
    }

    /// Whether it would outlive its owner's attempt to destroy it.
    pub fn is_held(&self) -> bool {
        !matches!(self.keeper, Keeper::Promise)
    }
}

impl StreamId {
    #[inline]
    pub fn legacy(context: Handle) -> Self {
        Self::new(LEGACY, context)
    }

    /// Whether it is one of the streams that come with a context and last as long.
    #[inline]
    pub fn is_built_in(self) -> bool {
        self.stream <= PER_THREAD
    }
}
