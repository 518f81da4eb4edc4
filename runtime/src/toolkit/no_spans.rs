//! What takes the place of `spans.rs` when spans are compiled out.

use crate::driver::{DriverError, Pool, Relaxed};

pub(super) fn peak(_: u32, pool: Pool, relaxed: &Relaxed) -> Result<u64, DriverError> {
    pool.used_high(relaxed)
}

pub(super) fn restart_peak(_: u32, pool: Pool, relaxed: &Relaxed) -> Result<(), DriverError> {
    pool.restart_used_high(relaxed)
}

pub(super) fn unseen<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(feature = "run")]
pub(super) fn add_run_report(_: std::path::PathBuf) -> Result<(), &'static str> {
    Err("Spans were compiled out.")
}
