//! Keeps what spans cost under a share of the wall time. `sampler/` chooses the calls to time, and
//! this gives it the share, the costs and the allowance that all threads draw on.

pub(super) mod sampler;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sampler::{Allowance, Prices};

use crate::{
    source::costs,
    sync::{Mutex, MutexGuard, lock},
};

/// The bits of an `f64`. Zero means that there is no budget.
static SHARE: AtomicU64 = AtomicU64::new(0);
static ALLOWANCE: Mutex<Allowance> = Mutex::new(Allowance::new());

/// A share of 1 or more is no budget.
pub(crate) fn set(share: f64) {
    SHARE.store(if share < 1.0 { share.to_bits() } else { 0 }, Relaxed);
}

#[inline]
pub(crate) fn share() -> Option<f64> {
    let bits = SHARE.load(Relaxed);
    (bits != 0).then(|| f64::from_bits(bits))
}

pub(super) fn prices() -> Prices {
    let (timing_ns, counting_ns) = (costs::of_timed_call_ns() as f64, costs::COUNTING_NS as f64);
    Prices { share: share().unwrap_or(1.0), timing_ns, counting_ns }
}

pub(super) fn terms() -> (MutexGuard<'static, Allowance>, Prices) {
    (lock(&ALLOWANCE), prices())
}
