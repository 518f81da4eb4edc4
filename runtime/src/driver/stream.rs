//! Streams: their identity, one that is borrowed, and one of our own.

use std::sync::Arc;

use super::{
    Context, DriverError, Event,
    api::{self, Handle, out},
    current::Current,
};

pub(super) const LEGACY: Handle = 1;
pub(super) const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;

/// A stream's handle together with its context's, which the handles 0 to 2 need to mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamId {
    pub stream: Handle,
    pub context: Handle,
}

impl StreamId {
    #[inline]
    pub fn new(stream: Handle, context: Handle) -> Self {
        // 0 is a second name for the legacy stream.
        Self { stream: stream.max(LEGACY), context }
    }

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

    /// Whether it means another stream on each thread.
    #[inline]
    pub fn is_per_thread(self) -> bool {
        self.stream == PER_THREAD
    }
}

/// A stream that is alive for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct StreamRef<'a> {
    pub(super) raw: Handle,
    pub(super) context: &'a Context,
}

impl<'a> StreamRef<'a> {
    /// # Safety
    /// `raw` is a stream of `context`, and is alive for `'a`.
    #[inline]
    pub unsafe fn new(raw: Handle, context: &'a Context) -> Self {
        Self { raw, context }
    }

    /// Records `event`, unless that would put it in a graph or break a capture: then gives `false`.
    /// Like a launch, it blocks while the stream's queue is full.
    #[inline]
    pub fn record(self, event: &Event) -> Result<bool, DriverError> {
        self.record_after(event, || ())
    }

    /// As [`record`](Self::record), but runs `before` once if no capture is under way.
    #[inline]
    pub fn record_after(self, event: &Event, before: impl FnOnce()) -> Result<bool, DriverError> {
        let _current = self.enter_if_built_in()?;
        // SAFETY: the stream is alive.
        if self.in_own_context(|stream| unsafe { is_capturing(stream) })? {
            return Ok(false);
        }
        before();
        // SAFETY: both are alive. The driver refuses an event of another context.
        self.in_own_context(|stream| unsafe { api::cuEventRecord(event.raw, stream) })?;
        Ok(true)
    }

    /// Whether work on it would go into a graph, or break a capture.
    pub fn is_captured(self) -> Result<bool, DriverError> {
        let _current = self.enter_if_built_in()?;
        // SAFETY: the stream is alive.
        self.in_own_context(|stream| unsafe { is_capturing(stream) })
    }

    /// A built-in handle means a stream of the current context.
    #[inline]
    fn enter_if_built_in(self) -> Result<Option<Current<'a>>, DriverError> {
        if self.raw <= PER_THREAD { self.context.enter().map(Some) } else { Ok(None) }
    }

    /// A created stream knows its context, so that is made current only if the driver objects.
    #[inline]
    fn in_own_context<T>(
        self,
        call: impl Fn(Handle) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        call(self.raw).or_else(|error| self.retry(error, &call))
    }

    #[cold]
    fn retry<T>(
        self,
        error: DriverError,
        call: &dyn Fn(Handle) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        match self.context.enter() {
            Ok(current) if current.switched() => call(self.raw),
            _ => Err(error),
        }
    }
}

/// # Safety
/// The stream is alive.
#[inline]
pub(super) unsafe fn is_capturing(stream: Handle) -> Result<bool, DriverError> {
    // SAFETY: the caller vouches for the stream, and `out` gives a valid pointer.
    match out(|status| unsafe { api::cuStreamIsCapturing(stream, status) }) {
        Ok(status) => Ok(status != 0),
        // A blocking stream is capturing, and any work on the legacy stream would break that.
        Err(error) if error.code == DriverError::STREAM_CAPTURE_IMPLICIT => Ok(true),
        Err(error) => Err(error),
    }
}

/// A non-blocking stream of our own.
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
        // SAFETY: the stream is ours, and its context is alive.
        self.context.destroy(|| unsafe { api::cuStreamDestroy_v2(self.raw) });
    }
}
