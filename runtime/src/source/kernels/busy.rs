//! The time for which each row's work kept a GPU busy: the union of its intervals.
//!
//! A union is cheap in order of start, and records come in no order. So they wait in a window, and
//! the older half is counted each time that it fills. One that comes later still is counted in
//! full, apart from what it shares with the row's latest stretch of work.

use super::stacks::{Frames, Stack};
use crate::stats::grown_to;

const WINDOW: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    pub stack: Stack,
}

#[derive(Clone, Copy, Default)]
struct Union {
    total_ns: u64,
    /// The latest stretch with no gap in it.
    start_ns: u64,
    end_ns: u64,
}

impl Union {
    fn add(&mut self, Interval { start_ns, end_ns, .. }: Interval) {
        let shared_ns = end_ns.min(self.end_ns).saturating_sub(start_ns.max(self.start_ns));
        self.total_ns = self.total_ns.saturating_add(end_ns - start_ns - shared_ns);
        if start_ns > self.end_ns {
            self.start_ns = start_ns;
            self.end_ns = end_ns;
        } else if end_ns >= self.start_ns {
            self.start_ns = self.start_ns.min(start_ns);
            self.end_ns = self.end_ns.max(end_ns);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Busy {
    window: Vec<Interval>,
    by_row: Vec<Union>,
}

impl Busy {
    pub fn add(&mut self, interval: Interval, frames: &Frames) {
        self.window.push(interval);
        if self.window.len() == WINDOW {
            self.count_oldest(WINDOW / 2, frames);
        }
    }

    fn count_oldest(&mut self, count: usize, frames: &Frames) {
        // The older half is in order already, so the second sort only merges two runs.
        let newer = self.window.get_mut(WINDOW / 2..).unwrap_or_default();
        newer.sort_unstable_by_key(|interval| interval.start_ns);
        self.window.sort_by_key(|interval| interval.start_ns);
        for interval in self.window.drain(..count) {
            for frame in frames.walk(interval.stack).filter(|frame| frame.is_first_of_row) {
                grown_to(&mut self.by_row, frame.row as usize).add(interval);
            }
        }
    }

    /// Each row's busy time.
    pub fn finish(mut self, frames: &Frames) -> Vec<u64> {
        self.count_oldest(self.window.len(), frames);
        self.by_row.iter().map(|union| union.total_ns).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_union_is_exact_in_order_and_never_too_small_out_of_it(
            mut spans in prop::collection::vec((1..200_u64, 0..30_u64), 0..20),
        ) {
            let union_of = |spans: &[(u64, u64)]| {
                let mut union = Union::default();
                for &(start_ns, ns) in spans {
                    union.add(Interval { start_ns, end_ns: start_ns + ns, stack: Stack::EMPTY });
                }
                union.total_ns
            };
            let is_covered = |at: &u64| spans.iter().any(|&(start, ns)| (start..start + ns).contains(at));
            let exact = (0..230).filter(is_covered).count() as u64;
            prop_assert!((exact..=spans.iter().map(|span| span.1).sum()).contains(&union_of(&spans)));
            spans.sort_unstable();
            prop_assert_eq!(union_of(&spans), exact);
        }
    }
}
