//! Follows each row through the runs of a program, and matches it with that of other runs.

use std::collections::BTreeMap;
use std::iter::successors;

use super::super::{filter::Filter, sites};
use super::Runs;
use crate::report::{Function, Kernel, TreeNode, sums::total};

/// One row on one side.
pub(in super::super) struct Sample<'a> {
    pub side: &'a Runs,
    /// Summed over the runs, and its index in the merged report.
    pub row: &'a Function,
    index: usize,
    /// The row in each run, if it ran there.
    runs: Vec<Option<&'a Function>>,
    paths: Vec<&'a TreeNode>,
}

impl<'a> Sample<'a> {
    pub fn each_run(&self, figure: impl Fn(&Function) -> Option<f64>) -> Vec<Option<f64>> {
        self.runs.iter().map(|row| figure((*row)?)).collect()
    }

    pub fn run_count(&self) -> f64 {
        self.runs.iter().flatten().count() as f64
    }

    pub fn calls_in_a_run(&self) -> f64 {
        self.row.calls as f64 / self.run_count()
    }

    /// Those that it launched itself.
    pub fn kernels(&self) -> impl Iterator<Item = &'a Kernel> {
        self.side.merged.kernels.iter().flatten().filter(|it| it.function == Some(self.index))
    }

    /// The calls that a panic unwound.
    pub fn panicked(&self) -> u64 {
        total(self.paths.iter().filter_map(|node| node.panicked))
    }

    /// The indices of the other rows that its calls were inside of.
    fn callers(&self) -> impl Iterator<Item = usize> {
        let tree = &self.side.merged.tree;
        let outward = self.paths.iter().flat_map(|it| successors(it.parent, |&at| tree[at].parent));
        outward.map(|at| tree[at].function).filter(|&row| row != self.index)
    }

    /// Whether no caller has memory figures from several calls in a process.
    pub fn is_outermost_step(&self) -> bool {
        let mut callers = self.callers().map(|at| &self.side.merged.functions[at]);
        !callers.any(|row| row.memory.iter().any(|it| it.count as f64 > row.processes()))
    }

    pub fn is_within(&self, outer: &Sample) -> bool {
        self.index == outer.index || self.callers().any(|row| row == outer.index)
    }
}

/// Each row that ran and that the filter keeps, on the base side and on the new one.
pub(in super::super) fn pair<'a>(
    sides: &'a [Runs; 2],
    filter: &Filter,
) -> Vec<[Option<Sample<'a>>; 2]> {
    let keys = sites::keys(&sides.each_ref().map(|side| &side.merged));
    let mut pairs: BTreeMap<_, [Option<Sample>; 2]> = BTreeMap::new();
    for (at, side) in sides.iter().enumerate() {
        for sample in samples(side).into_iter().filter(|it| it.run_count() > 0.0) {
            let key = (keys[at][sample.index], sample.row.name_and_label());
            pairs.entry(key).or_default()[at] = Some(sample);
        }
    }
    pairs.into_values().filter(|it| it.iter().flatten().any(|it| filter.keeps(it.row))).collect()
}

fn samples(side: &Runs) -> Vec<Sample<'_>> {
    let keys = sites::keys(&Vec::from_iter([&side.merged].into_iter().chain(&side.each)));
    let (rows, runs) = (&side.merged.functions, vec![None; side.each.len()]);
    let new = |(row, index)| Sample { side, row, index, runs: runs.clone(), paths: Vec::new() };
    let mut samples = Vec::from_iter(rows.iter().zip(0..).map(new));
    side.merged.tree.iter().for_each(|node| samples[node.function].paths.push(node));
    let places = BTreeMap::from_iter(keys[0].iter().zip(rows.iter().map(|it| &it.label)).zip(0..));
    for (at, run) in side.each.iter().enumerate() {
        for (row, key) in run.functions.iter().zip(&keys[at + 1]).filter(|(row, _)| row.ran()) {
            places
                .get(&(key, &row.label))
                .inspect(|&&it: &&usize| samples[it].runs[at] = Some(row));
        }
    }
    samples
}
