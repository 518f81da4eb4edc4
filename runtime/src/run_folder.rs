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

const HEADER: &str = "gpu-timed run folder";

/// Whether a file of this name, directly in a run folder, is this crate's and not a checkpoint.
/// `clean` removes such files unasked, so a user's file must never get such a name.
pub(crate) fn is_own_file(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| {
        [MARKER, LOG, REPORT].contains(&name)
            || [PROCESS_REPORT, PROCESS_TRACE].iter().any(|end| name.ends_with(end))
            || is_draft(name)
    })
}

/// Whether a process left the file by being killed in `atomic_file::write`.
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

    /// Keeps the run alive while that process is, even if this one is killed.
    #[cfg(feature = "cli")]
    pub fn add_process(&self, pid: u32) -> io::Result<()> {
        self.append(&format!("pid {pid}\n"))
    }

    #[cfg(feature = "cli")]
    pub fn add_ending(&self, ending: Ending) -> io::Result<()> {
        self.append(&format!("ended {ending}\n"))
    }

    fn append(&self, line: &str) -> io::Result<()> {
        File::options().append(true).open(self.path.join(MARKER))?.write_all(line.as_bytes())
    }
}

#[cfg(feature = "cli")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It said so, or its processes are gone.
    Finished,
    Running,
    /// It has not said that it finished, and its processes cannot be seen from here.
    Elsewhere,
    /// Someone renamed or copied the folder, presumably to keep it.
    Renamed,
}

#[cfg(feature = "cli")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Status(i32),
    Signal(i32),
}

#[cfg(feature = "cli")]
impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(code) => write!(out, "with status {code}"),
            Self::Signal(number) => write!(out, "by signal {number}"),
        }
    }
}

/// How the program of the run in `folder` ended, if that is known.
#[cfg(feature = "cli")]
pub(crate) fn ending(folder: &Path) -> Option<Ending> {
    let text = marker(folder).ok()??;
    let number =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
    number("ended with status ")
        .map(Ending::Status)
        .or(number("ended by signal ").map(Ending::Signal))
}

/// The marker's text, or `None` if this crate did not make the folder.
#[cfg(feature = "cli")]
fn marker(folder: &Path) -> io::Result<Option<String>> {
    const LONGEST_MARKER: u64 = 4096;
    let marker = folder.join(MARKER);
    let bytes = match marker.symlink_metadata() {
        Ok(found) if found.is_file() && found.len() <= LONGEST_MARKER => fs::read(marker)?,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => return Ok(None),
    };
    let text = String::from_utf8_lossy(&bytes).into_owned();
    Ok(Some(text).filter(|text| text.lines().next() == Some(HEADER)))
}

/// The state of the run in `folder`, or `None` if this crate did not make that folder.
#[cfg(feature = "cli")]
pub(crate) fn state(folder: &Path) -> io::Result<Option<State>> {
    let Some(text) = marker(folder)? else { return Ok(None) };
    let values = |key: &'static str| text.lines().filter_map(move |line| line.strip_prefix(key));
    Ok(Some(if values("name ").next().map(OsStr::new) != folder.file_name() {
        State::Renamed
    } else if text.lines().any(|line| line == "finished") {
        State::Finished
    } else if values("place ").next() != Some(&place()) {
        State::Elsewhere
    } else if values("pid ").next().is_none() || values("pid ").any(may_be_alive) {
        State::Running
    } else {
        State::Finished
    }))
}

/// The host and, on Linux, the container: folders are often shared between several of each.
#[cfg(unix)]
fn place() -> String {
    let mut host = [0_u8; 256];
    // SAFETY: the buffer is writable for the length given, and its last byte stays zero.
    unsafe { libc::gethostname(host.as_mut_ptr().cast(), host.len() - 1) };
    let host = std::ffi::CStr::from_bytes_until_nul(&host).unwrap_or_default();
    format!("{host:?} {:?}", fs::read_link("/proc/self/ns/pid").unwrap_or_default())
}

#[cfg(not(unix))]
fn place() -> String {
    format!("{:?}", std::env::var_os("COMPUTERNAME").unwrap_or_default())
}

#[cfg(all(feature = "cli", unix))]
fn may_be_alive(pid: &str) -> bool {
    let Ok(pid @ 1..) = pid.parse::<libc::pid_t>() else { return true };
    // SAFETY: signal 0 sends nothing; it only asks whether the process exists.
    let exists = unsafe { libc::kill(pid, 0) } == 0;
    exists || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

#[cfg(all(feature = "cli", not(unix)))]
fn may_be_alive(_pid: &str) -> bool {
    true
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
