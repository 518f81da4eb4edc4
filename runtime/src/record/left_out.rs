//! Estimates the time of the calls that a budget left out, from the timed ones on either side.

use rustc_hash::FxHashMap;

use crate::{
    source::costs,
    stats::{CallPath, Sample, StandsFor},
};

/// The GPU and host time of each path's last timed call. A path's first call is often slow, so it
/// says nothing of the calls after it, and is kept as `None`.
#[derive(Default)]
pub(super) struct LeftOut(FxHashMap<(u32, u16), Option<[u64; 2]>>);

impl LeftOut {
    /// Gives the sample for the calls before one that has been read, with these times.
    #[cold]
    pub fn estimate(&mut self, path: CallPath, others: StandsFor, times: [u64; 2]) -> Sample {
        let last = self.0.entry((path.row, path.node));
        let mut before = times;
        last.and_modify(|last| before = last.replace(times).unwrap_or(times)).or_default();

        // If the workload changed between the two, it is as likely to have been early as late.
        let between = |clock: usize| before[clock].midpoint(times[clock]);
        let in_all = |ns: u64| {
            i64::try_from(ns.saturating_mul((others.calls - 1).into())).unwrap_or(i64::MAX)
        };
        // A timed call reads one record longer than it would have taken.
        let record_ns = if costs::RECORD.is_known() { costs::RECORD.ns() } else { 0 };
        let gpu_ns = in_all(between(0).saturating_sub(record_ns)) - record_ns.min(times[0]) as i64;
        Sample::StandsFor { others, gpu_ns, host_ns: in_all(between(1)) }
    }
}
