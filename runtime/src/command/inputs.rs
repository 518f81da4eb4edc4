//! Turns the files and folders on the command line into one report.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::merge::{copies::join_copies, merge};
use super::read::{ReadError, read};
use super::{Failure, tell};
use crate::report::{Process, Report};
use crate::run_folder;

pub(super) fn load(paths: &[PathBuf]) -> Result<Report, Failure> {
    Ok(joined(find(paths, &mut warn)?.into_iter().map(|(_, report)| report).collect()))
}

/// A lone report stays as it is, with a row for each device.
pub(super) fn joined(reports: Vec<Report>) -> Report {
    match <[Report; 1]>::try_from(reports) {
        Ok([report]) => report,
        Err(reports) => merge(&Vec::from_iter(&reports)),
    }
}

fn warn(text: String) {
    tell(format!("warning: {text}"));
}

/// The files that a job's ranks wrote for the name `path`: `job.rank0.json` and so on for `job.json`.
pub(super) fn files_of_ranks(path: &Path) -> Vec<PathBuf> {
    let is_of_rank = |file: &PathBuf| -> Option<bool> {
        let rest = file.file_stem()?.to_str()?.strip_prefix(path.file_stem()?.to_str()?)?;
        let mut numbers = rest.strip_prefix(".rank")?.split('.');
        Some(file.extension() == path.extension() && numbers.all(|it| it.parse::<u32>().is_ok()))
    };
    let entries = path.with_file_name(".").read_dir().into_iter().flatten().flatten();
    let files = entries.map(|entry| path.with_file_name(entry.file_name()));
    let files = BTreeSet::from_iter(files.filter(|file| is_of_rank(file) == Some(true)));
    files.into_iter().collect()
}

/// All that is at or below `path`, in order, but for what this crate itself puts beside its reports.
pub(super) fn walk(path: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let is_expected = |name: &str| {
        [run_folder::MARKER, run_folder::LOG].contains(&name)
            || name.ends_with(run_folder::PROCESS_TRACE)
            || run_folder::is_draft(name)
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter();
    entries
        .filter_entry(move |it| it.depth() == 0 || !is_expected(&it.file_name().to_string_lossy()))
}

/// The run folders at or below `path`, or the one that it is a file of.
pub(super) fn run_folders(path: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = walk(path).flatten().map(DirEntry::into_path);
    let folders = entries.chain(path.parent().filter(|_| path.is_file()).map(Path::to_owned));
    folders.filter(|folder| folder.join(run_folder::MARKER).exists())
}

/// Each process's report, after its file.
pub(super) fn find(
    paths: &[PathBuf],
    warn: &mut dyn FnMut(String),
) -> Result<Vec<(PathBuf, Report)>, Failure> {
    Found::new(warn, false).all(paths)
}

/// The same, but a damaged report in a folder is an error too.
pub(super) fn find_whole(path: &Path) -> Result<Vec<(PathBuf, Report)>, Failure> {
    Found::new(&mut warn, true).all(&[path.to_owned()])
}

/// A later report of a process holds the calls of an earlier one, unless there was a reset between.
fn latest_of_each_process(
    all: Vec<(PathBuf, Report)>,
    warn: &mut dyn FnMut(String),
) -> Vec<(PathBuf, Report)> {
    let mut kept: Vec<(PathBuf, Report)> = Vec::new();
    let mut places: HashMap<_, Vec<usize>> = HashMap::new();
    for (file, report) in all {
        let Process { pid, rank, ref copy, began_ns, wall_ns, .. } = report.process;
        let id = copy.as_ref().map(|copy| (copy.process_id.clone(), copy.number));
        let others = places.entry((report.machine.host.clone(), pid, rank, id)).or_default();
        // Without the random id, two processes can look like one, as in containers.
        let same =
            others.iter().find(|&&at| copy.is_some() && kept[at].1.process.began_ns == began_ns);
        let both = |at: usize| format!("{} and {}", kept[at].0.display(), file.display());
        if let Some(&at) = same {
            let advice = "For the calls between them, use show --since";
            warn(format!("{} are of one process, so only the later counts. {advice}", both(at)));
        } else if let Some(&at) = others.iter().find(|&&at| kept[at].1.process.wall_ns != wall_ns) {
            let outcome = "They are added up as if they were of two";
            warn(format!("{} may be of one process. {outcome}", both(at)));
        }
        match same {
            Some(&at) if kept[at].1.process.wall_ns < wall_ns => kept[at] = (file, report),
            Some(_) => {}
            None => {
                others.push(kept.len());
                kept.push((file, report));
            }
        }
    }
    kept
}

struct Found<'a> {
    reports: Vec<(PathBuf, Report)>,
    of_runs: Vec<(PathBuf, Report)>,
    files: HashSet<PathBuf>,
    warn: &'a mut dyn FnMut(String),
    /// Whether a damaged report in a folder is an error, and not skipped.
    is_strict: bool,
}

impl<'a> Found<'a> {
    fn new(warn: &'a mut dyn FnMut(String), is_strict: bool) -> Self {
        Self { reports: Vec::new(), of_runs: Vec::new(), files: HashSet::new(), warn, is_strict }
    }

    fn all(mut self, paths: &[PathBuf]) -> Result<Vec<(PathBuf, Report)>, Failure> {
        for path in paths {
            if !path.is_dir() {
                self.add_named(path)?;
            } else if self.search(path)? == 0 {
                return Err(Failure::at(path, "no reports in this folder"));
            }
        }
        // A `Run` gets its own copy of what its process writes elsewhere, as under `gpu-timed run`.
        for (file, report) in self.of_runs {
            if self.reports.iter().all(|(_, other)| *other != report) {
                self.reports.push((file, report));
            }
        }
        Ok(join_copies(latest_of_each_process(self.reports, self.warn)))
    }

    /// Adds the file, or else those that a job's ranks wrote in its place.
    fn add_named(&mut self, path: &Path) -> Result<(), Failure> {
        let mut files = files_of_ranks(path);
        if files.is_empty() || path.exists() {
            if let Some(other) = files.first() {
                (self.warn)(format!("{} is read, and not {}", path.display(), other.display()));
            }
            files = vec![path.to_owned()];
        }
        files.iter().try_for_each(|file| self.add(file).map_err(|cause| Failure::at(file, cause)))
    }

    fn add(&mut self, path: &Path) -> Result<(), ReadError> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.files.contains(&identity) {
            (self.warn)(format!("{} is counted once, though reached twice", path.display()));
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
        let mut reports = 0;
        for entry in walk(folder) {
            match entry {
                Err(error) => {
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    if error.depth() == 0 {
                        return Err(Failure::at(folder, cause));
                    }
                    self.skip(error.path().unwrap_or(folder), cause);
                }
                Ok(entry) if entry.depth() == 0 || entry.file_type().is_dir() => {}
                // Opening a pipe would wait for ever.
                Ok(entry) if !entry.path().is_file() => self.skip(entry.path(), "not a file"),
                Ok(entry) => match self.add(entry.path()) {
                    Ok(()) => reports += 1,
                    Err(cause) if self.is_strict && is_damaged(entry.path(), &cause) => {
                        return Err(Failure::at(entry.path(), cause));
                    }
                    Err(cause) => self.skip(entry.path(), cause),
                },
            }
        }
        Ok(reports)
    }

    fn skip(&mut self, path: &Path, cause: impl std::fmt::Display) {
        (self.warn)(format!("skipped {}: {cause}", path.display()));
    }
}

/// Whether a file that cannot be read may have been a report.
fn is_damaged(file: &Path, cause: &ReadError) -> bool {
    let name = file.to_string_lossy().to_lowercase();
    name.ends_with(".json")
        && !name.ends_with(".trace.json")
        && !cause.to_string().starts_with("not a gpu-timed report")
}
