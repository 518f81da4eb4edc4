//! When reports are written: on request, at intervals, and at exit.

mod exit;
#[cfg(unix)]
mod fork;
mod interval;
mod kernel_notes;
mod notes;
mod overhead;
mod requests;
mod snapshot;
mod targets;
mod writer;

use std::sync::{LazyLock, Once};

use exit::install_exit_handler;
pub(crate) use snapshot::{measurement, snapshot_for_program};
use targets::Reach;
use writer::WRITER;

use crate::{
    config::{Kernels, config},
    os::{console, copies},
    record::{self, Inside, housekeeping, switch, tracing},
    source::ranges,
    sync::lock,
};

static STARTED: Once = Once::new();

#[inline]
pub(crate) fn has_started() -> bool {
    STARTED.is_completed()
}

/// Reads the environment and arranges the outputs. The first span calls it, so `main` need not.
#[cold]
pub(crate) fn start(inside: &Inside) {
    #[cfg(unix)]
    fork::watch();
    STARTED.call_once(|| {
        config().warnings.iter().for_each(|warning| console::warn(warning));
        if !config().enabled {
            return switch::turn_off(switch::Reason::Environment);
        }
        if let Some(share) = config().budget {
            record::budget::set(share);
        }
        copies::join();
        // Relative paths mean the folder that the program is in now.
        LazyLock::force(&WRITER);
        ranges::start();
        if config().kernels != Kernels::Off {
            tracing::start(inside);
            housekeeping::start(inside);
        }
        install_exit_handler();
        interval::start();
        requests::watch(lock(&WRITER).targets.names.clone());
    });
}

pub(crate) fn report(inside: &Inside) {
    start(inside);
    if config().enabled {
        let mut writer = lock(&WRITER);
        let snapshot = snapshot::snapshot_for_report(inside);
        let unrecorded = snapshot.as_ref().and_then(|snapshot| snapshot.report.unrecorded);
        writer.write(snapshot, Reach::Everywhere);
        // The exit then rewrites the files, even if there is no further call.
        writer.has_interim_files |= unrecorded.is_some_and(|unrecorded| unrecorded.late > 0);
    }
}

/// Has every report written to `path` too, while its folder exists, and one at exit even if there
/// were no calls. That comes before any exit handler installed so far. `false` if recording is off.
#[cfg(feature = "run")]
pub(crate) fn add_run_report(path: std::path::PathBuf, inside: &Inside) -> bool {
    start(inside);
    if config().enabled {
        lock(&WRITER).targets.add_run_report(path.clone());
        requests::watch([path]);
        install_exit_handler();
    }
    config().enabled
}
