//! The sums of durations on one clock.

use super::{Op, Sum, by_rules, sum_by_rules};
use crate::report::{Estimated, EstimatedSums, Histogram, LeftOut, Times};

sum_by_rules!(LeftOut { sum: startup_ns overhead_ns self_startup_ns self_overhead_ns; });
sum_by_rules!(EstimatedSums { sum: total_ns self_ns; errors: error_ns; });

/// The mean and the percentiles are left to [`Times::derive`].
impl Sum for Times {
    fn combine(mut self, op: Op, other: &Self) -> Self {
        // Where no call was sampled out, the measured figures are the whole.
        let estimated = match (self.estimated.take(), &other.estimated) {
            (Some(own), Some(theirs)) => Some(own.combine(op, theirs)),
            (Some(own), None) => Some(own.combine(op, &other.as_estimate())),
            (None, Some(theirs)) if op == Op::Plus => Some(self.as_estimate().plus(theirs)),
            (None, _) => None,
        };
        let (min_ns, max_ns) = (self.min_ns, self.max_ns);
        let mut times = by_rules! { self, op, other;
            sum: count total_ns self_ns sum_ns histogram
                startup_ns overhead_ns self_startup_ns self_overhead_ns startup_histogram;
            own: min_ns;
            highest: max_ns;
            blank: mean_ns p50_ns p95_ns p99_ns;
            .. estimated
        };
        if op == Op::Plus {
            return Self { min_ns: min_ns.min(other.min_ns), ..times };
        }
        // An extreme that has moved is exact. Any other is known to its bucket.
        let extreme = |own: u64, earlier: u64, bucket: Option<&(u16, u64)>| {
            let middle = bucket.filter(|_| own == earlier).map(|it| Histogram::middle_of(it.0));
            middle.map_or(own, |ns| ns.max(min_ns).min(max_ns))
        };
        let mean_ns = times.sum_ns / times.count.max(1);
        times.min_ns = extreme(min_ns, other.min_ns, times.histogram.0.first()).min(mean_ns);
        times.max_ns = extreme(max_ns, other.max_ns, times.histogram.0.last()).max(mean_ns);
        times.without_earlier_startup()
    }
}

impl Sum for Estimated {
    fn combine(self, op: Op, other: &Self) -> Self {
        // An older report has only the two totals.
        if self.count == 0 || other.count == 0 {
            let EstimatedSums { total_ns, self_ns, .. } = self.sums().combine(op, &other.sums());
            return Self { total_ns, self_ns, ..Self::default() };
        }
        by_rules! { self, op, other;
            sum: total_ns self_ns count sum_ns histogram;
            errors: error_ns;
            highest: can_fall;
            blank: mean_ns p50_ns p95_ns p99_ns;
        }
    }
}

impl Sum for Histogram {
    fn combine(self, op: Op, other: &Self) -> Self {
        let (Self(mut sum), mut next) = (self, 0);
        for &(bucket, count) in &other.0 {
            let bucket = bucket.min(Self::BUCKETS as u16 - 1);
            // Both are in order, so one walk finds them all. Only an edited file sends it back.
            if sum.get(next).is_some_and(|found| found.0 > bucket) {
                next = 0;
            }
            next += sum[next..].iter().take_while(|found| found.0 < bucket).count();
            if sum.get(next).is_none_or(|found| found.0 != bucket) {
                sum.insert(next, (bucket, 0));
            }
            sum[next].1 = sum[next].1.combine(op, &count);
        }
        sum.retain(|&(_, count)| count > 0);
        Self(sum)
    }
}

impl Times {
    /// Without one, a sum's percentiles are rough.
    pub(crate) fn has_histogram(&self) -> bool {
        self.histogram.calls() == self.count
            && self.histogram.longest_ns().map(Histogram::bucket_of)
                == Some(Histogram::bucket_of(self.max_ns))
    }

    /// Whether the fields that add up agree with the documented ones. A file may lack or contradict them.
    pub(super) fn is_whole(&self) -> bool {
        self.sum_ns.checked_div(self.count) == Some(self.mean_ns)
            && (self.max_ns > 0 || self.mean_ns == 0)
            && self.has_histogram()
    }

    /// Makes it whole, from the documented fields.
    pub(crate) fn made_whole(&self) -> Self {
        let mut whole = self.clone();
        if self.sum_ns.checked_div(self.count) != Some(self.mean_ns) {
            whole.sum_ns = self.mean_ns.saturating_mul(self.count).max(self.total_ns);
        }
        if self.max_ns == 0 {
            (whole.min_ns, whole.max_ns) = (self.mean_ns, self.mean_ns);
        }
        let buckets = if self.has_histogram() { self.histogram.clone() } else { sketch(&whole) };
        whole.histogram = Histogram::default().plus(&buckets);
        whole
    }

    /// The estimate in which each timed call stands for itself.
    pub(crate) fn as_estimate(&self) -> Estimated {
        let &Self { count, total_ns, self_ns, sum_ns, mean_ns, p50_ns, p95_ns, p99_ns, .. } = self;
        let (histogram, blank) = (self.histogram.clone(), Estimated::default());
        let sums = Estimated { count, total_ns, self_ns, sum_ns, histogram, ..blank };
        Estimated { mean_ns, p50_ns, p95_ns, p99_ns, ..sums }
    }

    /// Start-up is found some calls after it happened, and moves with the median. So a difference of
    /// two reports keeps only the part that belongs to calls which it has.
    fn without_earlier_startup(mut self) -> Self {
        let weigh = |calls: &Histogram| -> f64 {
            calls.0.iter().map(|it| Histogram::middle_of(it.0) as f64 * it.1 as f64).sum()
        };
        let found_ns = weigh(&self.startup_histogram);
        let earlier = self.startup_histogram.clone().minus(&self.histogram);
        self.startup_histogram = self.startup_histogram.minus(&earlier);
        let share = weigh(&self.startup_histogram) / found_ns.max(1.0);
        for ns in [&mut self.startup_ns, &mut self.self_startup_ns] {
            *ns = (*ns as f64 * share) as u64;
        }
        self
    }
}

/// Buckets that have the same percentiles as `times`.
fn sketch(&Times { count, min_ns, max_ns, p50_ns, p95_ns, p99_ns, .. }: &Times) -> Histogram {
    let steps: [(u128, u64); 6] = [
        (25, min_ns.midpoint(p50_ns)),
        (60, p50_ns),
        (85, p50_ns.midpoint(p95_ns)),
        (95, p95_ns),
        (99, p99_ns),
        (100, max_ns),
    ];
    let mut placed: u128 = 0;
    Histogram(Vec::from(steps.map(|(percent, ns)| {
        let calls = (u128::from(count) * percent).div_ceil(100) - placed;
        placed += calls;
        (Histogram::bucket_of(ns.max(min_ns).min(max_ns)) as u16, calls as u64)
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up_even_if_they_repeat_or_are_out_of_order() {
        let sum = Histogram(vec![(3, 1), (5, 1), (9, 1)]);
        let other = Histogram(vec![(5, 2), (5, 1), (12, 1), (1, 4), (9, 2), (4, 1)]);
        let both = sum.clone().plus(&other);
        assert_eq!(both.0, [(1, 4), (3, 1), (4, 1), (5, 4), (9, 3), (12, 1)]);
        assert_eq!(both.minus(&other).0, sum.0);
    }
}
