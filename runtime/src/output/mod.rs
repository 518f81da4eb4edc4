//! When reports are written: on request, at intervals, and at exit.

mod fork;
mod notes;
mod overhead;
mod snapshot;
mod targets;

use std::{
    panic::catch_unwind,
    sync::{
        LazyLock, Once, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

pub(crate) use snapshot::{Wait, measurement, snapshot};
use targets::{Reach, Targets};

use crate::{
    config::{Interval, config},
    os::{console, signals},
    record::{self, Inside, switch},
    report::Note,
    source::{contexts, kernels, memory, ranges},
    stats::store::Activity,
    sync::{Mutex, lock, lock_within},
};

/// Held for the whole of a report, so that an older one never replaces a newer.
static WRITER: LazyLock<Mutex<Writer>> = LazyLock::new(|| {
    Mutex::new(Writer {
        targets: Targets::from_config(),
        reported: Activity::default(),
        has_warned_of_interval: false,
        has_interim_files: false,
    })
});

/// The wait for the GPU, and a little more.
const LONGEST_REPORT: Duration = Duration::from_secs(12);

static STARTED: Once = Once::new();
/// The process that began recording.
static PROCESS: OnceLock<u32> = OnceLock::new();

struct Writer {
    targets: Targets,
    /// What the last report that went to every target had seen.
    reported: Activity,
    has_warned_of_interval: bool,
    /// Whether the files say that the program is still running.
    has_interim_files: bool,
}

impl Writer {
    fn write(&mut self, wait: Wait, reach: Reach, inside: &Inside) -> Activity {
        let (report, activity) = snapshot(wait, config().keeps_timeline, inside);
        self.targets.write(&report, reach);
        self.has_interim_files = false;
        activity
    }

    /// Warns once if `GPU_TIMED_INTERVAL` has no file to rewrite, and says whether it has one. It is
    /// not asked at the start, since a `Run` may still add its own.
    fn check_interval(&mut self) -> bool {
        let is_idle = config().interval.is_some() && !self.targets.has_files();
        if is_idle && !std::mem::replace(&mut self.has_warned_of_interval, true) {
            console::warn(
                "GPU_TIMED_INTERVAL does nothing without a file in GPU_TIMED_OUTPUT, such as report.json or app.prom",
            );
        }
        !is_idle
    }
}

#[inline]
pub(crate) fn has_started() -> bool {
    STARTED.is_completed()
}

/// Reads the environment and arranges the outputs. The first span calls it, so `main` need not.
#[cold]
pub(crate) fn start(_: &Inside) {
    fork::watch();
    STARTED.call_once(|| {
        config().warnings.iter().for_each(|warning| console::warn(warning));
        if !config().enabled {
            return switch::turn_off(switch::Reason::Environment);
        }
        if let Some(share) = config().budget {
            record::budget::set(share);
        }
        PROCESS.get_or_init(std::process::id);
        // Relative paths mean the folder that the program is in now.
        LazyLock::force(&WRITER);
        ranges::start();
        if config().kernels {
            start_kernels_mode();
        }
        install_exit_handler();
        if let Some(interval) = config().interval {
            write_every(interval);
        }
    });
}

fn start_kernels_mode() {
    let thread_id: fn() -> u64 = || record::thread::current_id().0.get();
    kernels::start(kernels::Caller {
        stack: record::thread::innermost_stack,
        thread: config().keeps_timeline.then_some(thread_id),
        without_spans: |callback| {
            let _inside = Inside::regardless();
            callback();
        },
        after_first_launch: install_exit_handler,
    });
    memory::choose_readers_again();
}

/// Exit handlers run in reverse order, and CUDA installs its own as it starts. Installing ours again
/// once a context exists makes it run while the events can still be read.
#[inline]
pub(crate) fn stay_ahead_of_driver() {
    static CONTEXTS_AT_INSTALL: AtomicU64 = AtomicU64::new(0);
    let contexts = contexts::ever_tracked();
    if CONTEXTS_AT_INSTALL.load(Relaxed) < contexts
        && CONTEXTS_AT_INSTALL.fetch_max(contexts, Relaxed) < contexts
    {
        install_exit_handler();
    }
}

pub(crate) fn report(inside: &Inside) {
    start(inside);
    if config().enabled {
        let mut writer = lock(&WRITER);
        writer.reported = writer.write(Wait::ForGpu, Reach::Everywhere, inside);
    }
}

/// Has every report written to `path` too, while its folder exists, and one at exit even if there
/// were no calls. That comes before any exit handler installed so far. `false` if recording is off.
#[cfg(feature = "run")]
pub(crate) fn add_run_report(path: std::path::PathBuf, inside: &Inside) -> bool {
    start(inside);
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
    switch::turn_off(switch::Reason::Exiting);
    // A panic here would abort, and replace the program's exit status.
    let _ = catch_unwind(|| {
        // This thread is inside the runtime if it exits from a `MemorySource` or a signal handler.
        let inside = &Inside::regardless();
        // A report may be stuck on a full pipe, or be the very code that a signal interrupted.
        let Some(mut writer) = lock_within(&WRITER, LONGEST_REPORT) else { return };
        writer.check_interval();
        let now = snapshot::activity(inside);
        if now.entered != writer.reported.entered && !writer.targets.is_empty() {
            writer.write(Wait::ForGpu, Reach::Everywhere, inside);
        } else if now != writer.reported && writer.targets.has_files()
            || writer.targets.owes_run()
            || writer.has_interim_files
        {
            // Only calls that were open at the last report have ended: no reason to print it twice.
            writer.write(Wait::ForGpu, Reach::Files, inside);
        }
        // Before the writer is unlocked, so that no rewrite follows.
        switch::turn_off(switch::Reason::Halted);
    });
    record::thread::halt();
}

fn write_every(interval: Interval) {
    let rewrite = move || {
        let inside = &Inside::regardless();
        let began = Instant::now();
        let mut cost = Duration::ZERO;
        loop {
            thread::sleep(match interval {
                Interval::Fixed(time) => time,
                Interval::Auto => auto_interval(began.elapsed(), cost),
            });
            let mut writer = lock(&WRITER);
            if switch::is_halted() {
                return;
            }
            if !writer.check_interval() {
                continue;
            }
            let start = Instant::now();
            let (mut report, _) = snapshot(Wait::No, config().keeps_timeline, inside);
            if interval == Interval::Auto {
                let text = "The program was still running when this was written. Its last calls are missing.";
                report.notes.push(Note { kind: "interim".to_owned(), text: text.to_owned() });
            }
            writer.targets.write(&report, Reach::FilesQuietly);
            writer.has_interim_files = interval == Interval::Auto;
            cost = start.elapsed();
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

/// A tenth of the run so far, within limits, but so long that rewriting takes 2% of a core at most.
fn auto_interval(elapsed: Duration, last_rewrite: Duration) -> Duration {
    (elapsed / 10).clamp(Duration::from_millis(100), Duration::from_secs(10)).max(last_rewrite * 50)
}
