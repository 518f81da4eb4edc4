//! The sums of the kernels mode.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Op, Sum, combine_entry, sum_of_fields};
use crate::report::launched::Unrecorded;
use crate::report::{Kernel, Launched, Report};

sum_of_fields!(Launched: kernels kernel_ns h2d_count h2d_bytes h2d_ns d2h_count d2h_bytes d2h_ns
    d2d_count d2d_bytes d2d_ns memset_count memset_bytes memset_ns syncs blocked_ns);

impl Sum for Unrecorded {
    fn combine(self, op: Op, other: &Self) -> Self {
        Self {
            missing: self.missing.combine(op, &other.missing),
            // What was late for an earlier report makes the difference as wrong as what is late now.
            late: self.late.plus(&other.late),
            has_failed: op.highest(self.has_failed, &other.has_failed),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Runs {
    count: u64,
    total_ns: u64,
}

sum_of_fields!(Runs: count total_ns);

/// Kernels by name and row.
#[derive(Default)]
pub(super) struct KernelSum<'a>(BTreeMap<(&'a str, Option<usize>), Runs>);

impl<'a> KernelSum<'a> {
    /// `place` gives a row's new index. The kernels of a row that has none are left out.
    pub fn combine(&mut self, op: Op, all: &'a [Kernel], place: impl Fn(usize) -> Option<usize>) {
        for &Kernel { ref name, function, count, total_ns } in all {
            if let Some(row) = function.map_or(Some(None), |row| place(row).map(Some)) {
                combine_entry(&mut self.0, op, (name.as_str(), row), &Runs { count, total_ns });
            }
        }
    }

    /// The longest first.
    pub fn finish(self) -> Vec<Kernel> {
        let mut kernels = Vec::from_iter(self.0.into_iter().map(|((name, function), runs)| {
            Kernel { name: name.to_owned(), function, count: runs.count, total_ns: runs.total_ns }
        }));
        kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
        kernels
    }
}

impl Report {
    /// All the work, in spans or not.
    pub(crate) fn all_launched(&self) -> Launched {
        let in_spans = self.functions.iter().filter_map(|row| row.self_launched.as_ref());
        in_spans.fold(self.outside_spans.unwrap_or_default(), Launched::plus)
    }

    /// The kernels, for a report whose rows have moved.
    #[cfg(recording)]
    pub(crate) fn kernels_moved(
        &self,
        place: impl Fn(usize) -> Option<usize>,
    ) -> Option<Vec<Kernel>> {
        let mut sum = KernelSum::default();
        sum.combine(Op::Plus, self.kernels.as_ref()?, place);
        Some(sum.finish())
    }
}
