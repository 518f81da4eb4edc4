//! Sorts one track's slices into lanes in which they nest. Perfetto drops a slice that partly
//! overlaps another.

use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Placed {
    /// What the caller knows it by.
    pub item: usize,
    pub lane: usize,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// An overlap of up to `slack_ns` is the clock's error, and is trimmed. A longer one is concurrent
/// work, and gets another lane. The slices end up in order of start, outermost first.
pub(super) fn arrange(slices: &mut [Placed], slack_ns: u64) {
    let outermost_first = |slice: &Placed| (slice.start_ns, Reverse(slice.end_ns));
    slices.sort_by_key(outermost_first);
    // For each lane, the slices that are open, innermost last.
    let mut lanes: Vec<Vec<usize>> = Vec::new();
    for index in 0..slices.len() {
        let slice = slices[index];
        let fits = |open: &Vec<usize>| {
            let fits = open.iter().rev().map(|&at| fit(slice, slices[at], slack_ns));
            fits.take_while(|&fit| fit != Fit::Inside).all(|fit| fit != Fit::Crosses)
        };
        let lane = lanes.iter().position(fits).unwrap_or_else(|| {
            lanes.push(Vec::new());
            lanes.len() - 1
        });
        slices[index].lane = lane;
        let mut enclosed: Vec<usize> = Vec::new();
        while let Some(&at) = lanes[lane].last() {
            match fit(slice, slices[at], slack_ns) {
                Fit::Inside | Fit::Crosses => {
                    slices[index].end_ns = slice.end_ns.min(slices[at].end_ns);
                    break;
                }
                Fit::After => slices[at].end_ns = slices[at].end_ns.min(slice.start_ns),
                Fit::Around => {
                    slices[index].start_ns = slices[at].start_ns;
                    enclosed.push(at);
                }
            }
            lanes[lane].pop();
        }
        lanes[lane].push(index);
        lanes[lane].extend(enclosed.into_iter().rev());
    }
    slices.sort_by_key(outermost_first);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    After,
    Inside,
    Around,
    Crosses,
}

/// Where `slice` lies against one that started no later.
fn fit(slice: Placed, open: Placed, slack_ns: u64) -> Fit {
    let (shared_ns, beyond_ns) =
        (open.end_ns.saturating_sub(slice.start_ns), slice.end_ns.saturating_sub(open.end_ns));
    if shared_ns == 0 || (shared_ns <= slack_ns && shared_ns <= beyond_ns) {
        Fit::After
    } else if beyond_ns <= slack_ns {
        Fit::Inside
    } else if slice.start_ns - open.start_ns <= slack_ns {
        Fit::Around
    } else {
        Fit::Crosses
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn arranged(spans: &[(u64, u64)], slack_ns: u64) -> Vec<Placed> {
        let place = |(item, &(start_ns, end_ns))| Placed { item, lane: 0, start_ns, end_ns };
        let mut slices = Vec::from_iter(spans.iter().enumerate().map(place));
        arrange(&mut slices, slack_ns);
        slices
    }

    #[test]
    fn clock_error_is_trimmed_and_concurrent_work_gets_a_lane() {
        let slices = arranged(&[(10, 100), (9, 40), (39, 60), (70, 101), (80, 200)], 2);
        let found = Vec::from_iter(slices.iter().map(|it| (it.lane, it.start_ns, it.end_ns)));
        assert_eq!(found, [(0, 9, 100), (0, 9, 39), (0, 39, 60), (0, 70, 100), (1, 80, 200)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), cases: 2_000, failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn every_lane_nests_and_no_edge_moves_far(
            spans in prop::collection::vec((0..60_u64, 0..30_u64), 0..25),
            slack in 0..4_u64,
        ) {
            let spans = Vec::from_iter(spans.iter().map(|&(start, length)| (start, start + length)));
            let slices = arranged(&spans, slack);
            for (at, a) in slices.iter().enumerate() {
                let (start, end) = spans[a.item];
                prop_assert!(a.start_ns <= a.end_ns);
                prop_assert!(a.start_ns.abs_diff(start).max(a.end_ns.abs_diff(end)) <= 3 * slack);
                for b in slices[at + 1..].iter().filter(|b| b.lane == a.lane) {
                    prop_assert!(b.start_ns >= a.end_ns || b.end_ns <= a.end_ns, "{a:?} {b:?}");
                }
            }
        }
    }
}
