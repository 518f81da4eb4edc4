//! Starting CUDA, with the toolkit's errors.

use super::{Error, ErrorKind};
use crate::driver::{self, device, process};
use crate::report::render::units::counted;

/// Fails where CUDA may not be called.
pub(super) fn check() -> Result<(), Error> {
    if process::is_lost() {
        let text = "CUDA cannot be used in a forked child, or once the process is exiting";
        return Err(Error::new(ErrorKind::Forked, text));
    }
    driver::present().map_err(|missing| Error::new(ErrorKind::NoDriver, missing.to_string()))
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
