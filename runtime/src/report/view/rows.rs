//! The rows that ran, in order, and the whole that their shares are parts of.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::waits::waiters;
use super::{Mark, Namesakes, SortKey};
use crate::report::basis::Estimate;
use crate::report::model::Member;
use crate::report::paths::Paths;
use crate::report::sums::total;
use crate::report::{Basis, Device, Function, Report, Untimed};

/// A report made ready to render.
pub(crate) struct View<'a> {
    pub(crate) report: &'a Report,
    /// The report before any labels were rolled up, which knows where memory peaked.
    pub(crate) original: &'a Report,
    /// The processes behind `report`.
    pub(crate) members: Vec<Member>,
    /// What the report as a whole is about. Nothing else asks which mode it is of.
    pub(crate) basis: Basis,
    pub(crate) has_several_devices: bool,
    pub(crate) lacks_records: bool,
    /// The rows that ran: those with GPU time first, the longest first.
    pub(crate) rows: Vec<Row<'a>>,
    /// The same, before any were filtered out or cut.
    all_rows: Vec<Row<'a>>,
    pub(crate) sorted_by: SortKey,
    pub(crate) paths: Paths<'a>,
    /// The most call paths to list.
    pub(crate) path_limit: usize,
    /// The most lines in a table that only adds detail, such as the slowest processes.
    pub(crate) detail_limit: usize,
    /// The same for the table of waits and copies, and for that of the host's time.
    pub(crate) waits_limit: usize,
    pub(crate) host_limit: usize,
    pub(crate) namesakes: Namesakes<'a>,
    /// The sum of the rows that did not fit, for each table.
    pub(crate) cuts: Vec<Cut>,
    /// How to see what this view leaves out.
    pub(crate) to_see_all: Option<&'static str>,
    /// The rows that ran, but were filtered out or cut.
    pub(crate) hidden_rows: usize,
    /// For each of the report's rows, whether a filter has let it through. It may still be cut.
    pub(crate) passed_filter: Vec<bool>,
    /// What shares are parts of: the time of all kernels, and on each clock the time inside spans.
    whole_ns: [u64; 3],
}

#[derive(Clone)]
pub(crate) struct Row<'a> {
    /// An index into the report's rows.
    pub index: usize,
    pub function: &'a Function,
    pub marks: Vec<Mark>,
    /// The basis of the table that lists it.
    pub table: Basis,
    estimates: [Option<Estimate>; 3],
}

/// Rows that are shown as one.
pub(crate) struct Cut {
    pub basis: Basis,
    pub rows: usize,
    pub calls: u64,
    /// A call inside another of these rows counts once.
    pub total_ns: Option<u64>,
    pub self_ns: u64,
}

impl<'a> Row<'a> {
    /// A row that is in no report, such as the sum of several.
    pub fn alone(function: &'a Function) -> Self {
        let estimates = Basis::ALL.map(|basis| basis.estimate(function));
        Self { index: 0, function, marks: Vec::new(), table: Basis::clock_of(function), estimates }
    }

    pub fn clock(&self) -> Basis {
        Basis::clock_of(self.function)
    }

    pub fn estimate(&self, basis: Basis) -> Option<Estimate> {
        self.estimates[basis as usize]
    }
}

impl<'a> View<'a> {
    /// Enough to see a program's shape.
    pub const PATH_LIMIT: usize = 40;

    /// Every row that ran, in the default order.
    pub fn new(report: &'a Report) -> Self {
        let clock = report.functions.iter().map(Basis::clock_of).min().unwrap_or(Basis::Host);
        let basis = if report.kernels.is_some() { Basis::Kernel } else { clock };
        let paths = Paths::new(report);
        let waiters = waiters(report, &paths);
        let ran = report.functions.iter().enumerate().filter(|(_, function)| function.ran());
        let identity = |function: &'a Function| (function.name_and_label(), function.device);
        let mut rows = Vec::from_iter(ran.map(|(index, function)| {
            Row {
                index,
                function,
                marks: Mark::all(function, waiters[index])
                    .iter()
                    .filter(|it| it.1)
                    .map(|it| it.0)
                    .collect(),
                // A row without stream time can have kernels, so that mode has one table.
                table: if basis == Basis::Kernel { basis } else { Basis::clock_of(function) },
                estimates: Basis::ALL.map(|basis| basis.estimate(function)),
            }
        }));
        rows.sort_by_key(|row| {
            let longest = |basis: Basis| Reverse(row.estimate(basis).map(|it| it.total_ns));
            (longest(Basis::Kernel), row.clock(), longest(row.clock()), identity(row.function))
        });

        let mut devices = report.functions.iter().filter_map(|function| function.device);
        let mut view = Self {
            report,
            original: report,
            members: report.members(),
            basis,
            lacks_records: report.lacks_records(true),
            has_several_devices: devices.next().is_some_and(|first| devices.any(|it| it != first)),
            all_rows: rows.clone(),
            rows,
            sorted_by: SortKey::Leading,
            paths,
            path_limit: Self::PATH_LIMIT,
            detail_limit: usize::MAX,
            waits_limit: usize::MAX,
            host_limit: usize::MAX,
            namesakes: Namesakes::among(&report.functions),
            cuts: Vec::new(),
            to_see_all: None,
            hidden_rows: 0,
            passed_filter: vec![true; report.functions.len()],
            whole_ns: [0; 3],
        };
        let [stream_ns, host_ns] = Basis::CLOCKS.map(|clock| view.covered_ns(clock, |_| true));
        view.whole_ns = [report.all_launched().kernel_ns, stream_ns, host_ns];
        view
    }

    /// Each table that has rows, with its basis.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (Basis, Vec<&Row<'a>>)> {
        let rows = |basis: Basis| Vec::from_iter(self.rows.iter().filter(|row| row.table == basis));
        Basis::ALL
            .map(|basis| (basis, rows(basis)))
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty())
    }

    /// Beside kernel time, "GPU time" would be ambiguous.
    pub(crate) fn name_of(&self, basis: Basis) -> &'static str {
        if (self.basis, basis) == (Basis::Kernel, Basis::Stream) { "stream" } else { basis.name() }
    }

    pub(crate) fn whole_ns(&self, basis: Basis) -> u64 {
        self.whole_ns[basis as usize]
    }

    /// The time inside the spans of the rows that `keep` lets through.
    pub(crate) fn covered_ns(&self, clock: Basis, keep: impl Fn(&Function) -> bool) -> u64 {
        let rows = self.all_rows.iter().filter(|row| keep(row.function));
        let paths = self.paths.0.iter().filter(|path| keep(path.function));
        let own_ns = |it: Estimate| it.self_ns.unwrap_or(it.total_ns);
        let in_rows_ns = total(rows.clone().filter_map(|row| row.estimate(clock)).map(own_ns));
        let in_paths_ns = total(paths.filter_map(|it| it.estimate(clock)).map(own_ns));
        // The rows also have the calls for which the tree had no room.
        let off_tree_ns = in_rows_ns.saturating_sub(in_paths_ns);
        let is_estimate = rows.into_iter().any(|row| clock.error(row.function).is_some());
        let most_ns =
            self.report.process.streams_ns.filter(|_| is_estimate && clock == Basis::Stream);
        total([self.paths.covered_ns(clock, &keep), off_tree_ns]).min(most_ns.unwrap_or(u64::MAX))
    }

    /// The wall time of all the processes together.
    pub(crate) fn wall_ns(&self) -> u64 {
        total(self.members.iter().map(|member| member.wall_ns))
    }

    /// The report of one trace also holds the moments that starting and stopping took.
    pub(crate) fn is_partly_traced(&self) -> bool {
        let wall_ns = self.report.process.wall_ns;
        self.basis == Basis::Kernel && self.report.traced_ns() < wall_ns - wall_ns / 20
    }

    /// The rows that ran and passed the filter, cut or not.
    pub(crate) fn passed_rows(&self) -> impl Iterator<Item = &'a Function> {
        self.all_rows.iter().filter(|row| self.passed_filter[row.index]).map(|row| row.function)
    }

    /// Of those, the three with most self time, if it is `least_ns` or more.
    pub(crate) fn most_self_time(
        &self,
        clock: Basis,
        least_ns: u64,
        keep: impl Fn(&Function) -> bool,
    ) -> Vec<(u64, &Row<'a>)> {
        let rows =
            self.all_rows.iter().filter(|it| self.passed_filter[it.index] && keep(it.function));
        let mut rows =
            Vec::from_iter(rows.filter_map(|it| Some((it.estimate(clock)?.self_ns?, it))));
        rows.sort_by_key(|&(ns, _)| Reverse(ns));
        rows.into_iter().take(3).filter(|&(ns, _)| ns >= least_ns).collect()
    }

    /// The rows that hold a good part of the host's time, however little of the GPU's they have.
    pub(crate) fn longest_on_host(&self) -> Vec<(u64, &Row<'a>)> {
        self.most_self_time(Basis::Host, (self.wall_ns() / 20).max(1), |_| true)
    }

    /// A figure of a device. A merged row may have no device, or one whose number several machines
    /// use, so all that may be meant have to agree.
    pub(crate) fn of_device(
        &self,
        index: Option<u32>,
        figure: fn(&Device) -> Option<u64>,
    ) -> Option<u64> {
        let devices = self.report.machine.devices.iter();
        let mut figures =
            devices.filter(|it| index.is_none_or(|index| index == it.index)).map(figure);
        figures.next()?.filter(|&first| first > 0 && figures.all(|it| it == Some(first)))
    }

    /// `ns` as a fraction of the whole.
    pub(crate) fn share(&self, basis: Basis, ns: u64) -> Option<f64> {
        let whole = self.whole_ns(basis);
        (whole > 0).then(|| (ns as f64 / whole as f64).min(1.0))
    }

    /// The calls that have no GPU time, by reason, without the one that a host heading implies.
    pub(crate) fn untimed(&self) -> BTreeMap<&'a str, u64> {
        let mut reasons: BTreeMap<&str, u64> = BTreeMap::new();
        for row in &self.rows {
            for (reason, &calls) in &row.function.untimed {
                let implied = row.clock() == Basis::Host && reason == Untimed::NoDevice.key();
                if calls > 0 && !implied {
                    let sum = reasons.entry(reason).or_default();
                    *sum = sum.saturating_add(calls);
                }
            }
        }
        reasons
    }
}
