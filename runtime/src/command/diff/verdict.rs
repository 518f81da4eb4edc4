//! Decides whether a figure has moved by more than the limit, and by more than its noise.

use super::side::Sample;
use crate::report::{Basis, Function, Times, basis::Error};

/// The time that is gated.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum By {
    /// The time of one call
    Mean,
    /// The time of all calls in a run
    Total,
}

#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub by: By,
    pub limit_percent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Movement {
    pub base: u64,
    pub new: u64,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Worse,
    Better,
    WithinLimit,
    TooClose,
    TooFew,
    /// The figure covers only some of the calls.
    Sampled,
}

impl By {
    pub fn name(self) -> &'static str {
        if self == Self::Mean { "mean" } else { "total" }
    }

    /// The figure for one run, or `None` without a time on this clock.
    pub fn figure(self, sample: &Sample, clock: Basis) -> Option<u64> {
        let figure = self.of_row(sample.row, clock)?;
        Some(if self == Self::Total { sample.for_each_run(figure) } else { figure })
    }

    fn of_row(self, row: &Function, clock: Basis) -> Option<u64> {
        match self {
            Self::Mean => Some(clock.all_calls(row)?.mean_ns),
            Self::Total => Some(clock.estimate(row)?.total_ns),
        }
    }
}

impl Gate {
    /// For a figure without noise.
    pub fn compare(self, base: u64, new: u64) -> Movement {
        let verdict = match base.abs_diff(new) as f64 * 100.0 > base as f64 * self.limit_percent {
            true if new > base => Verdict::Worse,
            true => Verdict::Better,
            false => Verdict::WithinLimit,
        };
        Movement { base, new, verdict }
    }

    /// A change is real if the means show it or the medians do. Means find a shift in calls of many
    /// sizes, and medians find one that a few huge calls, such as a cold first one, would drown.
    pub fn compare_times(self, sides: [&Sample; 2], clock: Basis) -> Option<Movement> {
        let [base, new] = sides.map(|sample| Durations::of(sample, clock, self.by));
        let sides = [base?, new?];
        let [base, new] = &sides;
        let movement = self.compare(base.figure, new.figure);
        // An estimate's error is noise too, whatever the calls that were timed have in common.
        let error_ns = |side: &Durations| match side.error {
            Some(Error::Share(share)) => Some(side.figure as f64 * share),
            Some(Error::Unknown) => None,
            None => Some(0.0),
        };
        match error_ns(base).zip(error_ns(new)).map(|(base, new)| base + new) {
            None => return Some(Movement { verdict: Verdict::TooFew, ..movement }),
            Some(ns) if ns > base.figure.abs_diff(new.figure) as f64 => {
                return Some(Movement { verdict: Verdict::TooClose, ..movement });
            }
            Some(_) => {}
        }
        let agrees = |base: u64, new: u64| self.compare(base, new).verdict == movement.verdict;
        let medians_agree = agrees(base.median(), new.median());
        // Calls are counted exactly, so a total that follows their number needs no spread.
        let follows_calls = self.by == By::Total
            && movement.verdict != Verdict::WithinLimit
            && agrees(base.calls, new.calls);

        let has_spread = sides.iter().all(|side| side.times.count > 1);
        let freedom = (base.runs.len() + new.runs.len()).saturating_sub(2);
        let is_real = if freedom >= 4 || freedom >= 2 && !has_spread {
            runs_differ(&sides, |run| run.figure)
                || medians_agree && runs_differ(&sides, |run| run.median)
        } else if follows_calls || processes_differ(&sides) {
            true
        } else if has_spread {
            are_apart(&sides, |side| around_the_mean(side.times))
                || medians_agree && are_apart(&sides, |side| middle_half(side.times))
        } else if are_apart(&sides, |side| [side.times.mean_ns as f64; 2]) {
            return Some(Movement { verdict: Verdict::TooFew, ..movement });
        } else {
            false
        };
        Some(if is_real { movement } else { Movement { verdict: Verdict::TooClose, ..movement } })
    }
}

/// One side's times, in the unit of the gated figure.
struct Durations<'a> {
    times: &'a Times,
    figure: u64,
    error: Option<Error>,
    /// The gated figure over the mean call.
    scale: f64,
    calls: u64,
    /// What the clock cannot tell apart in one call.
    noise_ns: f64,
    runs: Vec<Run>,
    /// Each process's times, the quickest first.
    processes: Vec<&'a Times>,
}

struct Run {
    figure: f64,
    median: f64,
}

impl<'a> Durations<'a> {
    fn of(sample: &Sample<'a>, clock: Basis, by: By) -> Option<Self> {
        let times = clock.times(sample.row)?;
        let figure = by.figure(sample, clock)?;
        let scale = |figure: u64, times: &Times| figure.max(1) as f64 / times.mean_ns.max(1) as f64;
        let run = |row: &&Function| {
            let (figure, times) = (by.of_row(row, clock)?, clock.times(row)?);
            Some(Run { figure: figure as f64, median: times.p50_ns as f64 * scale(figure, times) })
        };
        // A few calls show little spread of their own, so they are allowed a launch's jitter on
        // the GPU, and a thread's wait for a core on the host.
        let noise_ns = match (clock, times.count) {
            (Basis::Stream, ..5) => 5_000.0,
            (Basis::Host, ..5) => 500_000.0,
            _ => 250.0,
        };
        let mut processes =
            Vec::from_iter(sample.processes.iter().filter_map(|row| clock.times(row)));
        processes.sort_by_key(|times| times.mean_ns);
        Some(Self {
            times,
            processes,
            figure,
            error: clock.error(sample.row),
            scale: scale(figure, times),
            calls: sample.for_each_run(sample.row.calls),
            noise_ns,
            runs: sample.runs.iter().filter_map(run).collect(),
        })
    }

    fn median(&self) -> u64 {
        (self.times.p50_ns as f64 * self.scale) as u64
    }
}

/// Whether the ranges of the two sides' calls do not overlap.
fn are_apart(sides: &[Durations; 2], range: impl Fn(&Durations) -> [f64; 2]) -> bool {
    let [base, new] = sides.each_ref().map(|side| {
        let [low, high] = range(side);
        [low - side.noise_ns, high + side.noise_ns].map(|ns| ns * side.scale)
    });
    base[1] < new[0] || new[1] < base[0]
}

/// A run's processes can differ by design, as the tests of a suite do. That spread is no noise, so
/// each process is compared with the one that has its place among the other side's.
fn processes_differ(sides @ [base, new]: &[Durations; 2]) -> bool {
    if base.processes.len() != new.processes.len() || base.processes.len() < 2 {
        return false;
    }
    if sides.iter().flat_map(|side| &side.processes).all(|times| times.count > 1) {
        let weighted = |side: &Durations, range: fn(&Times) -> [f64; 2]| {
            let ends =
                |at: usize| side.processes.iter().map(move |it| range(it)[at] * it.count as f64);
            [0, 1].map(|at| ends(at).sum::<f64>() / side.times.count as f64)
        };
        return are_apart(sides, |side| weighted(side, around_the_mean));
    }
    // Single calls have no spread of their own, but their changes do.
    let logarithm = |times: &Times| (times.mean_ns.max(1) as f64).ln();
    let pairs = base.processes.iter().zip(&new.processes);
    let changes = Vec::from_iter(pairs.map(|(base, new)| logarithm(new) - logarithm(base)));
    let (mean, squares) = mean_and_squares(&changes);
    let count = changes.len();
    is_significant(mean, squares, count - 1, 1.0 / count as f64)
        && are_apart(sides, |side| [side.times.mean_ns as f64; 2])
}

/// Three standard errors either side.
fn around_the_mean(times: &Times) -> [f64; 2] {
    let (mean, error) = (times.mean_ns as f64, times.standard_error_ns());
    let margin = 3.0 * error + doubt(times, 3.0 * error);
    [mean - margin, mean + margin]
}

fn middle_half(times: &Times) -> [f64; 2] {
    let [low, high] =
        [25, 75].map(|it| times.histogram.percentile(it).unwrap_or(times.mean_ns) as f64);
    let margin = doubt(times, high - low);
    [low - margin, high + margin]
}

/// What is added to each end of a range of this width, since a few calls can lie close together by
/// chance, and calls in one bucket of the histogram seem equal.
fn doubt(times: &Times, width: f64) -> f64 {
    match times.count {
        ..10 => width.max(times.mean_ns as f64 / 64.0) * 4.0 / (times.count as f64 - 1.0).max(1.0),
        _ => 0.0,
    }
}

/// Student's t-test on the runs' figures. Noise is taken to be the same share on both sides, so
/// one side's runs can stand for the other's.
fn runs_differ(sides: &[Durations; 2], figure: fn(&Run) -> f64) -> bool {
    let [(base, base_squares), (new, new_squares)] = sides.each_ref().map(|side| {
        mean_and_squares(&Vec::from_iter(side.runs.iter().map(|run| figure(run).max(1.0).ln())))
    });
    let counts = sides.each_ref().map(|side| side.runs.len());
    let weight: f64 = counts.iter().map(|&count| 1.0 / count as f64).sum();
    let noise: f64 = sides.iter().map(|side| side.noise_ns * side.scale).sum();
    is_significant(new - base, base_squares + new_squares, counts[0] + counts[1] - 2, weight)
        && (new.exp() - base.exp()).abs() > noise
}

/// The mean, and the sum of the squared distances from it.
fn mean_and_squares(figures: &[f64]) -> (f64, f64) {
    let mean = figures.iter().sum::<f64>() / figures.len() as f64;
    (mean, figures.iter().map(|it| (it - mean).powi(2)).sum())
}

/// Whether a difference is beyond chance. Its variance is `weight` times that of one figure.
fn is_significant(difference: f64, squares: f64, freedom: usize, weight: f64) -> bool {
    /// The 99.25th percentile of t, from one degree of freedom on.
    const T: [f64; 12] = [42.4, 8.07, 5.05, 4.09, 3.63, 3.37, 3.20, 3.09, 3.00, 2.93, 2.88, 2.84];
    difference.abs()
        > T.get(freedom - 1).unwrap_or(&2.8) * (squares / freedom as f64 * weight).sqrt()
}
