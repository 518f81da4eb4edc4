//! The calls that a span must never make: they start CUDA, create a context, or wait.

use super::{
    Context, DriverError, Relaxed,
    api::{self, out},
    context::{Keeper, current_device, current_memory_info, primary_is_active, retain_primary},
    device,
    stream::LEGACY,
};

impl Context {
    /// Retains a device's primary context, which creates it if it is not active.
    pub(super) fn primary(device: std::ffi::c_int) -> Result<Self, DriverError> {
        Ok(Self::kept(retain_primary(device)?, device, Keeper::Retained))
    }
}

/// The device's free and total bytes. They can only be read in a context, so where the program has
/// none, one exists for the length of the call.
pub(crate) fn memory_info(index: u32, relaxed: &Relaxed) -> Result<(u64, u64), DriverError> {
    let device = device::handle(index)?;
    if current_device() == Ok(device) {
        return current_memory_info();
    }
    Context::primary(device)?.memory_info(relaxed)
}

/// Waits for the device's primary context, and for this thread's if that is another on the device.
/// Gives `false` instead if it can tell that this would break a capture.
pub(crate) fn synchronize(index: u32, _: &Relaxed) -> Result<bool, DriverError> {
    let device = device::handle(index)?;
    if current_device() == Ok(device) && !synchronize_current()? {
        return Ok(false);
    }
    if !primary_is_active(device)? {
        return Ok(true);
    }
    let primary = Context::primary(device)?;
    let current = primary.enter()?;
    if current.switched() { synchronize_current() } else { Ok(true) }
}

fn synchronize_current() -> Result<bool, DriverError> {
    // The legacy stream tells of a capture on any blocking stream. Nothing tells of the others.
    // SAFETY: every context has that stream, and `out` gives a valid pointer.
    match out(|status| unsafe { api::cuStreamIsCapturing(LEGACY, status) }) {
        Err(error) if error.code == DriverError::STREAM_CAPTURE_IMPLICIT => Ok(false),
        // SAFETY: it has no preconditions.
        _ => unsafe { api::cuCtxSynchronize() }.map(|()| true),
    }
}
