//! What a timed call costs on this machine, learnt while the program runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The stream's time for one record of an event. Others have measured 1.4 to 2.2 µs.
pub(crate) static RECORD: LearntCost = LearntCost::assuming(2_000);
/// The host's time at an entry until it records. The record is left out, since it may wait for room
/// in the queue, which the next launch would otherwise have done.
pub(crate) static BEFORE_RECORD: LearntCost = LearntCost::assuming(1_000);
/// The host's time for a call that is only counted, from the benchmark.
pub(crate) const COUNTING_NS: u64 = 75;

const READINGS: usize = 9;

/// The host's time for a timed call. It takes an exit to cost as much as an entry, and a record to
/// cost the host as much as the device.
pub(crate) fn on_host_ns() -> u64 {
    2 * (BEFORE_RECORD.ns() + RECORD.ns())
}

/// Whether a recorder's next timed call, after that many, should measure a record's cost. A budget
/// needs that at once and keeps it fresh. The `overhead` note needs it only in a long run.
#[inline]
pub(crate) fn wants_probe(is_under_budget: bool, timed_calls: u64) -> bool {
    let first_probes = if is_under_budget { 0 } else { 900 };
    (first_probes..first_probes + READINGS as u64).contains(&timed_calls)
        || is_under_budget && timed_calls.is_multiple_of(64)
}

/// The median of the latest readings, which a full queue or a lost processor does not sway.
pub(crate) struct LearntCost {
    readings: [AtomicU64; READINGS],
    count: AtomicU64,
    median_ns: AtomicU64,
}

impl LearntCost {
    const fn assuming(ns: u64) -> Self {
        let mut readings = [const { AtomicU64::new(0) }; READINGS];
        let mut index = 0;
        while index < READINGS {
            readings[index] = AtomicU64::new(ns);
            index += 1;
        }
        Self { readings, count: AtomicU64::new(0), median_ns: AtomicU64::new(ns) }
    }

    pub fn learn(&self, ns: u64) {
        self.readings[self.count.fetch_add(1, Relaxed) as usize % READINGS].store(ns, Relaxed);
        let mut readings = self.readings.each_ref().map(|reading| reading.load(Relaxed));
        self.median_ns.store(*readings.select_nth_unstable(READINGS / 2).1, Relaxed);
    }

    /// Whether readings have taken the place of the assumption.
    pub fn is_known(&self) -> bool {
        self.count.load(Relaxed) >= READINGS as u64
    }

    pub fn ns(&self) -> u64 {
        self.median_ns.load(Relaxed)
    }
}
