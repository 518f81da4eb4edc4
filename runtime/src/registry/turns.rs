//! Which of a site's calls are warm-up, and which are in the sample.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The fractional part of the golden ratio, in units of 2^-64.
pub(crate) const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

pub(crate) struct Turns {
    warmed: AtomicU64,
    offered: AtomicU64,
}

impl Turns {
    pub const fn new() -> Self {
        Self { warmed: AtomicU64::new(0), offered: AtomicU64::new(0) }
    }

    #[inline]
    pub fn is_warm(&self, skip_first: u64) -> bool {
        self.warmed.load(Relaxed) >= skip_first
    }

    #[inline]
    pub fn is_warmup(&self, skip_first: u64) -> bool {
        let next = |warmed: u64| (warmed < skip_first).then(|| warmed + 1);
        skip_first > 0 && self.warmed.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Counts a call only if it is not picked, and says whether it did.
    #[inline]
    pub fn pass_over(&self, every: u64) -> bool {
        let next = |call: u64| (!is_picked(call, every)).then(|| call + 1);
        self.offered.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Gives the weight of a call that is picked.
    #[inline]
    pub fn pick(&self, every: u64) -> Option<f32> {
        let call = self.offered.fetch_add(1, Relaxed);
        // The first call is always picked, and often slow. So the second pick stands for its block too.
        let weight =
            || [1, every.saturating_mul(2) - 1, every][(call / every).min(2) as usize] as f32;
        is_picked(call, every).then(weight)
    }
}

/// Picks exactly one of each `every` calls. Its place moves by the golden ratio from block to block,
/// which visits every phase of a periodic program evenly: a fixed stride would see one phase only,
/// and a random place needs far more calls for the same error.
#[inline]
fn is_picked(call: u64, every: u64) -> bool {
    let fraction = (call / every).wrapping_mul(GOLDEN);
    u128::from(call % every) == (u128::from(fraction) * u128::from(every)) >> 64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_call_of_each_block_is_sampled_and_no_phase_is_favoured() {
        for (every, period) in [(8, 8), (8, 16), (4, 2), (10, 5), (3, 7)] {
            let turns = Turns::new();
            let sampled: Vec<u64> =
                (0..every * 1000).filter(|_| turns.pick(every).is_some()).collect();
            assert_eq!(sampled[0], 0);
            assert!(sampled.iter().map(|call| call / every).eq(0..1000));
            for phase in 0..period {
                let hits = sampled.iter().filter(|&call| call % period == phase).count() as f64;
                assert!((hits * period as f64 / 1000.0 - 1.0).abs() < 0.08, "{every} {period}");
            }
        }
    }
}
