//! A distribution of durations that merges exactly and gives percentiles within 1%.

use super::{Histogram, arithmetic::total};

/// Each doubling is split into 64 buckets, so a bucket's middle is within 0.8% of all of it.
const SUB_BITS: u32 = 6;
/// Longer durations (13 days) share the last bucket.
const MAX_BITS: u32 = 50;

impl Histogram {
    pub const BUCKETS: usize = ((MAX_BITS - SUB_BITS + 1) as usize) << SUB_BITS;

    #[inline]
    pub fn bucket_of(ns: u64) -> usize {
        let ns = ns.min((1 << MAX_BITS) - 1);
        let shift = (ns | 1 << SUB_BITS).ilog2() - SUB_BITS;
        ((shift as usize) << SUB_BITS) + (ns >> shift) as usize
    }

    pub fn middle_of(bucket: u16) -> u64 {
        let bucket = u64::from(bucket).min(Self::BUCKETS as u64 - 1);
        let shift = (bucket >> SUB_BITS).saturating_sub(1);
        ((bucket - (shift << SUB_BITS)) << shift) + ((1 << shift) >> 1)
    }

    /// The middle of the last bucket.
    pub fn longest_ns(&self) -> Option<u64> {
        Some(Self::middle_of(self.0.last()?.0))
    }

    pub fn calls(&self) -> u64 {
        total(self.0.iter().map(|&(_, calls)| calls))
    }

    /// The nearest-rank percentile, or `None` when empty.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let count: u128 = self.0.iter().map(|&(_, count)| u128::from(count)).sum();
        let rank = (count * u128::from(percent)).div_ceil(100).max(1);
        let mut seen: u128 = 0;
        self.0.iter().find_map(|&(bucket, count)| {
            seen += u128::from(count);
            (seen >= rank).then(|| Self::middle_of(bucket))
        })
    }
}
