//! The sum of several sets of durations on one clock.

use crate::report::view::Estimate;
use crate::report::{EstimatedSums, Histogram, Times};

#[derive(Default)]
pub(super) struct TimesSum {
    sum: Times,
    estimated: EstimateSum,
}

impl TimesSum {
    pub fn add(&mut self, times: &Times, estimate: Estimate) {
        self.estimated.add(Some(estimate));
        let sum = &mut self.sum;
        // The documented fields win over the ones behind them, which a file may lack or contradict.
        let sum_ns = if times.sum_ns.checked_div(times.count) == Some(times.mean_ns) {
            times.sum_ns
        } else {
            times.mean_ns.saturating_mul(times.count).max(times.total_ns)
        };
        let (min_ns, max_ns) = match times.max_ns {
            0 => (times.mean_ns, times.mean_ns),
            _ => (times.min_ns, times.max_ns),
        };
        sum.min_ns = if sum.count == 0 { min_ns } else { sum.min_ns.min(min_ns) };
        sum.max_ns = sum.max_ns.max(max_ns);
        sum.count = sum.count.saturating_add(times.count);
        sum.total_ns = sum.total_ns.saturating_add(times.total_ns);
        sum.self_ns = sum.self_ns.saturating_add(times.self_ns);
        sum.sum_ns = sum.sum_ns.saturating_add(sum_ns);
        if has_histogram(times) {
            add_buckets(&mut sum.histogram, times.histogram.0.iter().copied());
        } else {
            add_buckets(&mut sum.histogram, sketch(times, min_ns, max_ns));
        }
    }

    pub fn finish(mut self) -> Option<Times> {
        self.sum.derive();
        self.sum.estimated = self.estimated.finish().map(EstimatedSums::alone);
        (self.sum.count > 0).then_some(self.sum)
    }
}

/// Once one part of a sum was recorded under a budget, the sum needs an estimate of every part.
#[derive(Default)]
pub(super) struct EstimateSum {
    sum: EstimatedSums,
    is_needed: bool,
}

impl EstimateSum {
    pub fn add(&mut self, estimate: Option<Estimate>) {
        if let Some(estimate) = estimate {
            self.sum = self.sum.plus(estimate.sums());
            self.is_needed |= estimate.is_recorded;
        }
    }

    pub fn finish(&self) -> Option<EstimatedSums> {
        self.is_needed.then_some(self.sum)
    }
}

/// Without one, a sum's percentiles are rough.
pub(crate) fn has_histogram(times: &Times) -> bool {
    let buckets = &times.histogram.0;
    buckets.iter().map(|&(_, count)| count).fold(0, u64::saturating_add) == times.count
        && buckets.last().is_some_and(|it| usize::from(it.0) == Histogram::bucket_of(times.max_ns))
}

fn add_buckets(Histogram(sum): &mut Histogram, buckets: impl Iterator<Item = (u16, u64)>) {
    let mut next = 0;
    for (bucket, count) in buckets.filter(|&(_, count)| count > 0) {
        let bucket = bucket.min(Histogram::BUCKETS as u16 - 1);
        // Like processes fill like buckets, so the next one is usually the right one.
        if sum.get(next).is_none_or(|found| found.0 != bucket) {
            next = sum.binary_search_by_key(&bucket, |found| found.0).unwrap_or_else(|at| {
                sum.insert(at, (bucket, 0));
                at
            });
        }
        sum[next].1 = sum[next].1.saturating_add(count);
        next += 1;
    }
}

/// Buckets that have the same percentiles as `times`.
fn sketch(times: &Times, min_ns: u64, max_ns: u64) -> impl Iterator<Item = (u16, u64)> {
    let [p50, p95, p99] = [times.p50_ns, times.p95_ns, times.p99_ns];
    let steps: [(u128, u64); 6] = [
        (25, min_ns.midpoint(p50)),
        (60, p50),
        (85, p50.midpoint(p95)),
        (95, p95),
        (99, p99),
        (100, max_ns),
    ];
    let (count, mut placed) = (u128::from(times.count), 0);
    steps.into_iter().map(move |(percent, ns)| {
        let calls = (count * percent).div_ceil(100) - placed;
        placed += calls;
        (Histogram::bucket_of(ns.max(min_ns).min(max_ns)) as u16, calls as u64)
    })
}
