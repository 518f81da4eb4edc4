//! Whether this process may still call CUDA.

use std::{
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use super::{DriverError, api};

/// The id of the process in which we found CUDA running.
static OWNER: AtomicU32 = AtomicU32::new(NOT_CLAIMED);
const NOT_CLAIMED: u32 = 0;

/// Starts CUDA, which creates no context. A child that is forked afterwards cannot use it.
pub(crate) fn start_cuda() -> Result<(), DriverError> {
    // SAFETY: the flags must be 0.
    unsafe { api::cuInit(0) }.inspect(|()| claim())
}

/// Notes that CUDA runs in this process.
pub(super) fn claim() {
    let _ = OWNER.compare_exchange(NOT_CLAIMED, process::id(), Relaxed, Relaxed);
}

/// Gives CUDA up, since the driver is about to shut down.
pub(crate) fn abandon() {
    OWNER.store(u32::MAX, Relaxed);
}

/// Whether CUDA is a parent process's, or was given up. No call may then be made, not even to
/// destroy something.
pub(crate) fn is_lost() -> bool {
    let owner = OWNER.load(Relaxed);
    owner != NOT_CLAIMED && owner != process::id()
}
