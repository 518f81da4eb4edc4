//! The one writer of reports, which knows what it has written.

use std::sync::LazyLock;

use super::{
    snapshot::{STUCK, Snapshot},
    targets::{Reach, Targets},
};
use crate::{config::config, os::console, stats::Activity, sync::Mutex};

/// Held for the whole of a report, so that an older one never replaces a newer.
pub(super) static WRITER: LazyLock<Mutex<Writer>> =
    LazyLock::new(|| Mutex::new(Writer { targets: Targets::from_config(), ..Writer::default() }));

#[derive(Default)]
pub(super) struct Writer {
    pub targets: Targets,
    /// What the last report that went to every target had seen.
    reported: Activity,
    has_warned_of_interval: bool,
    /// Whether the files say that the program is still running.
    pub has_interim_files: bool,
}

impl Writer {
    /// Without a snapshot it says why, and leaves the files as they are.
    pub fn write(&mut self, snapshot: Option<Snapshot>, reach: Reach) {
        match snapshot {
            Some(Snapshot { report, activity }) => {
                self.targets.write(&report, reach);
                self.has_interim_files = false;
                if reach == Reach::Everywhere {
                    self.reported = activity;
                }
            }
            None if self.targets.is_empty() => {}
            None => console::warn_briefly("no report", STUCK),
        }
    }

    /// Where a last report has to go, after the calls so far.
    pub fn owed(&self, now: Activity) -> Option<Reach> {
        if now.entered != self.reported.entered && !self.targets.is_empty() {
            return Some(Reach::Everywhere);
        }
        // Only calls that were open at the last report have ended: no reason to print it twice.
        let are_stale = now != self.reported && self.targets.has_files();
        (are_stale || self.targets.owes_run() || self.has_interim_files).then_some(Reach::Files)
    }

    /// Warns once if `GPU_TIMED_INTERVAL` has no file to rewrite, and says whether it has one. It is
    /// not asked at the start, since a `Run` may still add its own.
    pub fn check_interval(&mut self) -> bool {
        let is_idle = config().interval.is_some() && !self.targets.has_files();
        if is_idle && !std::mem::replace(&mut self.has_warned_of_interval, true) {
            console::warn(
                "GPU_TIMED_INTERVAL does nothing without a file in GPU_TIMED_OUTPUT, such as report.json or app.prom",
            );
        }
        !is_idle
    }
}
