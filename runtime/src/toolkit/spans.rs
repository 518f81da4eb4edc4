//! The toolkit's dealings with spans, in a build that has them. `no_spans.rs` is for the others.

use crate::{
    driver::{DriverError, Pool, Relaxed},
    record::Inside,
    source::memory::pool_peak,
};

/// Reads the pool's peak. Spans lower its mark, and remember how high it stood.
pub(super) fn peak(device: u32, pool: Pool, relaxed: &Relaxed) -> Result<u64, DriverError> {
    match Inside::unless_halted() {
        Some(_inside) => pool_peak::read(device, pool, relaxed),
        None => pool.used_high(relaxed),
    }
}

pub(super) fn restart_peak(device: u32, pool: Pool, relaxed: &Relaxed) -> Result<(), DriverError> {
    match Inside::unless_halted() {
        Some(_inside) => pool_peak::restart(device, pool, relaxed),
        None => pool.restart_used_high(relaxed),
    }
}

/// Keeps the driver calls that `work` makes from the kernels mode.
pub(super) fn unseen<T>(work: impl FnOnce() -> T) -> T {
    let _inside = Inside::regardless();
    work()
}

/// Has spans write their report to `path`, or says why they will not.
#[cfg(feature = "run")]
pub(super) fn add_run_report(path: std::path::PathBuf) -> Result<(), &'static str> {
    let add = |inside: Inside| crate::output::add_run_report(path, &inside);
    Inside::unless_halted().is_some_and(add).then_some(()).ok_or("Recording was off.")
}
