//! Sorts, filters and cuts a view. Shares stay parts of the whole report.

use std::cmp::Reverse;

use super::{Clock, Cut, Row, SortKey, View};
use crate::report::{Function, Report};

impl SortKey {
    fn figure(self, row: &Row) -> Option<i128> {
        let (clock, function) = (row.clock(), row.function);
        Some(match self {
            Self::Leading | Self::Total => row.estimate(clock)?.total_ns.into(),
            Self::SelfTime => row.estimate(clock)?.self_ns?.into(),
            Self::Mean => clock.times(function)?.mean_ns.into(),
            Self::P95 => clock.times(function)?.p95_ns.into(),
            Self::Max => clock.times(function)?.max_ns.into(),
            Self::Calls => function.calls.into(),
            Self::Peak => function.memory.as_ref()?.peak_bytes.into(),
            Self::Growth => function.memory.as_ref()?.growth_bytes.into(),
            Self::Retained => function.memory.as_ref()?.retained_bytes.into(),
            Self::Kernels => function.launched?.kernel_ns.into(),
            Self::Name => return None,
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
        let before = self.rows.len();
        let sort = match sort {
            SortKey::Leading if self.report.is_of_kernels_mode() => SortKey::Kernels,
            SortKey::Leading => SortKey::Total,
            chosen => chosen,
        };
        self.sorted_by = sort;
        self.passed_filter = self.report.functions.iter().map(keep).collect();
        self.rows.retain(|row| self.passed_filter[row.index]);
        for path in &mut self.paths.0 {
            path.wanted &= self.passed_filter[path.node.function];
        }
        match sort {
            SortKey::Name => self.rows.sort_by_key(|row| (&row.function.name, &row.function.label)),
            SortKey::Calls
            | SortKey::Peak
            | SortKey::Growth
            | SortKey::Retained
            | SortKey::Kernels => {
                self.rows.sort_by_key(|row| Reverse(sort.figure(row)));
            }
            // GPU time is never ranked against host time.
            _ => self.rows.sort_by_key(|row| (row.clock(), Reverse(sort.figure(row)))),
        }
        if let Some(top) = top {
            let rest = self.rows.split_off(top.min(self.rows.len()));
            self.cuts = Clock::BOTH.map(|clock| self.sum_of(&rest, clock));
            self.path_limit = top;
        }
        self.hidden_rows += before - self.rows.len();
    }

    fn sum_of(&self, rows: &[Row], clock: Clock) -> Option<Cut> {
        let mut cut = Cut { rows: 0, calls: 0, total_ns: 0, self_ns: 0, self_kernel_ns: 0 };
        let mut groups: Vec<usize> = (1..=self.report.functions.len()).collect();
        for row in rows.iter().filter(|row| row.clock() == clock) {
            groups[row.index] = 0;
            cut.rows += 1;
            cut.calls = cut.calls.saturating_add(row.function.calls);
            let own_work = row.function.self_launched.unwrap_or_default();
            cut.self_kernel_ns = cut.self_kernel_ns.saturating_add(own_work.kernel_ns);
            if let Some(estimate) = row.estimate(clock) {
                cut.total_ns = cut.total_ns.saturating_add(estimate.total_ns);
                cut.self_ns = cut.self_ns.saturating_add(estimate.self_ns.unwrap_or(0));
            }
        }
        for path in self.paths.counted_twice(&groups, |path| path.estimate(clock).is_some()) {
            let twice_ns = path.estimate(clock).map_or(0, |estimate| estimate.total_ns);
            cut.total_ns = cut.total_ns.saturating_sub(twice_ns).max(cut.self_ns);
        }
        (cut.rows > 0).then_some(cut)
    }
}
