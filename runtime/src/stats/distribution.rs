//! The running statistics of durations, in fixed space.

use super::sample::Durations;
use crate::report::{Histogram, Times};

/// What adds up over the calls of a row or of a node, on one clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub count: u64,
    pub self_ns: u64,
    /// Without the calls that an enclosing call's total covers.
    pub outermost_ns: u64,
}

impl Sums {
    #[inline]
    pub fn add(&mut self, call: Durations, is_recursive: bool) {
        self.count += 1;
        self.self_ns = self.self_ns.saturating_add(call.self_ns);
        if !is_recursive {
            self.outermost_ns = self.outermost_ns.saturating_add(call.total_ns);
        }
    }

    /// When a recursion's outermost call has no time, its inner calls are all that is known.
    pub fn total_ns(self) -> u64 {
        self.outermost_ns.max(self.self_ns)
    }
}

pub(super) struct Distribution {
    pub sums: Sums,
    sum_ns: u64,
    min_ns: u64,
    max_ns: u64,
    /// Counters of 32 bits, which halves the size of every row.
    buckets: Box<[u32; Histogram::BUCKETS]>,
    /// Each time that a counter wrapped, its index and what it lost.
    wraps: Vec<(usize, u64)>,
}

impl Default for Distribution {
    fn default() -> Self {
        let (sums, buckets) = (Sums::default(), Box::new([0; Histogram::BUCKETS]));
        Self { sums, sum_ns: 0, min_ns: u64::MAX, max_ns: 0, buckets, wraps: Vec::new() }
    }
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, call: Durations, is_recursive: bool) {
        self.sums.add(call, is_recursive);
        self.sum_ns = self.sum_ns.saturating_add(call.total_ns);
        self.add_to_bucket(call.total_ns, 1);
    }

    #[inline]
    pub fn add_to_bucket(&mut self, ns: u64, calls: u64) {
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        let bucket = Histogram::bucket_of(ns);
        let count = u64::from(self.buckets[bucket]).wrapping_add(calls);
        self.buckets[bucket] = count as u32;
        if count > u32::MAX.into() {
            self.wraps.push((bucket, count - u64::from(self.buckets[bucket])));
        }
    }

    /// The buckets of several distributions together.
    pub fn histogram(parts: &[&Self]) -> Histogram {
        let first = parts.iter().map(|it| it.min_ns).min().map_or(0, Histogram::bucket_of);
        let last = parts.iter().map(|it| it.max_ns).max().map_or(0, Histogram::bucket_of);
        let buckets = (first..=last).map(|bucket| {
            let wraps = parts.iter().flat_map(|it| &it.wraps).filter(|wrap| wrap.0 == bucket);
            let counts = parts.iter().map(|it| u64::from(it.buckets[bucket]));
            (bucket as u16, counts.chain(wraps.map(|wrap| wrap.1)).fold(0, u64::saturating_add))
        });
        Histogram(buckets.filter(|&(_, count)| count > 0).collect())
    }

    /// Copies out the fields that add up. [`Times::derive`] gives the rest.
    pub fn sums(&self) -> Times {
        Times {
            count: self.sums.count,
            total_ns: self.sums.total_ns().max(self.max_ns),
            self_ns: self.sums.self_ns,
            min_ns: self.min_ns,
            max_ns: self.max_ns,
            sum_ns: self.sum_ns,
            histogram: Self::histogram(&[self]),
            ..Times::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent_from_nanoseconds_to_hours() {
        for step in [1, 37, 1_000, 123_457, 36_000_000_000] {
            let mut distribution = Distribution::default();
            (1..=1000).for_each(|n| distribution.add(Durations::new(n * step, 0), false));
            let mut times = distribution.sums();
            times.derive();
            let exact = [times.min_ns, times.max_ns, times.total_ns];
            assert_eq!(exact, [1, 1000, 500_500].map(|steps| steps * step));
            for (found, rank) in [(times.p50_ns, 500), (times.p95_ns, 950), (times.p99_ns, 990)] {
                let truth = rank * step;
                assert!(found.abs_diff(truth) * 100 <= truth, "{found}, not {truth}");
            }
        }
    }

    #[test]
    fn a_bucket_counts_past_32_bits() {
        let mut distribution = Distribution::default();
        distribution.buckets[7] = u32::MAX;
        (0..3).for_each(|_| distribution.add(Durations::new(7, 0), false));
        assert_eq!(distribution.sums().histogram.0, [(7, (1 << 32) + 2)]);
    }
}
