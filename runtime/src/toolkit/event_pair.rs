//! Times a stretch of a timer's or a benchmark's stream, with the toolkit's errors.

use std::time::Duration;

use super::{Error, ErrorKind, target::Target};
use crate::driver::{Event, EventPair, Relaxed};

pub(super) fn record(event: &Event, on: &Target) -> Result<(), Error> {
    if on.stream(event.context()).record(event)? { Ok(()) } else { Err(Error::captured()) }
}

/// Reads the time between two events, or gives `None` until the device has reached the end.
pub(super) fn elapsed(events: &EventPair, relaxed: &Relaxed) -> Result<Option<Duration>, Error> {
    // Unlike the reading, a query is sure to report a kernel's fault.
    if !events.end.is_done(relaxed)? {
        return Ok(None);
    }
    let time = events.elapsed(relaxed)?.transpose();
    let time = time.map_err(|negative| Error::new(ErrorKind::Driver, negative.to_string()))?;
    Ok(time.map(Duration::from_nanos))
}
