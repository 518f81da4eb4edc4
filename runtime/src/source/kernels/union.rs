//! The time that at least one of some intervals covers.

/// Exact for intervals that come in order of start. Any other counts in full, apart from what it
/// shares with the latest stretch.
#[derive(Clone, Copy, Default)]
pub(super) struct Union {
    pub total_ns: u64,
    /// The latest stretch with no gap in it.
    start_ns: u64,
    pub end_ns: u64,
}

impl Union {
    #[inline]
    pub fn add(&mut self, start_ns: u64, end_ns: u64) {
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
