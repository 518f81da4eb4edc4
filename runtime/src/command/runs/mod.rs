//! Sorts the reports at a path into runs of the program, and refuses runs that are not whole.

mod rows;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::marker::{self, Ending};
use super::{Failure, inputs, merge::merge};
use crate::report::{Process, Report};
use crate::run_folder;
pub(super) use rows::{Sample, pair};

const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

pub(super) struct Runs {
    pub merged: Report,
    /// Each merged from its processes.
    pub each: Vec<Report>,
    /// The runs that were stopped before their end, in a sentence each.
    warnings: Vec<String>,
}

impl Runs {
    pub fn lack_records(&self) -> bool {
        self.each.iter().any(|run| run.lacks_records(true))
    }

    /// Whether tracing slowed their launches for much more of the time than `other`'s, or much less.
    pub fn differ_in_tracing(&self, other: &Self) -> bool {
        let share = |run: &Report| run.traced_ns() as f64 / run.process.wall_ns.max(1) as f64;
        let mean = |it: &Self| it.each.iter().map(share).sum::<f64>() / it.each.len() as f64;
        (mean(self) - mean(other)).abs() > 0.25
    }
}

/// What makes these two sides less fit to compare, a sentence each.
pub(super) fn caveats(both @ [base, new]: &[Runs; 2]) -> Vec<String> {
    let stopped = base.warnings.iter().chain(&new.warnings);
    let mut all =
        Vec::from_iter(stopped.map(|it| format!("Warning: {it} Its last calls may be missing.")));
    if base.differ_in_tracing(new) {
        all.push("Times are not compared, since the kernels mode slowed only one side.".into());
    }
    if both.iter().any(Runs::lack_records) {
        all.push("Kernel time is not compared, since many launches have no record.".into());
    }
    let [base, new] = both.each_ref().map(|side| {
        let names = BTreeSet::from_iter(side.merged.machine.devices.iter().map(|it| &*it.name));
        Vec::from_iter(names).join(", ")
    });
    if base != new && !base.is_empty() && !new.is_empty() {
        all.push(format!("The runs had different devices: {base}, then {new}."));
    }
    all
}

/// Fails if a run lacks a rank that any other has, since that may be the slow one.
pub(super) fn load_both(paths: [&Path; 2]) -> Result<[Runs; 2], Failure> {
    let both = [load(paths[0])?, load(paths[1])?];
    let ranks = |run: &Report| BTreeSet::from_iter(run.processes.iter().filter_map(|it| it.rank));
    let all = paths
        .iter()
        .zip(&both)
        .flat_map(|(path, runs)| runs.each.iter().map(move |run| (path, ranks(run))));
    let most = all.clone().map(|(_, ranks)| ranks).max_by_key(BTreeSet::len).unwrap_or_default();
    for (path, ranks) in all.filter(|(_, ranks)| !ranks.is_empty() && most.len() > 1) {
        if let Some(rank) = most.difference(&ranks).next() {
            let cause = format!("a run lacks the report of rank {rank}, which another run has");
            return Err(Failure::at(path, cause));
        }
    }
    Ok(both)
}

/// Fails if a run's program did, since the calls that it never made cannot be compared.
fn load(path: &Path) -> Result<Runs, Failure> {
    let mut warnings: Vec<String> = Vec::new();
    for folder in inputs::run_folders(path) {
        match marker::ending(&folder) {
            None | Some(Ending::Status(0)) => {}
            Some(ending) if is_stopped_on_purpose(ending) => {
                warnings.push(format!("{} was stopped: it ended {ending}.", folder.display()));
            }
            Some(ending) => {
                return Err(Failure::at(&folder, format!("the program failed: it ended {ending}")));
            }
        }
    }
    let found = inputs::find_whole(path)?;
    if warnings.is_empty() && found.iter().any(|(_, it)| it.process.next_in_ns.is_some()) {
        warnings.push(format!("{} has a report of a program that had not ended.", path.display()));
    }
    let each = Vec::from_iter(grouped(&found).map(|run| merge(&run)));
    Ok(Runs { merged: merge(&Vec::from_iter(&each)), each, warnings })
}

/// By Ctrl-C or SIGTERM, as a server is. A shell around the program adds 128 to the signal.
fn is_stopped_on_purpose(ending: Ending) -> bool {
    [SIGINT, SIGTERM]
        .iter()
        .any(|&it| [Ending::Signal(it), Ending::Status(128 + it)].contains(&ending))
}

/// A run folder is one run. Of other reports, the first of each rank and program are the first run,
/// the second of each the second, and so on.
fn grouped(found: &[(PathBuf, Report)]) -> impl Iterator<Item = Vec<&Report>> {
    let mut seen: HashMap<(Option<u32>, &str), usize> = HashMap::new();
    let mut runs: BTreeMap<(Option<&Path>, usize), Vec<&Report>> = BTreeMap::new();
    for (file, report) in found {
        // A `Run` has a folder for each process, so its ranks belong together.
        let is_in_run_folder = file.with_file_name(run_folder::MARKER).exists();
        let run = if is_in_run_folder && !file.ends_with(run_folder::REPORT) {
            (file.parent(), 0)
        } else {
            let Process { rank, program, .. } = &report.process;
            (None, *seen.entry((*rank, program)).and_modify(|count| *count += 1).or_insert(1))
        };
        runs.entry(run).or_default().push(report);
    }
    runs.into_values()
}
