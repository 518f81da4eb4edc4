//! The sums that depend on how work overlaps. They are exact for work that is added in order of start.

use rustc_hash::FxHashMap;

use super::{
    account::Account,
    names::NameId,
    stacks::{Frames, Stack},
    window::{Interval, StreamKey},
};
use crate::stats::grown_to;

/// Past this many, a stream is forgotten once its work has ended.
const MOST_STREAMS: usize = 16_384;

#[derive(Clone, Default)]
pub(super) struct Overlaps {
    /// The time for which each row's work kept a GPU busy.
    by_row: Vec<Union>,
    /// The start of each stream's latest kernel, and the end of all its kernels so far.
    by_stream: FxHashMap<StreamKey, (u64, u64)>,
    /// Under programmatic dependent launch, a kernel starts during the one before it on its stream,
    /// and waits for that to end. This is the part of the kernels' lengths that was such a wait.
    pub waited_ns: FxHashMap<(Stack, NameId), u64>,
    pub account: Account,
}

impl Overlaps {
    #[inline]
    pub fn add(&mut self, interval: &Interval, frames: &Frames) {
        let &Interval { start_ns, end_ns, stack, stream, .. } = interval;
        self.account.add(interval);
        for frame in frames.walk(stack).filter(|frame| frame.is_first_of_row) {
            grown_to(&mut self.by_row, frame.row as usize).add(start_ns, end_ns);
        }
        let Some(name) = interval.kernel() else { return };
        let Some((last_start_ns, last_end_ns)) = self.by_stream.get_mut(&stream) else {
            if self.by_stream.len() >= MOST_STREAMS {
                self.by_stream.retain(|_, (_, last_end_ns)| *last_end_ns > start_ns);
            }
            self.by_stream.insert(stream, (start_ns, end_ns));
            return;
        };
        // A kernel that comes out of order begins a run of its own.
        let ready_ns = if start_ns >= *last_start_ns { *last_end_ns } else { 0 };
        (*last_start_ns, *last_end_ns) = (start_ns, end_ns.max(ready_ns));
        if start_ns < ready_ns {
            *self.waited_ns.entry((stack, name)).or_default() += ready_ns.min(end_ns) - start_ns;
        }
    }

    /// By row.
    pub fn busy_ns(&self) -> Vec<u64> {
        self.by_row.iter().map(|union| union.total_ns).collect()
    }
}

/// An interval that comes out of order counts in full, apart from what it shares with the latest stretch.
#[derive(Clone, Copy, Default)]
struct Union {
    total_ns: u64,
    /// The latest stretch with no gap in it.
    start_ns: u64,
    end_ns: u64,
}

impl Union {
    fn add(&mut self, start_ns: u64, end_ns: u64) {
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
                    union.add(start_ns, start_ns + ns);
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
