//! The one way to give rows new numbers, for merging, `since`, rolling up and selecting.

use super::{Op, Sum, Term, launched::sum_kernels, tree::sum_trees};
use crate::report::{Function, Report};

impl Report {
    /// Sets the call tree and the kernels mode's sums to those of `terms`.
    pub(crate) fn with_sums(mut self, terms: &[Term]) -> Self {
        (self.outside_spans, self.unrecorded) = (None, None);
        for &(op, report, _) in terms {
            self.outside_spans = self.outside_spans.combine(op, &report.outside_spans);
            self.unrecorded = self.unrecorded.combine(op, &report.unrecorded);
        }
        Self { tree: sum_trees(terms), kernels: sum_kernels(terms), timeline: None, ..self }
    }

    /// This report with other rows, among which its own have these `places`.
    pub(crate) fn with_rows(&self, functions: Vec<Function>, places: &[Option<usize>]) -> Self {
        let mut report = Self { functions, ..self.clone() }.with_sums(&[(Op::Plus, self, places)]);
        report.set_accounts(self.accounts().renumbered(places));
        for member in &mut report.processes {
            member.accounts = std::mem::take(&mut member.accounts).renumbered(places);
        }
        report
    }

    /// The kernels, for a report whose rows have moved to `places`.
    #[cfg(recording)]
    pub(crate) fn kernels_moved(
        &self,
        places: &[Option<usize>],
    ) -> Option<Vec<crate::report::Kernel>> {
        sum_kernels(&[(Op::Plus, self, places)])
    }
}
