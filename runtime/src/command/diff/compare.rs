//! Compares two sides row by row: their times, their memory, and whether calls left the GPU.

use std::cmp::Reverse;

use super::super::filter::Filter;
use super::super::runs::{Runs, Sample, pair};
use super::figure::Figure;
use super::figure::Verdict::{self, Better, Moved, TooClose, WithinLimit, Worse};
use super::noise::{judge, mean, middle};
use super::{By, Gate};
use crate::report::{Basis, Untimed};
use Measure::{Growth, Kernels, Peak, Time};

/// The standard deviation of a figure from run to run, until runs show it. A percentile has twice that.
const ASSUMED_NOISE: f64 = 0.03;

pub(super) struct Diff<'a> {
    /// The rows on both sides: regressions first, then the longest.
    pub changes: Vec<Change<'a>>,
    pub added: Vec<Sample<'a>>,
    pub vanished: Vec<Sample<'a>>,
    pub gate: Gate,
    pub sides: &'a [Runs; 2],
    /// The noise that is assumed of times, and the rise that it can give a usual row, as shares.
    pub noise: Option<[f64; 2]>,
}

pub(super) struct Change<'a> {
    pub base: Sample<'a>,
    pub new: Sample<'a>,
    /// The GPU's, unless neither side has GPU time.
    pub clock: Basis,
    /// By [`Measure`], where both sides have the figure.
    figures: [Option<Figure>; 4],
    /// Whether the row had GPU time, and now has none or has more calls without a device.
    pub left_the_gpu: bool,
    /// Whether panics unwound more of its calls than before. Such a call looks fast.
    pub panics: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    Time,
    Kernels,
    Peak,
    Growth,
}

impl<'a> Diff<'a> {
    pub fn new(sides: &'a [Runs; 2], gate: Gate, filter: &Filter) -> Self {
        let (changes, added, vanished) = Default::default();
        let mut diff = Self { changes, added, vanished, gate, sides, noise: None };
        let can_compare =
            [!sides[0].differ_in_tracing(&sides[1]), !sides.iter().any(Runs::lack_records)];
        for pair in pair(sides, filter) {
            match pair {
                [Some(base), Some(new)] => {
                    diff.changes.push(Change::new(base, new, gate, can_compare))
                }
                [base, None] => diff.vanished.extend(base),
                [None, new] => diff.added.extend(new),
            }
        }
        [Time, Kernels, Peak, Growth].into_iter().for_each(|measure| diff.allow_for_noise(measure));
        for at in 0..diff.changes.len() {
            let is_moved = diff.step_that_moved_a_wait(&diff.changes[at]).is_some();
            let time = &mut diff.changes[at].figures[Time as usize];
            time.iter_mut().for_each(|it| it.doubt_if(is_moved, Moved));
        }
        let total = |it: &Change| it.clock.estimate(it.new.row).map(|estimate| estimate.total_ns);
        diff.changes.sort_by_key(|change| (!change.is_regression(), Reverse(total(change))));
        diff
    }

    /// Takes back each verdict on this measure that noise could have brought about. Memory has none,
    /// unless threads share it or the runs show some.
    fn allow_for_noise(&mut self, measure: Measure) {
        let all = self.changes.iter().flat_map(|change| change.figures.iter().flatten());
        let count = all.filter(|figure| !figure.series.is_steady()).count();
        let all = self.changes.iter_mut().filter_map(|it| it.figures[measure as usize].as_mut());
        let figures = Vec::from_iter(all.filter(|figure| !figure.series.is_steady()));
        let is_tail = measure == Time && matches!(self.gate.by, By::P95 | By::P99);
        let assumed = if is_tail { 2.0 * ASSUMED_NOISE } else { ASSUMED_NOISE };
        let judged = judge(&Vec::from_iter(figures.iter().map(|it| &it.series)), assumed, count);
        for (figure, (is_real, _)) in figures.into_iter().zip(&judged) {
            figure.doubt_if(!is_real, TooClose);
        }
        let margin = middle(judged.iter().map(|(_, margin)| margin.exp_m1()).collect());
        self.noise = self.noise.or(margin.map(|margin| [assumed, margin]));
    }

    /// For a slower row whose kernels are not, a caller that is no slower, and in which another
    /// function has lost over half of its own host time and of the row's rise: it no longer waits.
    pub fn step_that_moved_a_wait(&self, row: &Change) -> Option<&Change<'a>> {
        let has_risen = matches!(row.verdict(Time), Some(Worse | Moved));
        if !has_risen || row.verdict(Kernels) == Some(Worse) {
            return None;
        }
        let total = |it: &Sample| mean(&it.each_run(|run| By::Total.time(run, row.clock)));
        let rise = total(&row.new)? - total(&row.base)?;
        let own =
            |it: &Sample| Some(Basis::Host.estimate(it.row)?.self_ns? as f64 / it.run_count());
        let others = Vec::from_iter(self.changes.iter().filter(|other| {
            let (base, new) = own(&other.base).zip(own(&other.new)).unwrap_or_default();
            2.0 * (base - new) > base.max(rise) && !other.new.is_within(&row.new)
        }));
        self.changes.iter().find(|step| {
            let is_inside = |it: &Change| it.new.is_within(&step.new);
            matches!(step.verdict(Time), Some(WithinLimit | Better | TooClose))
                && others.iter().any(|other| is_inside(other) && is_inside(row))
        })
    }

    pub fn regressions(&self) -> usize {
        let added = self.added.iter().filter(|sample| sample.panicked() > 0).count();
        added + self.changes.iter().filter(|change| change.is_regression()).count()
    }

    /// Why no row could be compared, or `None` if one could.
    pub fn obstacle(&self) -> Option<&'static str> {
        let is_compared =
            |it: &Change| it.figures.iter().any(Option::is_some) || it.is_regression();
        let [base_ran, new_ran] =
            self.sides.each_ref().map(|it| it.merged.functions.iter().any(|row| row.ran()));
        Some(match (base_ran, new_ran) {
            _ if self.changes.iter().any(is_compared) => return None,
            (false, false) => "neither report has any calls",
            (false, true) => "the base report has no calls",
            (true, false) => "the new report has no calls",
            _ if self.sides[0].differ_in_tracing(&self.sides[1]) => "only one side was traced",
            _ if !self.changes.is_empty() => {
                "the rows that ran in both have no time on the same clock"
            }
            _ if self.added.is_empty() && self.vanished.is_empty() => "--filter keeps no row",
            _ => "no name and label ran in both. Was a crate, module or function renamed?",
        })
    }
}

impl<'a> Change<'a> {
    fn new(base: Sample<'a>, new: Sample<'a>, gate: Gate, can_compare: [bool; 2]) -> Self {
        let (sides, [times, kernels]) = ([&base, &new], can_compare);
        let [before, now] = sides.map(|it| Basis::clock_of(it.row));
        let clock = before.min(now);
        let figures = [
            Figure::time(sides, clock, gate).filter(|_| times),
            Figure::kernels(sides, gate).filter(|_| kernels),
            Figure::peak(sides, gate),
            Figure::growth(sides, gate),
        ];
        // Whether a run has more of such calls, and their share of the row's rose by over `percent`.
        let are_more = |calls: fn(&Sample) -> u64, percent: f64| {
            let [before, now] = sides.map(|it| calls(it) as f64 / it.run_count());
            let shares = now / new.calls_in_a_run() - before / base.calls_in_a_run();
            now > before && 100.0 * shares > percent
        };
        // The calls that fell back to the CPU leave the GPU's mean as it was.
        let fell_back = are_more(|it| it.row.untimed_for(Untimed::NoDevice), gate.limit_percent);
        let left_the_gpu = before == Basis::Stream && (now == Basis::Host || fell_back);
        let panics = are_more(|it| it.panicked(), 0.0);
        Self { base, new, clock, figures, left_the_gpu, panics }
    }

    pub fn figure(&self, measure: Measure) -> Option<&Figure> {
        self.figures[measure as usize].as_ref()
    }

    pub fn verdict(&self, measure: Measure) -> Option<Verdict> {
        Some(self.figure(measure)?.verdict)
    }

    pub fn is_regression(&self) -> bool {
        let is_worse = |figure: &Figure| figure.verdict == Worse;
        self.left_the_gpu || self.panics || self.figures.iter().flatten().any(is_worse)
    }
}
