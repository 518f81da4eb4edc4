//! The running statistics of durations, in fixed space.

use super::sample::Durations;
use crate::report::{Histogram, Times};

/// What adds up over the calls of a row or of a node, on one clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub count: u64,
    pub self_ns: u64,
    /// Without the calls that an enclosing call's total covers.
    outermost_ns: u64,
    outermost_count: u64,
    /// What the outermost calls stand for under a budget, besides themselves.
    other_calls: u64,
    others_ns: i64,
}

impl Sums {
    #[inline]
    pub fn add(&mut self, call: Durations, is_recursive: bool) {
        self.count += 1;
        self.self_ns = self.self_ns.saturating_add(call.self_ns);
        if !is_recursive {
            self.outermost_count += 1;
            self.outermost_ns = self.outermost_ns.saturating_add(call.total_ns);
        }
    }

    /// Makes a call that was added already stand for `calls`, which took `others_ns` more.
    pub fn weigh(&mut self, others_ns: i64, calls: u32) {
        self.other_calls += u64::from(calls) - 1;
        self.others_ns = self.others_ns.saturating_add(others_ns);
    }

    /// The total, had that many more outermost calls been timed.
    pub fn estimate(self, sampled_out: u64) -> Option<u64> {
        let weighted_ns = self.outermost_ns.saturating_add_signed(self.others_ns) as f64;
        let calls = (self.outermost_count + sampled_out) as f64;
        let weight = (self.outermost_count + self.other_calls) as f64;
        (self.outermost_count > 0).then(|| (weighted_ns * calls / weight).round() as u64)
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
    /// The index of a bucket, for each time that its counter wrapped.
    wraps: Vec<u16>,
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
        self.min_ns = self.min_ns.min(call.total_ns);
        self.max_ns = self.max_ns.max(call.total_ns);
        let bucket = Histogram::bucket_of(call.total_ns);
        self.buckets[bucket] = self.buckets[bucket].wrapping_add(1);
        if self.buckets[bucket] == 0 {
            self.wraps.push(bucket as u16);
        }
    }

    /// Copies out the fields that add up. [`Times::derive`] gives the rest.
    pub fn sums(&self) -> Times {
        let used = Histogram::bucket_of(self.min_ns)..=Histogram::bucket_of(self.max_ns);
        let buckets = used.map(|bucket| {
            let wraps = self.wraps.iter().filter(|&&wrapped| usize::from(wrapped) == bucket);
            (bucket as u16, ((wraps.count() as u64) << u32::BITS) + u64::from(self.buckets[bucket]))
        });
        Times {
            count: self.sums.count,
            total_ns: self.sums.total_ns().max(self.max_ns),
            self_ns: self.sums.self_ns,
            min_ns: self.min_ns,
            max_ns: self.max_ns,
            sum_ns: self.sum_ns,
            histogram: Histogram(buckets.filter(|&(_, count)| count > 0).collect()),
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
            assert_eq!(
                (times.min_ns, times.max_ns, times.total_ns),
                (step, 1000 * step, 500_500 * step)
            );
            for (found, rank) in [(times.p50_ns, 500), (times.p95_ns, 950), (times.p99_ns, 990)] {
                assert!(
                    found.abs_diff(rank * step) * 100 <= rank * step,
                    "{found} for {rank} × {step}"
                );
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
