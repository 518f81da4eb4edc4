//! A timing event that keeps its context alive.

use std::{fmt, sync::Arc};

use super::{
    Context, DriverError, Relaxed,
    api::{self, Handle, out},
};

/// It records only on its own context's streams, and using it after that context can crash.
pub(crate) struct Event {
    pub(super) raw: Handle,
    context: Arc<Context>,
}

impl Event {
    pub fn new(context: &Arc<Context>, _: &Relaxed) -> Result<Self, DriverError> {
        let _current = context.enter()?;
        // SAFETY: `out` gives a valid pointer. The default flags keep timing on.
        let raw = out(|event| unsafe { api::cuEventCreate(event, 0) })?;
        Ok(Self { raw, context: context.clone() })
    }

    #[inline]
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Unlike [`since`](Self::since), this is sure to report an earlier kernel's fault.
    pub fn is_done(&self, _: &Relaxed) -> Result<bool, DriverError> {
        // SAFETY: the event is alive.
        Ok(when_ready(unsafe { api::cuEventQuery(self.raw) })?.is_some())
    }

    /// The nanoseconds from `start`, or `None` until both are done. The driver gives `f32`
    /// milliseconds, which after an hour come in steps of 250 µs.
    #[inline]
    pub fn since(&self, start: &Event, _: &Relaxed) -> Result<Option<i64>, DriverError> {
        // SAFETY: both events are alive, and `out` gives a valid pointer.
        let milliseconds = out(|time| unsafe {
            if api::has_elapsed_time_v2() {
                api::cuEventElapsedTime_v2(time, start.raw, self.raw)
            } else {
                api::cuEventElapsedTime(time, start.raw, self.raw)
            }
        });
        Ok(when_ready(milliseconds)?
            .map(|time| (f64::from(time) * 1e6 + 0.5_f64.copysign(time.into())) as i64))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its context is alive. One still in flight may be destroyed.
        self.context.destroy(|| unsafe { api::cuEventDestroy_v2(self.raw) });
    }
}

/// Two events that time a stretch of a stream, and can be used again.
pub(crate) struct EventPair {
    pub start: Event,
    pub end: Event,
}

impl EventPair {
    pub fn new(context: &Arc<Context>) -> Result<Self, DriverError> {
        let relaxed = Relaxed::new()?;
        Ok(Self { start: Event::new(context, &relaxed)?, end: Event::new(context, &relaxed)? })
    }

    /// Reads the nanoseconds between the two, or gives `None` until the device has reached the end.
    /// Both records must have succeeded, or an event still holds the time of its last use.
    #[inline]
    pub fn elapsed(&self, relaxed: &Relaxed) -> Result<Option<Result<u64, Negative>>, DriverError> {
        Ok(self.end.since(&self.start, relaxed)?.map(|ns| u64::try_from(ns).map_err(|_| Negative)))
    }
}

/// The driver put a pair's end before its start, as it can under Confidential Computing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Negative;

impl fmt::Display for Negative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the driver gave a negative time, as it can under Confidential Computing")
    }
}

#[inline]
fn when_ready<T>(result: Result<T, DriverError>) -> Result<Option<T>, DriverError> {
    match result {
        Err(error) if error.code == DriverError::NOT_READY => Ok(None),
        result => result.map(Some),
    }
}
