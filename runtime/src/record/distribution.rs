//! The running statistics of a row's durations, in fixed space.

use super::tally::Spent;
use crate::report::{Histogram, Times};

/// What adds up over some calls.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub count: u64,
    pub sum_ns: u64,
    pub self_ns: u64,
    min_ns: u64,
    max_ns: u64,
}

impl Summary {
    const EMPTY: Self = Self { count: 0, sum_ns: 0, self_ns: 0, min_ns: u64::MAX, max_ns: 0 };

    #[inline(always)]
    pub fn of(Spent { total_ns, self_ns }: Spent) -> Self {
        Self { count: 1, sum_ns: total_ns, self_ns, min_ns: total_ns, max_ns: total_ns }
    }

    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum_ns = self.sum_ns.saturating_add(other.sum_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}

pub(super) struct Distribution {
    all: Summary,
    outermost_ns: u64,
    buckets: Box<[u32; Histogram::BUCKETS]>,
    /// A bucket for each time that its counter wrapped, which halves the size of every row.
    wraps: Vec<u16>,
}

impl Distribution {
    pub fn new() -> Self {
        let buckets = Box::new([0; Histogram::BUCKETS]);
        Self { all: Summary::EMPTY, outermost_ns: 0, buckets, wraps: Vec::new() }
    }

    /// Gives the summary of `calls` alone.
    #[inline(always)]
    pub fn add(&mut self, calls: impl IntoIterator<Item = Spent>, are_recursive: bool) -> Summary {
        let mut added = Summary::EMPTY;
        for spent in calls {
            added.add(Summary::of(spent));
            let bucket = Histogram::bucket_of(spent.total_ns);
            self.buckets[bucket] = self.buckets[bucket].wrapping_add(1);
            if self.buckets[bucket] == 0 {
                self.wraps.push(bucket as u16);
            }
        }
        self.all.add(added);
        if !are_recursive {
            self.outermost_ns = self.outermost_ns.saturating_add(added.sum_ns);
        }
        added
    }

    pub fn times(&self) -> Option<Times> {
        let Summary { count, sum_ns, self_ns, min_ns, max_ns } = self.all;
        if count == 0 {
            return None;
        }
        let used = Histogram::bucket_of(min_ns)..=Histogram::bucket_of(max_ns);
        let buckets = used.map(|bucket| {
            let wraps = self.wraps.iter().filter(|&&wrapped| usize::from(wrapped) == bucket);
            (bucket as u16, ((wraps.count() as u64) << u32::BITS) + u64::from(self.buckets[bucket]))
        });
        let mut times = Times {
            count,
            // When a recursion's outermost call has no time, its inner calls are all that is known.
            total_ns: self.outermost_ns.max(self_ns.min(sum_ns)).max(max_ns),
            self_ns,
            min_ns,
            max_ns,
            sum_ns,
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
            distribution.add((1..=1000).map(|n| spent(n * step)), false);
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
        distribution.add([spent(7); 3], false);
        assert_eq!(distribution.times().unwrap().histogram.0, [(7, (1 << 32) + 2)]);
    }
}
