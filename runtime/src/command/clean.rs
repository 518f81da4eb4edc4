//! `gpu-timed clean`.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::marker::{self, State};
use super::{DEFAULT_RUNS, Failure, print, tell};
use crate::mailbox::is_mine;
use crate::report::render::escape::printable;
use crate::run_folder::{MARKER, is_draft, is_own_file};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The folder that holds the run folders [default: runs]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
    /// Remove only runs that were last written longer ago than this, such as 12h or 7d
    #[arg(long, value_name = "T", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Also remove runs that hold checkpoints, or any other file that gpu-timed did not write
    #[arg(long)]
    with_checkpoints: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn clean(arguments: Arguments) -> Result<ExitCode, Failure> {
    let dir = arguments.dir.as_deref().unwrap_or(Path::new(DEFAULT_RUNS));
    let entries = match list(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && arguments.dir.is_none() => vec![],
        entries => entries.map_err(|error| Failure::at(dir, error))?,
    };
    let (mut runs, mut errors) = (0, 0);
    for folder in entries.iter().map(DirEntry::path) {
        match clean_one(&folder, &arguments) {
            Ok(None) => {}
            Ok(Some(line)) => {
                runs += 1;
                print(&(printable(&line) + "\n"))?;
            }
            Err(error) => {
                errors += 1;
                tell(format!("{}: not removed: {error}", folder.display()));
            }
        }
    }
    if runs + errors == 0 {
        print(&format!("no run folders in {}\n", printable(&dir.to_string_lossy())))?;
    }
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says what became of `folder`, if it is a run's.
fn clean_one(folder: &Path, arguments: &Arguments) -> io::Result<Option<String>> {
    let name = folder.display();
    let kept = |reason: &str| Ok(Some(format!("kept {name}: {reason}")));
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir() {
        return Ok(None);
    }
    if !is_mine(&metadata) {
        let is_a_run = matches!(marker::state(folder), Ok(Some(_)));
        return if is_a_run { kept("it is another user's") } else { Ok(None) };
    }
    let contents = match marker::state(folder)? {
        None => return Ok(None),
        Some(State::Running) => return kept("it is still running"),
        Some(State::Elsewhere) => return kept("it may be running on another machine"),
        Some(State::Renamed) => return kept("it was renamed or copied"),
        Some(State::Finished) => list(folder)?,
    };
    for entry in &contents {
        // An entry's metadata is that of a link itself, not of its target.
        let metadata = entry.metadata()?;
        let age = metadata.modified()?.elapsed().unwrap_or_default();
        if arguments.older_than.is_some_and(|least| age < least) {
            return kept("it is too recent");
        }
        let is_mailbox = is_draft(&entry.file_name().to_string_lossy());
        let is_checkpoint = !(metadata.is_file() && is_own_file(&entry.file_name()) || is_mailbox);
        if is_checkpoint && !arguments.with_checkpoints {
            return kept("it holds saved files (--with-checkpoints removes them too)");
        }
    }
    if arguments.dry_run {
        return Ok(Some(format!("would remove {name}")));
    }
    remove(folder, contents).map(|()| Some(format!("removed {name}")))
}

/// Removes only what was judged, so a file that has appeared since survives. The marker goes last,
/// so that a folder that could not be emptied is tried again next time.
fn remove(folder: &Path, mut contents: Vec<DirEntry>) -> io::Result<()> {
    contents.sort_by_key(|entry| entry.file_name() == MARKER);
    for entry in contents {
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else {
            fs::remove_file(entry.path())?;
        }
    }
    fs::remove_dir(folder)
}

fn list(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<DirEntry>>>()?;
    entries.sort_by_cached_key(DirEntry::file_name);
    Ok(entries)
}
