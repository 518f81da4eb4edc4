//! Sorts, filters and cuts a view. Shares stay parts of the whole report.

use std::collections::BTreeSet;

use super::{Cut, Figure, Line, Row, SortKey, View};
use crate::report::sums::total;
use crate::report::{Basis, Function, Report};

impl SortKey {
    /// What it sorts the rows of this clock by. The leading order is that of [`View::new`].
    pub fn figure(self, clock: Basis) -> Option<Figure> {
        Some(match self {
            Self::Total => Figure::Total(clock),
            Self::SelfTime => Figure::SelfTime(clock),
            Self::Mean => Figure::Mean(clock),
            Self::P95 => Figure::P95(clock),
            Self::Max => Figure::Max(clock),
            Self::Calls => Figure::Calls,
            Self::Peak => Figure::Peak,
            Self::Growth => Figure::Growth,
            Self::Retained => Figure::Retained,
            Self::Kernels => Figure::Total(Basis::Kernel),
            Self::Leading | Self::Name => return None,
        })
    }
}

impl<'a> View<'a> {
    /// A view in the same order of `report`, which is this one's with labels rolled up.
    pub fn rolled_up(&self, report: &'a Report) -> Self {
        let mut view = View::new(report);
        view.original = self.original;
        view.select(self.sorted_by, None, |_| true);
        view
    }

    pub fn select(&mut self, sort: SortKey, top: Option<usize>, keep: impl Fn(&Function) -> bool) {
        let mut rows = std::mem::take(&mut self.rows);
        let before = rows.len();
        self.sorted_by = sort;
        self.passed_filter = self.report.functions.iter().map(keep).collect();
        rows.retain(|row| self.passed_filter[row.index]);
        for path in &mut self.paths.0 {
            path.wanted &= self.passed_filter[path.node.function];
        }
        // Stream time is never ranked against host time.
        let is_by_clock = sort.figure(Basis::Stream) != sort.figure(Basis::Host);
        let rank = |row: &Row| {
            let value = sort.figure(row.clock()).and_then(|it| it.value(self, Line::Row(row)));
            (is_by_clock.then(|| row.clock()), value.map_or(f64::INFINITY, |it| -it.number()))
        };
        match sort {
            SortKey::Name => rows.sort_by_key(|row| row.function.name_and_label()),
            _ => rows.sort_by(|a, b| {
                let [a, b] = [a, b].map(rank);
                a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
            }),
        }
        self.hidden_rows += before - rows.len();
        self.rows = rows;
        if let Some(top) = top {
            self.cut(&self.rows.iter().take(top).map(|row| row.index).collect());
            self.path_limit = top;
        }
    }

    /// Keeps the first `top` rows for a screen. It may spare those that have nothing to show, and
    /// keep those that hold the host's time. One row alone is never cut, since its sum takes a line too.
    pub fn fit(&mut self, top: usize, cuts_slight_rows: bool, keeps_host_rows: bool) {
        let worthy = self.rows.iter().filter(|row| !(cuts_slight_rows && self.is_slight(row)));
        let mut kept = BTreeSet::from_iter(worthy.take(top).map(|row| row.index));
        let on_host = self.longest_on_host().into_iter().filter(|_| keeps_host_rows);
        kept.extend(on_host.map(|(_, row)| row.index));
        for (_, mut rest) in self.tables() {
            rest.retain(|row| !kept.contains(&row.index));
            kept.extend(rest.first().filter(|_| rest.len() == 1).map(|row| row.index));
        }
        self.cut(&kept);
    }

    /// Shows the rows that are not `kept` as one.
    fn cut(&mut self, kept: &BTreeSet<usize>) {
        let rest = Vec::from_iter(self.rows.extract_if(.., |row| !kept.contains(&row.index)));
        self.cuts = Basis::ALL.iter().filter_map(|&basis| self.sum_of(&rest, basis)).collect();
        self.hidden_rows += rest.len();
    }

    /// Whether it has under 1% of every kind of time, and adds no memory.
    fn is_slight(&self, row: &Row) -> bool {
        let is_below = |figure: Figure, limit: f64| {
            figure.value(self, Line::Row(row)).is_none_or(|it| it.number() < limit)
        };
        Basis::ALL.iter().all(|&basis| is_below(Figure::Share(basis), 0.01))
            && is_below(Figure::Growth, 1.0)
    }

    fn sum_of(&self, rows: &[Row], basis: Basis) -> Option<Cut> {
        let rows = Vec::from_iter(rows.iter().filter(|row| row.table == basis));
        rows.first()?;
        let estimates = || rows.iter().filter_map(|row| row.estimate(basis));
        let self_ns = total(estimates().filter_map(|it| it.self_ns));
        let mut groups: Vec<usize> = (1..=self.report.functions.len()).collect();
        rows.iter().for_each(|row| groups[row.index] = 0);
        let nested = self.paths.counted_twice(&groups, |path| path.estimate(basis).is_some());
        let twice_ns = total(nested.iter().filter_map(|path| Some(path.estimate(basis)?.total_ns)));
        let total_ns =
            total(estimates().map(|it| it.total_ns)).saturating_sub(twice_ns).max(self_ns);
        Some(Cut {
            basis,
            rows: rows.len(),
            calls: total(rows.iter().map(|row| row.function.calls)),
            // A replayed kernel lies on two paths, so the tree cannot tell which count twice.
            total_ns: (basis != Basis::Kernel).then_some(total_ns),
            self_ns,
        })
    }
}
