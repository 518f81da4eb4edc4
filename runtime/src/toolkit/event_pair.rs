//! Two events that time a stretch of a stream, and can be used again.

use std::{sync::Arc, time::Duration};

use super::{Error, target::Target};
use crate::driver::{Context, Event, Relaxed};

pub(super) struct EventPair {
    start: Event,
    end: Event,
}

impl EventPair {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let relaxed = Relaxed::new()?;
        Ok(Self { start: Event::new(context, &relaxed)?, end: Event::new(context, &relaxed)? })
    }

    pub fn context(&self) -> &Context {
        self.start.context()
    }

    pub fn begin(&self, on: &Target) -> Result<(), Error> {
        record(&self.start, on)
    }

    pub fn end(&self, on: &Target) -> Result<(), Error> {
        record(&self.end, on)
    }

    /// Whether the device has reached the start.
    pub fn has_begun(&self, relaxed: &Relaxed) -> Result<bool, Error> {
        Ok(self.start.is_done(relaxed)?)
    }

    /// `None` until the device has reached the end. Both records must have succeeded, or an event
    /// still holds the time of its last use.
    pub fn elapsed(&self, relaxed: &Relaxed) -> Result<Option<Duration>, Error> {
        if !self.end.is_done(relaxed)? {
            return Ok(None);
        }
        Ok(self.end.since(&self.start, relaxed)?.map(|ns| Duration::from_nanos(ns.max(0) as u64)))
    }
}

fn record(event: &Event, on: &Target) -> Result<(), Error> {
    if on.stream(event.context()).record(event)? { Ok(()) } else { Err(Error::captured()) }
}
