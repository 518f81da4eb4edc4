//! The rows of the two sides of a comparison, matched with each other.

use std::collections::HashMap;
use std::path::Path;

use super::super::marker::{self, Ending};
use super::super::{Failure, filter::Filter, inputs, merge::merge, sites};
use crate::report::sums::total;
use crate::report::{Function, Report};

const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

/// The runs from before the change, or those from after it.
pub(super) struct Side {
    pub merged: Report,
    /// Each merged from its processes.
    pub runs: Vec<Report>,
    /// Those of the only run. Several runs show their noise themselves.
    processes: Vec<Report>,
    /// The runs that were stopped before their end, in a sentence each.
    pub warnings: Vec<String>,
}

/// One row on one side.
pub(super) struct Sample<'a> {
    /// Summed over the runs.
    pub row: &'a Function,
    /// The row in each run that has it.
    pub runs: Vec<&'a Function>,
    /// If there is only one run, the row in each of its processes that has it.
    pub processes: Vec<&'a Function>,
    /// The calls that a panic unwound.
    pub panicked: u64,
}

impl Side {
    /// Fails if a run's program did, since the calls that it never made cannot be compared.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let mut warnings: Vec<String> = Vec::new();
        for folder in inputs::run_folders(path) {
            match marker::ending(&folder) {
                None | Some(Ending::Status(0)) => {}
                Some(ending) if is_stopped_on_purpose(ending) => {
                    warnings.push(format!("{} was stopped: it ended {ending}.", folder.display()));
                }
                Some(ending) => {
                    let cause = format!("the program failed: it ended {ending}");
                    return Err(Failure::at(&folder, cause));
                }
            }
        }
        let mut processes = inputs::load_runs(path)?;
        if warnings.is_empty()
            && processes.iter().flatten().any(|it| it.process.next_in_ns.is_some())
        {
            warnings
                .push(format!("{} has a report of a program that had not ended.", path.display()));
        }
        let runs = Vec::from_iter(processes.iter().map(|run| merge(&Vec::from_iter(run))));
        let processes = processes.pop().filter(|_| runs.len() == 1).unwrap_or_default();
        Ok(Self { merged: merge(&Vec::from_iter(&runs)), runs, processes, warnings })
    }

    pub fn lacks_records(&self) -> bool {
        self.runs.iter().any(|run| run.lacks_records(true))
    }

    /// The rows that ran, by their index in the merged report.
    fn samples(&self) -> Vec<Option<Sample<'_>>> {
        let reports =
            Vec::from_iter([&self.merged].into_iter().chain(&self.runs).chain(&self.processes));
        let keys = sites::keys(&reports);
        let mut by_key: HashMap<_, [Vec<&Function>; 2]> = HashMap::new();
        for (at, (report, keys)) in reports.iter().zip(&keys).enumerate().skip(1) {
            for (row, key) in report.functions.iter().zip(keys).filter(|(row, _)| row.ran()) {
                by_key.entry((key, &row.label)).or_default()[usize::from(at > self.runs.len())]
                    .push(row);
            }
        }
        let mut panicked: Vec<u64> = vec![0; self.merged.functions.len()];
        for node in &self.merged.tree {
            panicked[node.function] = total([panicked[node.function], node.panicked.unwrap_or(0)]);
        }
        let rows = self.merged.functions.iter().zip(&keys[0]).zip(panicked);
        rows.map(|((row, key), panicked)| {
            let [mut runs, processes] = by_key.remove(&(key, &row.label)).unwrap_or_default();
            runs.extend(runs.is_empty().then_some(row));
            row.ran().then_some(Sample { row, runs, processes, panicked })
        })
        .collect()
    }
}

/// By Ctrl-C or SIGTERM, as a server is. A shell around the program adds 128 to the signal.
fn is_stopped_on_purpose(ending: Ending) -> bool {
    [SIGINT, SIGTERM]
        .iter()
        .any(|&it| [Ending::Signal(it), Ending::Status(128 + it)].contains(&ending))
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
