//! Whether this process may call CUDA, and starting it.

use std::{
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use super::{Error, ErrorKind};
use crate::{
    driver::{self, device, whole_device},
    report::render::units::counted,
};

/// The process in which the toolkit found CUDA running, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Whether CUDA is a parent process's. No call may then be made, not even to destroy something.
pub(super) fn is_inherited() -> bool {
    let owner = OWNER.load(Relaxed);
    owner != 0 && owner != process::id()
}

/// Fails where CUDA may not be called.
pub(super) fn check() -> Result<(), Error> {
    #[cfg(recording)]
    let spans_lost_it =
        crate::record::switch::is_halted() && crate::record::contexts_ever_tracked() > 0;
    #[cfg(not(recording))]
    let spans_lost_it = false;
    if is_inherited() || spans_lost_it {
        let text = "CUDA cannot be used in a forked child, or once the process is exiting";
        return Err(Error::new(ErrorKind::Forked, text));
    }
    Ok(driver::present()?)
}

/// Notes that CUDA runs in this process. It follows a [`check`].
pub(super) fn claim() {
    OWNER.store(process::id(), Relaxed);
}

/// Starts CUDA, and gives the number of devices.
pub(super) fn start() -> Result<usize, Error> {
    check()?;
    whole_device::start()?;
    claim();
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
