//! What a timed call costs on this machine, learnt while the program runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::stats::SpanCosts;

/// The stream's time for a record that follows another. Each is assumed to be an H100's until then.
pub(crate) static RECORD: LearntCost = LearntCost::assuming(1_250);
/// The host's time for a call's two records, for the rest of its entry and exit, and for reading it.
static RECORDING: LearntCost = LearntCost::assuming(1_900);
static REST: LearntCost = LearntCost::assuming(500);
pub(super) static READING: LearntCost = LearntCost::assuming(200);
/// The host's time for a call that is only counted, from the benchmark.
pub(crate) const COUNTING_NS: u64 = 70;

/// A record that follows a kernel takes the stream this many tenths of one that follows a record.
/// Measuring that needs a kernel of our own, so only `doctor` does.
pub(crate) const AFTER_KERNEL_TENTHS: u64 = 16;
/// Two records that took longer waited for room in the queue, as the next launch would have.
const LONGEST_RECORDING_NS: u64 = 40_000;
const READINGS: usize = 9;

/// Takes the host's time for one timed call's entry and exit, and the part of it in its two records.
pub(crate) fn learn_call(all_ns: u64, recording_ns: u64) {
    REST.learn(all_ns.saturating_sub(recording_ns));
    if recording_ns < LONGEST_RECORDING_NS {
        RECORDING.learn(recording_ns);
    }
}

/// Takes the time between two records on the stream, and on the host. A stream that has had to wait for
/// the host shows only the most that a record can take.
pub(super) fn learn_record(on_stream_ns: u64, on_host_ns: u64) {
    let has_waited = on_stream_ns < on_host_ns + on_host_ns / 8;
    RECORD.learn(if has_waited { on_stream_ns.min(RECORD.ns()) } else { on_stream_ns });
}

/// A timed call's cost to its stream, and to its thread.
fn on_device_and_host_ns() -> [u64; 2] {
    [RECORD.ns() * (10 + AFTER_KERNEL_TENTHS) / 10, COUNTING_NS + RECORDING.ns() + REST.ns()]
}

/// What a budget pays for a timed call. The host and the device work side by side, and either may be
/// the one that the program waits for.
pub(crate) fn of_timed_call_ns() -> u64 {
    let [device_ns, host_ns] = on_device_and_host_ns();
    device_ns.max(host_ns + READING.ns())
}

pub(crate) fn of_spans() -> SpanCosts {
    let [device_ns, host_ns] = on_device_and_host_ns();
    let to_itself_ns = if RECORD.is_known() {
        device_ns * AFTER_KERNEL_TENTHS / (10 + AFTER_KERNEL_TENTHS)
    } else {
        0
    };
    let more_if_behind_ns = device_ns.saturating_sub(host_ns);
    SpanCosts { to_caller_ns: device_ns - more_if_behind_ns, more_if_behind_ns, to_itself_ns }
}

/// The median of the latest readings, which a full queue or a lost processor does not sway.
pub(crate) struct LearntCost {
    readings: [AtomicU64; READINGS],
    count: AtomicU64,
    median_ns: AtomicU64,
}

impl LearntCost {
    const fn assuming(ns: u64) -> Self {
        let readings = [const { AtomicU64::new(0) }; READINGS];
        Self { readings, count: AtomicU64::new(0), median_ns: AtomicU64::new(ns) }
    }

    pub(super) fn learn(&self, ns: u64) {
        let count = self.count.fetch_add(1, Relaxed) as usize;
        self.readings[count % READINGS].store(ns, Relaxed);
        let mut all = self.readings.each_ref().map(|reading| reading.load(Relaxed));
        // The first calls meet cold caches, so a few must agree.
        if let readings @ [_, _, _, ..] = &mut all[..READINGS.min(count + 1)] {
            self.median_ns
                .store(*readings.select_nth_unstable((readings.len() - 1) / 2).1, Relaxed);
        }
    }

    /// Whether readings have taken the place of the assumption.
    pub fn is_known(&self) -> bool {
        self.count.load(Relaxed) >= 3
    }

    pub fn ns(&self) -> u64 {
        self.median_ns.load(Relaxed)
    }
}
