//! Compares two reports row by row: the time for each call, and the memory peak.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::super::merge::merge;
use crate::report::view::Clock;
use crate::report::{Function, Histogram, Report, Times};

pub(super) struct Diff {
    /// The rows in both reports: regressions first, then the longest.
    pub changes: Vec<Change>,
    pub added: Vec<Function>,
    pub vanished: Vec<Function>,
    pub limit_percent: f64,
    /// The devices' names in each report, if they differ.
    pub other_devices: Option<[Vec<String>; 2]>,
}

pub(super) struct Change {
    pub base: Function,
    pub new: Function,
    /// The mean call, if both rows are judged by the same clock.
    pub time: Option<Movement>,
    /// The peak, if both rows have one from the same source.
    pub memory: Option<Movement>,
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
}

impl Diff {
    pub fn new(base: Report, new: Report, limit_percent: f64) -> Self {
        let devices = [&base, &new].map(device_names);
        let (mut base, new) = (rows(base), rows(new));
        let (mut changes, mut added) = (Vec::new(), Vec::new());
        for (key, new) in new {
            match base.remove(&key) {
                Some(base) => changes.push(Change::new(base, new, limit_percent)),
                None => added.push(new),
            }
        }
        changes.sort_by_key(|change| {
            let clock = Clock::of(&change.new);
            let total = clock.estimate(&change.new).map(|estimate| estimate.total_ns);
            (!change.is_regression(), clock, Reverse(total))
        });
        let differ = devices[0] != devices[1] && devices.iter().all(|names| !names.is_empty());
        let (vanished, other_devices) = (base.into_values().collect(), differ.then_some(devices));
        Self { changes, added, vanished, limit_percent, other_devices }
    }

    pub fn regressions(&self) -> usize {
        self.changes.iter().filter(|change| change.is_regression()).count()
    }
}

/// The rows that ran, with a name's devices and sites merged into one.
fn rows(report: Report) -> BTreeMap<(String, Option<String>), Function> {
    let ran = merge(&[report]).functions.into_iter().filter(|row| row.calls > 0);
    ran.map(|row| ((row.name.clone(), row.label.clone()), row)).collect()
}

fn device_names(report: &Report) -> Vec<String> {
    let mut names = Vec::from_iter(report.machine.devices.iter().map(|it| it.name.clone()));
    names.sort_unstable();
    names.dedup();
    names
}

impl Change {
    fn new(base: Function, new: Function, limit_percent: f64) -> Self {
        let clock = Clock::of(&new);
        let time = (clock.times(&base).zip(clock.times(&new)))
            .filter(|_| Clock::of(&base) == clock)
            .map(|(base, new)| compare_times(base, new, clock, limit_percent));
        let memory = (base.memory.as_ref().zip(new.memory.as_ref()))
            .filter(|(base, new)| base.source == new.source)
            .map(|(base, new)| Movement::new(base.peak_bytes, new.peak_bytes, limit_percent));
        Self { base, new, time, memory }
    }

    pub fn is_regression(&self) -> bool {
        [self.time, self.memory].iter().flatten().any(|it| it.verdict == Verdict::Worse)
    }
}

impl Movement {
    fn new(base: u64, new: u64, limit_percent: f64) -> Self {
        let verdict = match base.abs_diff(new) as f64 * 100.0 > base as f64 * limit_percent {
            true if new > base => Verdict::Worse,
            true => Verdict::Better,
            false => Verdict::WithinLimit,
        };
        Self { base, new, verdict }
    }
}

/// A change is real if either spread shows it. The mean's finds a shift in calls of many sizes, and
/// the middle half's finds one that a few huge calls, such as a cold first one, would drown.
fn compare_times(base: &Times, new: &Times, clock: Clock, limit_percent: f64) -> Movement {
    let means = Movement::new(base.mean_ns, new.mean_ns, limit_percent);
    let medians = Movement::new(base.p50_ns, new.p50_ns, limit_percent);
    let apart = |spread: fn(&Times) -> (f64, f64)| {
        let [base, new] = [base, new].map(|times| {
            let ((low, high), noise) = (spread(times), least_noise_ns(times, clock));
            (low - noise, high + noise)
        });
        base.1 < new.0 || new.1 < base.0
    };
    if apart(around_the_mean) || (apart(middle_half) && medians.verdict == means.verdict) {
        return means;
    }
    Movement { verdict: Verdict::TooClose, ..means }
}

/// Three standard errors either side.
fn around_the_mean(times: &Times) -> (f64, f64) {
    let (mean, count) = (times.mean_ns as f64, times.count as f64);
    let squares = times.histogram.0.iter().map(|&(bucket, calls)| {
        let ns = Histogram::middle_of(bucket).max(times.min_ns).min(times.max_ns);
        (ns as f64 - mean).powi(2) * calls as f64
    });
    let margin = 3.0 * (squares.sum::<f64>() / (count - 1.0).max(1.0) / count).sqrt();
    (mean - margin, mean + margin)
}

fn middle_half(times: &Times) -> (f64, f64) {
    let quartile = |percent| times.histogram.percentile(percent).unwrap_or(times.mean_ns) as f64;
    (quartile(25), quartile(75))
}

/// What the clock cannot tell apart. A few calls show no spread of their own, so they are allowed
/// a launch's jitter on the GPU, and a thread's wait for a core on the host.
fn least_noise_ns(times: &Times, clock: Clock) -> f64 {
    match (clock, times.count) {
        (Clock::Gpu, ..5) => 5_000.0,
        (Clock::Host, ..5) => 500_000.0,
        _ => 250.0,
    }
}
