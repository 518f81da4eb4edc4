//! The running statistics of a row's durations, in fixed space.

use super::tally::Spent;
use crate::report::{Histogram, Times};

pub(super) struct Distribution {
    count: u64,
    sum_ns: u64,
    outermost_ns: u64,
    self_ns: u64,
    min_ns: u64,
    max_ns: u64,
    buckets: Box<[u32]>,
    /// A bucket for each time that its counter wrapped, which halves the size of every row.
    wraps: Vec<u16>,
}

impl Distribution {
    pub fn new() -> Self {
        Self {
            count: 0,
            sum_ns: 0,
            outermost_ns: 0,
            self_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
            buckets: vec![0; Histogram::BUCKETS].into(),
            wraps: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, spent: Spent, is_recursive: bool) {
        self.count += 1;
        self.sum_ns = self.sum_ns.saturating_add(spent.total_ns);
        if !is_recursive {
            self.outermost_ns = self.outermost_ns.saturating_add(spent.total_ns);
        }
        self.self_ns = self.self_ns.saturating_add(spent.self_ns);
        self.min_ns = self.min_ns.min(spent.total_ns);
        self.max_ns = self.max_ns.max(spent.total_ns);
        let bucket = Histogram::bucket_of(spent.total_ns);
        self.buckets[bucket] = self.buckets[bucket].wrapping_add(1);
        if self.buckets[bucket] == 0 {
            self.wraps.push(bucket as u16);
        }
    }

    pub fn times(&self) -> Option<Times> {
        if self.count == 0 {
            return None;
        }
        let used = Histogram::bucket_of(self.min_ns)..=Histogram::bucket_of(self.max_ns);
        let buckets = used.map(|bucket| {
            let wraps = self.wraps.iter().filter(|&&wrapped| usize::from(wrapped) == bucket);
            (bucket as u16, ((wraps.count() as u64) << u32::BITS) + u64::from(self.buckets[bucket]))
        });
        let mut times = Times {
            count: self.count,
            // When a recursion's outermost call has no time, its inner calls are all that is known.
            total_ns: self.outermost_ns.max(self.self_ns.min(self.sum_ns)).max(self.max_ns),
            self_ns: self.self_ns,
            min_ns: self.min_ns,
            max_ns: self.max_ns,
            sum_ns: self.sum_ns,
            histogram: Histogram(buckets.filter(|&(_, count)| count > 0).collect()),
            ..Times::default()
        };
        times.derive();
        Some(times)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spent(ns: u64) -> Spent {
        Spent { total_ns: ns, self_ns: ns }
    }

    #[test]
    fn percentiles_are_within_one_percent_from_nanoseconds_to_hours() {
        for step in [1, 37, 1_000, 123_457, 36_000_000_000] {
            let mut distribution = Distribution::new();
            (1..=1000).for_each(|n| distribution.add(spent(n * step), false));
            let times = distribution.times().unwrap();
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
        let mut distribution = Distribution::new();
        distribution.buckets[7] = u32::MAX;
        (0..3).for_each(|_| distribution.add(spent(7), false));
        assert_eq!(distribution.times().unwrap().histogram.0, [(7, (1 << 32) + 2)]);
    }
}
