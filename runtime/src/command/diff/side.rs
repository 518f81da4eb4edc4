//! The rows of the two sides of a comparison, matched with each other.

use std::collections::HashMap;

use super::super::filter::Filter;
use super::super::{merge::merge, sites};
use crate::report::{Function, Report};

/// The runs from before the change, or those from after it.
pub(super) struct Side {
    pub merged: Report,
    pub runs: Vec<Report>,
}

/// One row on one side.
pub(super) struct Sample<'a> {
    /// Summed over the runs.
    pub row: &'a Function,
    /// The row in each run that has it.
    pub runs: Vec<&'a Function>,
}

impl Side {
    pub fn new(runs: Vec<Report>) -> Self {
        Self { merged: merge(&Vec::from_iter(&runs)), runs }
    }

    pub fn lacks_records(&self) -> bool {
        self.runs.iter().any(|run| run.lacks_records(true))
    }

    /// The rows that ran, by their index in the merged report.
    fn samples(&self) -> Vec<Option<Sample<'_>>> {
        let reports = Vec::from_iter([&self.merged].into_iter().chain(&self.runs));
        let keys = sites::keys(&reports);
        let mut by_key: HashMap<_, Vec<&Function>> = HashMap::new();
        for (run, keys) in self.runs.iter().zip(&keys[1..]) {
            for (row, key) in run.functions.iter().zip(keys).filter(|(row, _)| row.ran()) {
                by_key.entry((key, &row.label)).or_default().push(row);
            }
        }
        let rows = self.merged.functions.iter().zip(&keys[0]);
        rows.map(|(row, key)| {
            let runs = by_key.remove(&(key, &row.label)).unwrap_or_else(|| vec![row]);
            row.ran().then_some(Sample { row, runs })
        })
        .collect()
    }
}

impl Sample<'_> {
    /// A sum over the runs, for one run.
    pub fn for_each_run(&self, sum: u64) -> u64 {
        let runs = self.runs.len() as u64;
        sum / runs + u64::from(2 * (sum % runs) >= runs)
    }
}

/// Each row that ran and that the filter keeps, on the base side and on the new one.
pub(super) fn pair<'a>(sides: [&'a Side; 2], filter: &Filter) -> Vec<[Option<Sample<'a>>; 2]> {
    let keys = sites::keys(&sides.map(|side| &side.merged));
    let mut places: HashMap<_, usize> = HashMap::new();
    let mut pairs: Vec<[Option<Sample>; 2]> = Vec::new();
    for (at, side) in sides.into_iter().enumerate() {
        for (sample, key) in side.samples().into_iter().zip(&keys[at]) {
            let Some(sample) = sample else { continue };
            let place = *places.entry((key, &sample.row.label)).or_insert(pairs.len());
            if place == pairs.len() {
                pairs.push([None, None]);
            }
            pairs[place][at] = Some(sample);
        }
    }
    pairs.retain(|pair| pair.iter().flatten().any(|sample| filter.keeps(sample.row)));
    pairs
}
