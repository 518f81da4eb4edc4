//! The thread that rewrites the files for `GPU_TIMED_INTERVAL`.

use std::{
    sync::{Condvar, PoisonError},
    time::{Duration, Instant},
};

use super::{
    snapshot::{Snapshot, Wait, snapshot_for_outputs},
    targets::Reach,
    writer::WRITER,
};
use crate::{
    config::{Interval, config},
    driver,
    os::{console, library, thread::Thread},
    record::{Inside, switch},
    report::Note,
    sync::{Mutex, lock, lock_within},
};

/// A thread that was asleep needs microseconds to end.
const STOP_LIMIT: Duration = Duration::from_millis(500);

/// The thread ends once it has been taken from here.
static RUNNING: Mutex<Option<Thread>> = Mutex::new(None);
static STOPPED: Condvar = Condvar::new();

pub(super) fn start() {
    if config().interval.is_none() {
        return;
    }
    // The thread must not load it: `dlclose` holds the loader's lock while it waits for the thread.
    let _ = driver::present();
    // Windows stops every thread's end for as long as it unloads a library.
    if cfg!(windows) {
        library::pin();
    }
    let mut running = lock(&RUNNING);
    match Thread::spawn(rewrite_until_stopped) {
        Ok(thread) => *running = Some(thread),
        Err(error) => {
            console::warn(&format!("ignoring GPU_TIMED_INTERVAL: cannot start a thread: {error}"));
        }
    }
}

/// Makes sure that the thread does not outlive its code. Recording must have halted.
pub(super) fn stop() {
    let Some(thread) = lock_within(&RUNNING, STOP_LIMIT).and_then(|mut it| it.take()) else {
        return;
    };
    STOPPED.notify_all();
    let limit = if library::is_unloading() { Duration::MAX } else { STOP_LIMIT };
    // A later exit handler of the host's may yet unload the library.
    if cfg!(not(windows)) && !thread.join_within(limit) {
        library::pin();
    }
}

fn rewrite_until_stopped() {
    let Some(interval) = config().interval else { return };
    let inside = &Inside::regardless();
    let began = Instant::now();
    let wait = |cost: Duration| match interval {
        Interval::Fixed(time) => time,
        Interval::Auto => auto_interval(began.elapsed(), cost),
    };
    let (mut next, mut cost) = (wait(Duration::ZERO), Duration::ZERO);
    while sleep(next) {
        next = wait(cost);
        let mut writer = lock(&WRITER);
        if switch::is_halted() {
            return;
        }
        let start = Instant::now();
        if writer.check_interval()
            && let Some(Snapshot { mut report, .. }) = snapshot_for_outputs(Wait::No, inside)
        {
            if interval == Interval::Auto {
                let text = "The program was still running when this was written. Its last calls are missing.";
                report.notes.push(Note { kind: "interim".to_owned(), text: text.to_owned() });
            }
            report.process.next_in_ns = next.as_nanos().try_into().ok();
            writer.targets.write(&report, Reach::FilesQuietly);
            writer.has_interim_files = true;
            cost = start.elapsed();
        }
    }
}

/// Sleeps until the time has passed or the thread is stopped, and says whether to go on.
fn sleep(time: Duration) -> bool {
    let woken = STOPPED.wait_timeout_while(lock(&RUNNING), time, |running| running.is_some());
    woken.unwrap_or_else(PoisonError::into_inner).0.is_some()
}

/// A tenth of the run so far, within limits, but so long that rewriting takes 2% of a core at most.
fn auto_interval(elapsed: Duration, last_rewrite: Duration) -> Duration {
    (elapsed / 10).clamp(Duration::from_millis(100), Duration::from_secs(10)).max(last_rewrite * 50)
}
