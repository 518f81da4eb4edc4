//! Starting CUDA and reading events, with the toolkit's errors.

use std::time::Duration;

use super::{Error, ErrorKind};
use crate::{
    driver::{self, EventPair, Relaxed, device, process},
    report::render::units::counted,
};

/// Fails where CUDA may not be called.
pub(super) fn check() -> Result<(), Error> {
    if process::is_lost() {
        let text = "CUDA cannot be used in a forked child, or once the process is exiting";
        return Err(Error::new(ErrorKind::Forked, text));
    }
    Ok(driver::present()?)
}

/// Starts CUDA, and gives the number of devices.
pub(super) fn start() -> Result<usize, Error> {
    check()?;
    process::start_cuda()?;
    Ok(device::count()? as usize)
}

/// Starts CUDA, and gives the driver's number for a device that exists.
pub(super) fn device(index: usize) -> Result<u32, Error> {
    let count = start()?;
    if index >= count {
        let text = format!("no device {index}: this process sees {}", counted(count, "device"));
        return Err(Error::new(ErrorKind::NoDevice, text));
    }
    Ok(index as u32)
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
