//! The thread that rewrites the files for `GPU_TIMED_INTERVAL`.

use std::time::{Duration, Instant};

use super::{
    snapshot::{Snapshot, snapshot_for_outputs},
    targets::Reach,
    writer::WRITER,
};
use crate::{
    config::{Interval, config},
    driver,
    os::{console, worker::Worker},
    record::{Inside, collect::Wait, switch},
    report::Note,
    sync::lock,
};

pub(super) static WORKER: Worker = Worker::new();

pub(super) fn start() {
    if config().interval.is_none() {
        return;
    }
    // The thread must not load it: `dlclose` holds the loader's lock while it waits for the thread.
    let _ = driver::present();
    if let Err(error) = WORKER.start(rewrite_until_stopped) {
        console::warn(&format!("ignoring GPU_TIMED_INTERVAL: cannot start a thread: {error}"));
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
    while WORKER.sleep(next) {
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

/// A tenth of the run so far, within limits, but so long that rewriting takes 2% of a core at most.
fn auto_interval(elapsed: Duration, last_rewrite: Duration) -> Duration {
    (elapsed / 10).clamp(Duration::from_millis(100), Duration::from_secs(10)).max(last_rewrite * 50)
}
