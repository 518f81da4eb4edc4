//! When reports are written: on request, at intervals, and at exit.

mod console;
mod fork;
mod signals;
mod targets;

use std::{
    panic::catch_unwind,
    sync::{
        LazyLock, Mutex, Once, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use targets::{Reach, Targets};

use crate::{
    config::config,
    machine,
    record::{self, Activity, Busy, Patience, switch},
    report::Report,
    sync::{lock, poll, try_lock},
};

/// Held for the whole of a report, so that an older one never replaces a newer.
static WRITER: LazyLock<Mutex<Writer>> = LazyLock::new(|| {
    Mutex::new(Writer { targets: Targets::from_config(), reported: Activity::default() })
});

/// The wait for the GPU, and a little more.
const LONGEST_REPORT: Duration = Duration::from_secs(12);

/// The process that began recording.
static PROCESS: OnceLock<u32> = OnceLock::new();

struct Writer {
    targets: Targets,
    /// What the last report that went to every target had seen.
    reported: Activity,
}

impl Writer {
    fn write(&mut self, patience: Patience, reach: Reach) -> Activity {
        let (report, activity) = snapshot(patience, config().wants_timeline());
        self.targets.write(&report, reach);
        activity
    }
}

/// Reads the environment and arranges the outputs. The first span calls it, so `main` need not.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    fork::watch();
    STARTED.call_once(|| {
        config().warnings.iter().for_each(|warning| console::warn(warning));
        if !config().enabled {
            return switch::turn_off(switch::Reason::Environment);
        }
        PROCESS.get_or_init(std::process::id);
        // Relative paths mean the folder that the program is in now.
        LazyLock::force(&WRITER);
        install_exit_handler();
        if let Some(interval) = config().interval {
            write_every(interval);
        }
    });
}

/// Exit handlers run in reverse order, and CUDA installs its own as it starts. Installing ours again
/// once a context exists makes it run while the events can still be read.
#[inline]
pub(crate) fn stay_ahead_of_driver() {
    static CONTEXTS_AT_INSTALL: AtomicU64 = AtomicU64::new(0);
    let contexts = record::contexts_ever_tracked();
    if CONTEXTS_AT_INSTALL.load(Relaxed) < contexts
        && CONTEXTS_AT_INSTALL.fetch_max(contexts, Relaxed) < contexts
    {
        install_exit_handler();
    }
}

pub(crate) fn snapshot(patience: Patience, with_timeline: bool) -> (Report, Activity) {
    let (mut report, activity) = record::snapshot(patience, with_timeline);
    report.process.pid = std::process::id();
    report.process.rank = config().rank;
    report.process.program = machine::program_name();
    report.machine = machine::describe();
    (report, activity)
}

pub(crate) fn report() {
    let _busy = Busy::new();
    start();
    if config().enabled {
        let mut writer = lock(&WRITER);
        writer.reported = writer.write(Patience::WaitForDevice, Reach::Everywhere);
    }
}

/// Has every report written to `path` too, while its folder exists, and one at exit even if there
/// were no calls. That comes before any exit handler installed so far. `false` if recording is off.
#[cfg(feature = "run")]
pub(crate) fn add_run_report(path: std::path::PathBuf) -> bool {
    if switch::is_halted() {
        return false;
    }
    let _busy = Busy::new();
    start();
    if config().enabled {
        lock(&WRITER).targets.add_run_report(path);
        install_exit_handler();
    }
    config().enabled
}

fn install_exit_handler() {
    // SAFETY: the handler does not unwind.
    unsafe { libc::atexit(at_exit) };
}

extern "C" fn at_exit() {
    // A child made by a bare system call has run no fork handler.
    if switch::is_halted() || PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    switch::turn_off(switch::Reason::Process);
    // A panic here would abort, and replace the program's exit status.
    let _ = catch_unwind(|| {
        // A report may be stuck on a full pipe, or be the very code that a signal interrupted.
        let Some(mut writer) = poll(LONGEST_REPORT, || try_lock(&WRITER)) else { return };
        let now = record::activity();
        if now.entered != writer.reported.entered && !writer.targets.is_empty() {
            writer.write(Patience::WaitForDevice, Reach::Everywhere);
        } else if now != writer.reported && writer.targets.has_files() || writer.targets.owes_run()
        {
            // Only calls that were open at the last report have ended: no reason to print it twice.
            writer.write(Patience::WaitForDevice, Reach::Files);
        }
        switch::halt();
    });
    switch::halt();
}

fn write_every(interval: Duration) {
    let rewrite = move || {
        let _busy = Busy::new();
        loop {
            thread::sleep(interval);
            let mut writer = lock(&WRITER);
            if switch::is_halted() {
                return;
            }
            if writer.targets.has_files() {
                writer.write(Patience::TakeWhatIsDone, Reach::FilesQuietly);
            }
        }
    };
    // The thread inherits the mask, and so never takes a signal that the program waits for.
    let spawned = signals::with_all_blocked(|| {
        thread::Builder::new().name("gpu-timed".into()).spawn(rewrite)
    });
    if let Err(error) = spawned {
        console::warn(&format!("ignoring GPU_TIMED_INTERVAL: cannot start a thread: {error}"));
    }
}
