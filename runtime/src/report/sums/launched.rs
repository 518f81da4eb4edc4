//! The sums of the kernels mode.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Op, Sum, Term, by_rules, combine_entry, sum_by_rules};
use crate::report::launched::{Traced, Unrecorded};
use crate::report::{Basis, Function, Kernel, Launched, Report, Untimed};

sum_by_rules!(Launched {
    sum: kernels kernel_ns h2d_count h2d_bytes h2d_ns d2h_count d2h_bytes d2h_ns d2d_count d2d_bytes d2d_ns
        memset_count memset_bytes memset_ns syncs blocked_ns launch_ns allocate_ns load_ns pageable_bytes;
});
sum_by_rules!(Traced { sum: calls elapsed_ns host_ns; });

impl Sum for Unrecorded {
    fn combine(self, op: Op, other: &Self) -> Self {
        // Records that were late for either report make their difference wrong, so both count.
        let late = self.late.plus(&other.late);
        by_rules! { self, op, other; sum: missing bad; highest: has_failed; .. late }
    }
}

/// Its name and row are left to [`sum_kernels`], and its percentiles to [`Kernel::derive`].
impl Sum for Kernel {
    fn combine(self, op: Op, other: &Self) -> Self {
        let histogram = self.histogram.clone().combine(op, &other.histogram);
        let longest = |it: &Self| (it.max_ns, it.grid, it.block);
        let (mut max_ns, grid, block) = op.highest(longest(&self), &longest(other));
        // A maximum that has moved is exact. Any other is known to its bucket.
        if op == Op::Minus && max_ns == other.max_ns {
            max_ns = max_ns.min(histogram.longest_ns());
        }
        by_rules! { self, op, other;
            own: name function;
            sum: count total_ns;
            blank: p50_ns p95_ns;
            .. max_ns grid block histogram
        }
    }
}

/// By name and row, the longest first. `None` unless a report that is added is of the kernels mode.
pub(super) fn sum_kernels(terms: &[Term]) -> Option<Vec<Kernel>> {
    terms.iter().find(|(op, report, _)| *op == Op::Plus && report.kernels.is_some())?;
    let mut sums: BTreeMap<(&str, Option<usize>), Kernel> = BTreeMap::new();
    for &(op, report, places) in terms {
        for kernel in report.kernels.iter().flatten() {
            let row = kernel.function.and_then(|row| *places.get(row)?);
            if row.is_some() || kernel.function.is_none() {
                combine_entry(&mut sums, op, (&kernel.name, row), kernel);
            }
        }
    }
    let ran = sums.into_iter().filter(|(_, sum)| sum.count > 0);
    let named = ran.map(|((name, function), sum)| Kernel { name: name.into(), function, ..sum });
    let mut kernels = Vec::from_iter(named);
    kernels.iter_mut().for_each(Kernel::derive);
    kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
    Some(kernels)
}

impl Function {
    /// `None` outside the kernels mode.
    pub(crate) fn traced(&self) -> Option<Traced> {
        self.launched?;
        let busy_ns = self.busy_ns.unwrap_or(0);
        let [stream_ns, host_ns] = Basis::CLOCKS.map(|clock| Some(clock.estimate(self)?.total_ns));
        // A stream time well below the busy time is that of some other stream.
        let elapsed_ns = stream_ns.filter(|&ns| ns >= busy_ns - busy_ns / 10).or(host_ns);
        let others = self.untimed_for(Untimed::Warmup).plus(&self.untimed_for(Untimed::Captured));
        let own = Traced {
            calls: self.calls.minus(&others),
            elapsed_ns: elapsed_ns.unwrap_or(0),
            // Loading and first allocations are in `launched`, so start-up stays in this time.
            host_ns: self.host.as_ref().map_or(0, |host| host.readings().sums().total_ns),
        };
        Some(self.traced.unwrap_or(own))
    }
}

impl Report {
    /// Whether over 1% of the launches lack their records, so that nothing may be concluded from the
    /// rest. Records that are only late count if `with_late`.
    pub(crate) fn lacks_records(&self, with_late: bool) -> bool {
        self.unrecorded.is_some_and(|Unrecorded { missing, late, has_failed, .. }| {
            let lacking = missing.plus(if with_late { &late } else { &0 });
            has_failed || lacking > self.all_launched().operations() / 100
        })
    }

    /// The part of the wall time in which kernels were traced.
    pub(crate) fn traced_ns(&self) -> u64 {
        let throughout = self.kernels.as_ref().and(Some(self.process.wall_ns));
        self.process.traced_ns.or(throughout).unwrap_or(0)
    }

    /// All the work, in spans or not.
    pub(crate) fn all_launched(&self) -> Launched {
        let in_spans = self.functions.iter().filter_map(|row| row.self_launched.as_ref());
        in_spans.fold(self.outside_spans.unwrap_or_default(), Launched::plus)
    }
}
