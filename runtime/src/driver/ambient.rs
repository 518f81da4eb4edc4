//! What the program has set up without telling us: a current context, and the streams that come with
//! one. Spans guess from these.

use super::{
    Context, DriverError, StreamId,
    api::Handle,
    context::{
        Keeper, current_context, current_device, primary_is_active, retain_if_primary,
        retain_primary,
    },
    process,
    stream::PER_THREAD,
};

impl Context {
    /// Retains this thread's context, or gives `None` if it is not a primary one.
    pub fn retain_current() -> Result<Option<Self>, DriverError> {
        let device = current_device()?;
        let Some(raw) = current_context()? else { return Ok(None) };
        process::claim();
        Ok(retain_if_primary(raw, device)?.then(|| Self::kept(raw, device, Keeper::Retained)))
    }

    /// Retains a device's primary context, unless that would create it.
    pub fn retain_active(device: u32) -> Result<Option<Self>, DriverError> {
        let device = device as i32;
        let raw = primary_is_active(device)?.then(|| retain_primary(device)).transpose()?;
        Ok(raw.map(|raw| Self::kept(raw, device, Keeper::Retained)))
    }

    /// Whether it would outlive its owner's attempt to destroy it.
    pub fn is_held(&self) -> bool {
        !matches!(self.keeper, Keeper::Promise)
    }
}

impl StreamId {
    /// Each thread's own default stream. It waits for the legacy one, and holds up no other thread's.
    #[inline]
    pub fn per_thread(context: Handle) -> Self {
        Self::new(PER_THREAD, context)
    }

    /// Whether it is one of the streams that come with a context and last as long.
    #[inline]
    pub fn is_built_in(self) -> bool {
        self.stream <= PER_THREAD
    }
}
