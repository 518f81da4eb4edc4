//! Turns the files and folders on the command line into one report.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::merge::{copies::join_copies, merge};
use super::read::{ReadError, read};
use super::{Failure, tell};
use crate::report::Report;
use crate::run_folder;

/// A lone report stays as it is, with a row for each device.
pub(super) fn load(paths: &[PathBuf]) -> Result<Report, Failure> {
    let reports = Vec::from_iter(find(paths)?.into_iter().map(|(_, report)| report));
    Ok(match <[Report; 1]>::try_from(reports) {
        Ok([report]) => report,
        Err(reports) => merge(&Vec::from_iter(&reports)),
    })
}

/// A merged report for each run of the program. A run folder is one run. Of other reports, the
/// first of each rank and program are the first run, the second of each the second, and so on.
pub(super) fn load_runs(path: &Path) -> Result<Vec<Report>, Failure> {
    let found = find(&[path.to_owned()])?;
    let mut seen: HashMap<(Option<u32>, &str), usize> = HashMap::new();
    let mut runs: BTreeMap<(Option<&Path>, usize), Vec<&Report>> = BTreeMap::new();
    for (file, report) in &found {
        // A `Run` has a folder for each process, so its ranks belong together.
        let is_in_run_folder = file.with_file_name(run_folder::MARKER).exists();
        let run = if is_in_run_folder && !file.ends_with(run_folder::REPORT) {
            (file.parent(), 0)
        } else {
            let count = seen.entry((report.process.rank, &report.process.program)).or_default();
            *count += 1;
            (None, *count)
        };
        runs.entry(run).or_default().push(report);
    }
    Ok(runs.values().map(|reports| merge(reports)).collect())
}

/// Each report, after its file.
fn find(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Report)>, Failure> {
    let mut found = Found::default();
    for path in paths {
        if !path.is_dir() {
            found.add(path).map_err(|cause| Failure::at(path, cause))?;
        } else if found.search(path)? == 0 {
            return Err(Failure::at(path, "no reports in this folder"));
        }
    }
    // A `Run` gets its own copy of what its process writes elsewhere, as under `gpu-timed run`.
    for (file, report) in found.of_runs {
        if found.reports.iter().all(|(_, other)| *other != report) {
            found.reports.push((file, report));
        }
    }
    Ok(join_copies(found.reports))
}

#[derive(Default)]
struct Found {
    reports: Vec<(PathBuf, Report)>,
    of_runs: Vec<(PathBuf, Report)>,
    files: HashSet<PathBuf>,
}

impl Found {
    fn add(&mut self, path: &Path) -> Result<(), ReadError> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.files.contains(&identity) {
            tell(format!("warning: {} is counted once, though reached twice", path.display()));
            return Ok(());
        }
        let file = File::open(path)?;
        let is_of_run =
            path.ends_with(run_folder::REPORT) && path.with_file_name(run_folder::MARKER).exists();
        let reports = if is_of_run { &mut self.of_runs } else { &mut self.reports };
        reports.push((path.to_owned(), read(&file, file.metadata()?.len())?));
        self.files.insert(identity);
        Ok(())
    }

    /// Adds the reports in and below `folder`, and says how many there are.
    fn search(&mut self, folder: &Path) -> Result<usize, Failure> {
        let skip = |path: &Path, cause: String| {
            tell(format!("warning: skipped {}: {cause}", path.display()));
        };
        let mut reports = 0;
        for entry in WalkDir::new(folder).sort_by_file_name() {
            match entry {
                Err(error) => {
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    if error.depth() == 0 {
                        return Err(Failure::at(folder, cause));
                    }
                    skip(error.path().unwrap_or(folder), cause);
                }
                Ok(entry) if entry.depth() == 0 || entry.file_type().is_dir() => {}
                Ok(entry) if is_expected(&entry.file_name().to_string_lossy()) => {}
                // Opening a pipe would wait for ever.
                Ok(entry) if !entry.path().is_file() => skip(entry.path(), "not a file".to_owned()),
                Ok(entry) => match self.add(entry.path()) {
                    Ok(()) => reports += 1,
                    Err(cause) => skip(entry.path(), cause.to_string()),
                },
            }
        }
        Ok(reports)
    }
}

/// Whether this crate itself puts such a file beside its reports.
fn is_expected(name: &str) -> bool {
    [run_folder::MARKER, run_folder::LOG].contains(&name)
        || name.ends_with(run_folder::PROCESS_TRACE)
        || run_folder::is_draft(name)
}
