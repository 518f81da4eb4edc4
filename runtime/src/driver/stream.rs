//! A stream's identity, and recording an event on a stream that is borrowed.

use super::{
    Context, DriverError, Event,
    api::{self, Handle, out},
    context::Current,
};

pub(super) const LEGACY: Handle = 1;
pub(super) const PER_THREAD: Handle = 2;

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
        if self.in_own_context(Self::is_capturing)? {
            return Ok(false);
        }
        before();
        // SAFETY: both are alive. The driver refuses an event of another context.
        self.in_own_context(|this| unsafe { api::cuEventRecord(event.raw, this.raw) })?;
        Ok(true)
    }

    /// Whether work on it would go into a graph, or break a capture.
    #[cfg(recording)]
    pub fn is_captured(self) -> Result<bool, DriverError> {
        let _current = self.enter_if_built_in()?;
        self.in_own_context(Self::is_capturing)
    }

    #[inline]
    pub(super) fn is_capturing(self) -> Result<bool, DriverError> {
        // SAFETY: the stream is alive, and `out` gives a valid pointer.
        match out(|status| unsafe { api::cuStreamIsCapturing(self.raw, status) }) {
            Ok(status) => Ok(status != 0),
            // A blocking stream is capturing, and any work on the legacy stream would break that.
            Err(error) if error.code == DriverError::STREAM_CAPTURE_IMPLICIT => Ok(true),
            Err(error) => Err(error),
        }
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
        call: impl Fn(Self) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        call(self).or_else(|error| self.retry(error, &call))
    }

    #[cold]
    fn retry<T>(
        self,
        error: DriverError,
        call: &dyn Fn(Self) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        match self.context.enter() {
            Ok(current) if current.switched() => call(self),
            _ => Err(error),
        }
    }
}
