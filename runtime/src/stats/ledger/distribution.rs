//! The running statistics of durations, in fixed space.

use super::Measured;
use crate::report::{Histogram, Times};

/// What adds up over the calls of a row or of a node, on one clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub count: u64,
    pub self_ns: u64,
    /// Without the calls that an enclosing call's total covers.
    pub outermost_ns: u64,
    /// What the events of the calls inside added to the last two.
    pub overhead_ns: u64,
    pub self_overhead_ns: u64,
}

impl Sums {
    #[inline]
    pub fn add(&mut self, call: &Measured, is_recursive: bool) {
        self.count += 1;
        self.self_ns = self.self_ns.saturating_add(call.self_ns);
        self.self_overhead_ns += call.overhead_ns[1].min(call.self_ns);
        if !is_recursive {
            self.outermost_ns = self.outermost_ns.saturating_add(call.total_ns);
            self.overhead_ns += call.overhead_ns[0].min(call.total_ns);
        }
    }

    /// When a recursion's outermost call has no time, its inner calls are all that is known.
    pub fn total_ns(self) -> u64 {
        self.outermost_ns.max(self.self_ns)
    }
}

/// How many calls took how long.
pub(super) struct Buckets {
    min_ns: u64,
    max_ns: u64,
    /// Counters of 32 bits, which halves the size of every row.
    counts: Box<[u32; Histogram::BUCKETS]>,
    /// Each time that a counter wrapped, its index and what it lost.
    wraps: Vec<(usize, u64)>,
}

impl Default for Buckets {
    fn default() -> Self {
        Self {
            min_ns: u64::MAX,
            max_ns: 0,
            counts: Box::new([0; Histogram::BUCKETS]),
            wraps: Vec::new(),
        }
    }
}

impl Buckets {
    #[inline]
    pub fn add(&mut self, ns: u64, calls: u64) {
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        let bucket = Histogram::bucket_of(ns);
        let count = u64::from(self.counts[bucket]).wrapping_add(calls);
        self.counts[bucket] = count as u32;
        if count > u32::MAX.into() {
            self.wraps.push((bucket, count - u64::from(self.counts[bucket])));
        }
    }

    pub fn histogram(&self) -> Histogram {
        let buckets =
            (Histogram::bucket_of(self.min_ns)..=Histogram::bucket_of(self.max_ns)).map(|bucket| {
                let wraps = self.wraps.iter().filter(|wrap| wrap.0 == bucket).map(|wrap| wrap.1);
                (bucket as u16, wraps.fold(self.counts[bucket].into(), u64::saturating_add))
            });
        Histogram(buckets.filter(|&(_, count)| count > 0).collect())
    }
}

impl Histogram {
    /// For one that has few buckets, such as a kernel's.
    pub(super) fn add(&mut self, bucket: u16, count: u64) {
        match self.0.binary_search_by_key(&bucket, |it| it.0) {
            Ok(index) => self.0[index].1 += count,
            Err(index) => self.0.insert(index, (bucket, count)),
        }
    }
}

#[derive(Default)]
pub(super) struct Distribution {
    pub sums: Sums,
    sum_ns: u64,
    buckets: Buckets,
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, call: &Measured, is_recursive: bool) {
        self.sums.add(call, is_recursive);
        self.sum_ns = self.sum_ns.saturating_add(call.total_ns);
        self.buckets.add(call.total_ns, 1);
    }

    pub fn times(&self) -> Times {
        let Buckets { min_ns, max_ns, .. } = self.buckets;
        let mut times = Times {
            count: self.sums.count,
            total_ns: self.sums.total_ns().max(max_ns),
            self_ns: self.sums.self_ns,
            overhead_ns: self.sums.overhead_ns,
            self_overhead_ns: self.sums.self_overhead_ns,
            min_ns,
            max_ns,
            sum_ns: self.sum_ns,
            histogram: self.buckets.histogram(),
            ..Times::default()
        };
        times.derive();
        times
    }
}
