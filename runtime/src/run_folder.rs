//! A run's own folder, and the marker in it that tells `gpu-timed clean` what it may remove.
//!
//! The marker is a few lines that are only ever appended: [`HEADER`], `name` (the folder's),
//! `place` (where its process ids mean something), a `pid` for each process, how the program
//! `ended` if `gpu-timed run` saw that, and `finished`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub(crate) const MARKER: &str = ".gpu-timed-run";
pub(crate) const LOG: &str = "run.log";
pub(crate) const REPORT: &str = "report.json";
/// How the files that `gpu-timed run` asks of each process end.
pub(crate) const PROCESS_REPORT: &str = ".gpu-timed.json";
pub(crate) const PROCESS_TRACE: &str = ".gpu-timed.trace.json";

pub(crate) const HEADER: &str = "gpu-timed run folder";

/// Whether a file of this name, directly in a run folder, is this crate's and not a checkpoint.
/// `clean` removes such files unasked, so a user's file must never get such a name.
pub(crate) fn is_own_file(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| {
        [MARKER, LOG, REPORT].contains(&name)
            || [PROCESS_REPORT, PROCESS_TRACE].iter().any(|end| name.ends_with(end))
            || is_draft(name)
    })
}

/// Whether it is a draft of `atomic_file::write` or a mailbox, either of which a kill can leave behind.
pub(crate) fn is_draft(name: &str) -> bool {
    name.starts_with(".gpu-timed-") && name.ends_with(".tmp")
}

#[derive(Clone, Debug)]
pub(crate) struct RunFolder {
    path: PathBuf,
}

impl RunFolder {
    /// Makes `parent/<UTC time>-<pid>-<random>`, and any missing parents. The run counts as alive
    /// until [`finish`](Self::finish), or until this process ends.
    pub fn create(parent: &Path) -> io::Result<Self> {
        // Absolute, so that the folder stays put when the program changes its directory.
        let parent = std::path::absolute(Path::new(".").join(parent))?;
        fs::create_dir_all(&parent)?;
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let time = humantime::format_rfc3339_micros(now).to_string().replace([':', '-'], "");
        let pid = std::process::id();
        let folder =
            tempfile::Builder::new().prefix(&format!("{time}-{pid}-")).tempdir_in(parent)?;
        let name = folder.path().file_name().unwrap_or_default().to_string_lossy();
        let marker = format!("{HEADER}\nname {name}\nplace {}\npid {pid}\n", place());
        fs::write(folder.path().join(MARKER), marker)?;
        Ok(Self { path: folder.keep() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Says that nothing more will be written, which other machines cannot tell by themselves.
    pub fn finish(&self) -> io::Result<()> {
        self.append("finished\n")
    }

    pub fn append(&self, line: &str) -> io::Result<()> {
        File::options().append(true).open(self.path.join(MARKER))?.write_all(line.as_bytes())
    }
}

/// The host and, on Linux, the container: folders are often shared between several of each.
pub(crate) fn place() -> String {
    let host = crate::machine::host_name();
    let container = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    if cfg!(unix) { format!("{host:?} {container:?}") } else { format!("{host:?}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_by_time() {
        let root = tempfile::tempdir().unwrap();
        let start = |_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            RunFolder::create(root.path()).unwrap().path
        };
        assert!(Vec::from_iter((0..20).map(start)).is_sorted());
    }
}
