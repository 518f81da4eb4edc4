//! The calls that a span must never make: they create a context, or wait.

use super::current::{current_device, current_memory_info};
use super::stream::{LEGACY, is_capturing};
use super::{Context, DriverError, Relaxed, api};

/// The device's free and total bytes. They can only be read in a context, so where the program has
/// none, one exists for the length of the call.
pub(crate) fn memory_info(device: u32, _: &Relaxed) -> Result<(u64, u64), DriverError> {
    if current_device() == Ok(device) {
        return current_memory_info();
    }
    Context::primary(device)?.enter().and_then(|_current| current_memory_info())
}

/// Waits for the device's primary context, and for this thread's if that is another on the device.
/// Gives `false` instead if it can tell that this would break a capture.
pub(crate) fn synchronize(device: u32, _: &Relaxed) -> Result<bool, DriverError> {
    if current_device() == Ok(device) && !synchronize_current()? {
        return Ok(false);
    }
    let Some(primary) = Context::retain_active(device)? else { return Ok(true) };
    let current = primary.enter()?;
    if current.switched() { synchronize_current() } else { Ok(true) }
}

fn synchronize_current() -> Result<bool, DriverError> {
    // The legacy stream tells of a capture on any blocking stream. Nothing tells of the others.
    // SAFETY: every context has that stream, and the wait has no preconditions.
    unsafe {
        if is_capturing(LEGACY) == Ok(true) {
            Ok(false)
        } else {
            api::cuCtxSynchronize().map(|()| true)
        }
    }
}
