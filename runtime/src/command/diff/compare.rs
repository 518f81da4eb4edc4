//! Compares two sides row by row: the time, the memory peak, and whether calls left the GPU.

use std::cmp::Reverse;

use super::super::filter::Filter;
use super::side::{Sample, Side, pair};
use super::verdict::{Gate, Movement, Verdict};
use crate::report::{Basis, Untimed};

pub(super) struct Diff<'a> {
    /// The rows on both sides: regressions first, then the longest.
    pub changes: Vec<Change<'a>>,
    pub added: Vec<Sample<'a>>,
    pub vanished: Vec<Sample<'a>>,
    pub gate: Gate,
    pub sides: [&'a Side; 2],
}

pub(super) struct Change<'a> {
    pub base: Sample<'a>,
    pub new: Sample<'a>,
    /// The GPU's, unless neither side has GPU time.
    pub clock: Basis,
    /// The gated time, if both sides have one on that clock.
    pub time: Option<Movement>,
    /// The peak, if both sides have one from the same source.
    pub memory: Option<Movement>,
    /// The kernel time, if both sides ran in the kernels mode.
    pub kernels: Option<Movement>,
    /// Whether the row had GPU time, and now has none or has more calls without a device.
    pub left_the_gpu: bool,
    /// Whether panics unwound more of its calls than before. Such a call looks fast.
    pub panics: bool,
}

impl<'a> Diff<'a> {
    pub fn new(sides: [&'a Side; 2], gate: Gate, filter: &Filter) -> Self {
        let mut diff = Self { changes: vec![], added: vec![], vanished: vec![], gate, sides };
        let has_records = !sides.iter().any(|side| side.lacks_records());
        for pair in pair(sides, filter) {
            match pair {
                [Some(base), Some(new)] => {
                    diff.changes.push(Change::new(base, new, gate, has_records))
                }
                [base, None] => diff.vanished.extend(base),
                [None, new] => diff.added.extend(new),
            }
        }
        diff.changes.sort_by_key(|change| {
            let total = change.clock.estimate(change.new.row).map(|estimate| estimate.total_ns);
            (!change.is_regression(), Reverse(total))
        });
        diff
    }

    pub fn regressions(&self) -> usize {
        let added = self.added.iter().filter(|sample| sample.panicked > 0).count();
        added + self.changes.iter().filter(|change| change.is_regression()).count()
    }

    /// Why no row could be compared, or `None` if one could.
    pub fn obstacle(&self) -> Option<&'static str> {
        let is_compared =
            |it: &Change| it.time.or(it.memory).or(it.kernels).is_some() || it.is_regression();
        let [base_ran, new_ran] =
            self.sides.map(|it| it.merged.functions.iter().any(|row| row.ran()));
        Some(match (base_ran, new_ran) {
            _ if self.changes.iter().any(is_compared) => return None,
            (false, false) => "neither report has any calls",
            (false, true) => "the base report has no calls",
            (true, false) => "the new report has no calls",
            _ if !self.changes.is_empty() => {
                "the rows that ran in both have no time on the same clock"
            }
            _ if self.added.is_empty() && self.vanished.is_empty() => "--filter keeps no row",
            _ => "no name and label ran in both. Was a crate, module or function renamed?",
        })
    }
}

impl<'a> Change<'a> {
    fn new(base: Sample<'a>, new: Sample<'a>, gate: Gate, has_records: bool) -> Self {
        let clock = Basis::clock_of(base.row).min(Basis::clock_of(new.row));
        let time = gate.compare_times([&base, &new], clock);
        let memory = (base.row.memory.as_ref().zip(new.row.memory.as_ref()))
            .filter(|(base, new)| base.source == new.source)
            .map(|(base, new)| gate.compare(base.peak_bytes, new.peak_bytes));
        // The call that sets the peak may have been timed on one side only.
        let is_sampled = [&base, &new].iter().any(|it| it.row.untimed_for(Untimed::SampledOut) > 0);
        let memory = memory
            .map(|it| if is_sampled { Movement { verdict: Verdict::Sampled, ..it } } else { it });
        let left_the_gpu = Basis::clock_of(base.row) == Basis::Stream
            && (Basis::clock_of(new.row) == Basis::Host
                || has_more_host_calls([&base, &new], gate));
        let kernels = super::kernels::compare([&base, &new], gate).filter(|_| has_records);
        let share = |it: &Sample| it.panicked as f64 / it.row.calls.max(1) as f64;
        let for_each_run = |it: &Sample| it.panicked as f64 / it.runs.len() as f64;
        let panics = for_each_run(&new) > for_each_run(&base) && share(&new) > share(&base);
        Self { base, new, clock, time, memory, kernels, left_the_gpu, panics }
    }

    pub fn is_regression(&self) -> bool {
        let is_worse = |movement: &Movement| movement.verdict == Verdict::Worse;
        self.left_the_gpu
            || self.panics
            || [self.time, self.memory, self.kernels].iter().flatten().any(is_worse)
    }
}

/// The calls that fell back to the CPU leave the GPU's mean as it was.
fn has_more_host_calls(sides: [&Sample; 2], gate: Gate) -> bool {
    let calls = sides.map(|it| it.for_each_run(it.row.untimed_for(Untimed::NoDevice)));
    let percent =
        sides.map(|it| 100.0 * it.row.untimed_for(Untimed::NoDevice) as f64 / it.row.calls as f64);
    calls[1] > calls[0] && percent[1] - percent[0] > gate.limit_percent
}
