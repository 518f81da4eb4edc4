//! Reads a run folder's marker: whether the run is alive, and how its program ended.

use std::{ffi::OsStr, fmt, fs, io, path::Path};

use crate::run_folder::{HEADER, MARKER, place};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It said so, or its processes are gone.
    Finished,
    Running,
    /// It has not said that it finished, and its processes cannot be seen from here.
    Elsewhere,
    /// Someone renamed or copied the folder, presumably to keep it.
    Renamed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Status(i32),
    Signal(i32),
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(code) => write!(out, "with status {code}"),
            Self::Signal(number) => write!(out, "by signal {number}"),
        }
    }
}

/// How the program of the run in `folder` ended, if that is known.
pub(super) fn ending(folder: &Path) -> Option<Ending> {
    let text = read(folder).ok()??;
    let number =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
    number("ended with status ")
        .map(Ending::Status)
        .or(number("ended by signal ").map(Ending::Signal))
}

/// The marker's text, or `None` if this crate did not make the folder.
fn read(folder: &Path) -> io::Result<Option<String>> {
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
pub(super) fn state(folder: &Path) -> io::Result<Option<State>> {
    let Some(text) = read(folder)? else { return Ok(None) };
    let values = |key: &'static str| text.lines().filter_map(move |line| line.strip_prefix(key));
    Ok(Some(if values("name ").next().map(OsStr::new) != folder.file_name() {
        State::Renamed
    } else if text.lines().any(|line| line == "finished") {
        State::Finished
    } else if values("place ").next() != Some(&place()) {
        State::Elsewhere
    } else if values("pid ").next().is_none()
        || values("pid ").any(|pid| pid.parse().map_or(true, may_be_alive))
    {
        State::Running
    } else {
        State::Finished
    }))
}

/// Whether `folder` is that of a run in which nothing more will be written.
pub(super) fn has_ended(folder: &Path) -> bool {
    matches!(state(folder), Ok(Some(State::Finished | State::Renamed)))
}

#[cfg(unix)]
pub(super) fn may_be_alive(pid: u32) -> bool {
    let Ok(pid @ 1..) = libc::pid_t::try_from(pid) else { return true };
    // SAFETY: signal 0 sends nothing; it only asks whether the process exists.
    let exists = unsafe { libc::kill(pid, 0) } == 0;
    exists || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

#[cfg(not(unix))]
pub(super) fn may_be_alive(_pid: u32) -> bool {
    true
}
