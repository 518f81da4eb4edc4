//! The rows that ran, in order, and the whole that their shares are parts of.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::waits::waiters;
use super::{Clock, Estimate, Mark, Namesakes, Paths, SortKey};
use crate::report::{Function, Report, Untimed};

/// A report made ready to render.
pub(crate) struct View<'a> {
    pub(crate) report: &'a Report,
    /// The report before any labels were rolled up, which knows where memory peaked.
    pub(crate) original: &'a Report,
    /// The rows that ran: those with GPU time first, the longest first.
    pub(crate) rows: Vec<Row<'a>>,
    pub(crate) sorted_by: SortKey,
    pub(crate) paths: Paths<'a>,
    /// The most call paths to list.
    pub(crate) path_limit: usize,
    /// The most lines in a table that only adds detail, such as the slowest processes.
    pub(crate) detail_limit: usize,
    pub(crate) namesakes: Namesakes<'a>,
    /// The sum of the rows that did not fit, on each clock.
    pub(crate) cuts: [Option<Cut>; 2],
    /// How to see what this view leaves out.
    pub(crate) to_see_all: Option<&'static str>,
    /// The rows that ran, but were filtered out or cut.
    pub(crate) hidden_rows: usize,
    /// For each of the report's rows, whether a filter has let it through. It may still be cut.
    pub(crate) passed_filter: Vec<bool>,
    /// The time inside spans, which shares are parts of.
    whole_ns: [u64; 2],
    /// The time of all kernels, in spans or not.
    whole_kernel_ns: u64,
}

pub(crate) struct Row<'a> {
    /// An index into the report's rows.
    pub index: usize,
    pub function: &'a Function,
    pub marks: Vec<Mark>,
    estimates: [Option<Estimate>; 2],
}

/// Rows that are shown as one.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub rows: usize,
    pub calls: u64,
    /// A call inside another of these rows counts once.
    pub total_ns: u64,
    pub self_ns: u64,
    pub self_kernel_ns: u64,
}

impl Row<'_> {
    /// The clock that the row is listed under.
    pub fn clock(&self) -> Clock {
        Clock::of(self.function)
    }

    pub fn estimate(&self, clock: Clock) -> Option<Estimate> {
        self.estimates[clock as usize]
    }

    /// The calls that have no time on the row's clock.
    pub fn untimed(&self) -> u64 {
        let timed = self.clock().times(self.function).map_or(0, |times| times.count);
        self.function.calls.saturating_sub(timed)
    }
}

impl<'a> View<'a> {
    /// Enough to see a program's shape.
    pub const PATH_LIMIT: usize = 40;

    /// Every row that ran, in the default order.
    pub fn new(report: &'a Report) -> Self {
        let paths = Paths::new(report);
        let unseen = Clock::BOTH.map(|clock| paths.unseen_by_row(clock, report.functions.len()));
        let waiters = waiters(report, &paths);
        let ran = report.functions.iter().enumerate().filter(|(_, function)| function.ran());
        let identity = |function: &'a Function| (&function.name, &function.label, function.device);

        let mut rows: Vec<Row<'a>> = ran
            .map(|(index, function)| Row {
                index,
                function,
                marks: Mark::of(function, waiters[index]),
                estimates: Clock::BOTH.map(|clock| {
                    Some(clock.estimate(function)?.without(unseen[clock as usize][index]))
                }),
            })
            .collect();
        rows.sort_by_key(|row| {
            let total = row.estimate(row.clock()).map(|estimate| estimate.total_ns);
            let kernel_ns = row.function.launched.map(|work| work.kernel_ns);
            (Reverse(kernel_ns), row.clock(), Reverse(total), identity(row.function))
        });
        let whole_ns = Clock::BOTH.map(|clock| {
            let estimates = || rows.iter().filter_map(|row| row.estimate(clock));
            let selves = estimates().filter_map(|row| row.self_ns).fold(0, u64::saturating_add);
            let overlap = if clock == Clock::Gpu { paths.overlap_between_streams() } else { 0 };
            estimates().map(|row| row.total_ns).fold(selves.saturating_sub(overlap), u64::max)
        });
        Self {
            report,
            original: report,
            rows,
            sorted_by: if report.is_of_kernels_mode() { SortKey::Kernels } else { SortKey::Total },
            paths,
            path_limit: Self::PATH_LIMIT,
            detail_limit: usize::MAX,
            namesakes: Namesakes::among(&report.functions),
            cuts: [None; 2],
            to_see_all: None,
            hidden_rows: 0,
            passed_filter: vec![true; report.functions.len()],
            whole_ns,
            whole_kernel_ns: report.all_launched().kernel_ns,
        }
    }

    pub(crate) fn rows_on(&self, clock: Clock) -> Vec<&Row<'a>> {
        self.rows.iter().filter(|row| row.clock() == clock).collect()
    }

    /// The clock that the report as a whole is about.
    pub(crate) fn clock(&self) -> Clock {
        self.report.functions.iter().map(Clock::of).min().unwrap_or(Clock::Host)
    }

    pub(crate) fn whole_ns(&self, clock: Clock) -> u64 {
        self.whole_ns[clock as usize]
    }

    /// `ns` as a fraction of all the time inside spans.
    pub(crate) fn share(&self, clock: Clock, ns: u64) -> Option<f64> {
        let whole = self.whole_ns(clock);
        (whole > 0).then(|| (ns as f64 / whole as f64).min(1.0))
    }

    /// `ns` as a fraction of the time of all kernels.
    pub(crate) fn kernel_share(&self, ns: u64) -> Option<f64> {
        (self.whole_kernel_ns > 0).then(|| (ns as f64 / self.whole_kernel_ns as f64).min(1.0))
    }

    pub(crate) fn has_several_devices(&self) -> bool {
        let mut devices = self.report.functions.iter().filter_map(|function| function.device);
        devices.next().is_some_and(|first| devices.any(|device| device != first))
    }

    /// The calls that have no GPU time, by reason, without the one that a host heading implies.
    pub(crate) fn untimed(&self) -> BTreeMap<&'a str, u64> {
        let mut reasons: BTreeMap<&str, u64> = BTreeMap::new();
        for row in &self.rows {
            for (reason, &calls) in &row.function.untimed {
                let implied = row.clock() == Clock::Host && reason == Untimed::NoDevice.key();
                if calls > 0 && !implied {
                    let sum = reasons.entry(reason).or_default();
                    *sum = sum.saturating_add(calls);
                }
            }
        }
        reasons
    }
}
