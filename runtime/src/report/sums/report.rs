//! The one way to give rows new numbers, for merging, `since`, rolling up and selecting.

use super::{Op, Sum, launched::KernelSum, tree::TreeSum};
use crate::report::accounts::Accounts;
use crate::report::launched::Unrecorded;
use crate::report::{Function, Launched, Report};

/// The figures of some reports, but for their rows.
#[derive(Default)]
pub(crate) struct ReportSum<'a> {
    tree: TreeSum,
    kernels: Option<KernelSum<'a>>,
    outside_spans: Option<Launched>,
    unrecorded: Option<Unrecorded>,
}

impl<'a> ReportSum<'a> {
    /// `places` has a new index for each of the report's rows, which several may share. What belongs to
    /// a row without one is left out.
    pub fn combine(mut self, op: Op, report: &'a Report, places: &[Option<usize>]) -> Self {
        let place = |row: usize| *places.get(row)?;
        self.tree.combine(op, report, place);
        if let Some(kernels) = &report.kernels
            && (op == Op::Plus || self.kernels.is_some())
        {
            self.kernels.get_or_insert_default().combine(op, kernels, place);
        }
        self.outside_spans = self.outside_spans.combine(op, &report.outside_spans);
        self.unrecorded = self.unrecorded.combine(op, &report.unrecorded);
        self
    }

    /// The report with these rows and accounts, of the process and the machine of `about`.
    pub fn into_report(
        self,
        functions: Vec<Function>,
        accounts: Accounts,
        about: &Report,
    ) -> Report {
        Report {
            format: about.format.clone(),
            version: about.version,
            process: about.process.clone(),
            machine: about.machine.clone(),
            notes: about.notes.clone(),
            processes: about.processes.clone(),
            late_process: about.late_process,
            late_device: about.late_device,
            timeline: None,
            functions,
            tree: self.tree.nodes,
            kernels: self.kernels.map(KernelSum::finish),
            outside_spans: self.outside_spans,
            unrecorded: self.unrecorded,
            gpus: accounts.gpus,
            memory: accounts.memory,
            failed_allocations: accounts.failed_allocations,
            open_calls: accounts.open_calls,
        }
    }
}

impl Report {
    /// This report with other rows, among which its own have these `places`.
    pub(crate) fn with_rows(&self, functions: Vec<Function>, places: &[Option<usize>]) -> Self {
        let sum = ReportSum::default().combine(Op::Plus, self, places);
        let mut report = sum.into_report(functions, self.accounts().renumbered(places), self);
        for member in &mut report.processes {
            member.accounts = std::mem::take(&mut member.accounts).renumbered(places);
        }
        report
    }
}
