//! Sorts, filters and cuts a view. Shares stay parts of the whole report.

use std::cmp::Reverse;

use super::{Row, View};
use crate::report::{Function, Note, Report, TreeNode};

pub(crate) struct Selection<'a> {
    pub sort: SortKey,
    pub top: Option<usize>,
    pub keep: &'a dyn Fn(&Function) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SortKey {
    Total,
    #[value(name = "self")]
    SelfTime,
    Mean,
    P95,
    Max,
    Calls,
    #[value(alias = "memory")]
    Peak,
    Growth,
    Name,
}

impl SortKey {
    fn figure(self, row: &Row) -> Option<u64> {
        let (clock, function) = (row.clock(), row.function);
        match self {
            Self::Total => Some(row.estimate(clock)?.total_ns),
            Self::SelfTime => row.estimate(clock)?.self_ns,
            Self::Mean => Some(clock.times(function)?.mean_ns),
            Self::P95 => Some(clock.times(function)?.p95_ns),
            Self::Max => Some(clock.times(function)?.max_ns),
            Self::Calls => Some(function.calls),
            Self::Peak => Some(function.memory.as_ref()?.peak_bytes),
            Self::Growth => Some(function.memory.as_ref()?.growth_bytes),
            Self::Name => None,
        }
    }
}

impl View<'_> {
    pub fn select(&mut self, selection: &Selection) {
        let Selection { sort, top, keep } = *selection;
        let before = self.rows.len();
        self.rows.retain(|row| keep(row.function));
        self.paths.0.iter_mut().for_each(|path| path.wanted &= keep(path.function));
        match sort {
            SortKey::Name => self.rows.sort_by_key(|row| (&row.function.name, &row.function.label)),
            SortKey::Calls | SortKey::Peak | SortKey::Growth => {
                self.rows.sort_by_key(|row| Reverse(sort.figure(row)));
            }
            // GPU time is never ranked against host time.
            _ => self.rows.sort_by_key(|row| (row.clock(), Reverse(sort.figure(row)))),
        }
        if let Some(top) = top {
            self.rows.truncate(top);
            self.path_limit = top;
        }
        self.hidden_rows += before - self.rows.len();
    }

    /// A report of the selected rows, with the call paths that pass through those alone.
    pub fn to_report(&self) -> Report {
        let mut rows: Vec<Option<usize>> = vec![None; self.report.functions.len()];
        self.rows.iter().enumerate().for_each(|(place, row)| rows[row.index] = Some(place));
        let mut tree: Vec<TreeNode> = Vec::new();
        let mut nodes: Vec<Option<usize>> = Vec::new();
        for path in &self.paths.0 {
            let parent = path.parent.map_or(Some(None), |parent| nodes[parent].map(Some));
            nodes.push(rows[path.node.function].zip(parent).map(|(function, parent)| {
                tree.push(TreeNode { function, parent, ..path.node.clone() });
                tree.len() - 1
            }));
        }
        let functions = self.rows.iter().map(|row| row.function.clone()).collect();
        let kernels = self.report.kernels_moved(|row| *rows.get(row)?);
        let mut report = Report { functions, tree, kernels, ..self.report.clone() };
        if self.hidden_rows > 0 {
            let text = format!("A filter or a cut left {} of the rows out.", self.hidden_rows);
            report.notes.push(Note { kind: "selected".to_owned(), text });
        }
        report
    }
}
