//! The last report, as the process exits or the library is unloaded.

use std::{panic::catch_unwind, process, sync::OnceLock, thread, time::Duration};

use super::{
    interval, requests,
    snapshot::{Snapshot, snapshot_for_outputs},
    targets::Reach,
    writer::WRITER,
};
use crate::{
    os::{console, copies, exit_handler, interruption::Interrupted, library},
    record::{
        self, Inside,
        collect::{self, Wait},
        housekeeping, switch,
    },
    report::Note,
    sync::{lock_within, poll},
};

/// The wait for the GPU, and a little more.
const LONGEST_REPORT: Duration = Duration::from_secs(12);
/// After an interruption: the brief wait for the GPU, and as long again.
const LONGEST_BRIEF_REPORT: Duration = Duration::from_secs(4);
const STOP_LIMIT: Duration = Duration::from_millis(500);
const NO_REPORT: &str = "no report at exit";

/// The process that began recording.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// It may be installed many times: the first to run writes the report.
pub(super) fn install_exit_handler() {
    PROCESS.get_or_init(process::id);
    exit_handler::install(at_exit);
}

extern "C" fn at_exit() {
    // A child made by a bare system call has run no fork handler.
    if switch::is_halted() || PROCESS.get() != Some(&process::id()) {
        return;
    }
    switch::turn_off(switch::Reason::Exiting);
    // A panic here would abort, and replace the program's exit status.
    let _ = catch_unwind(|| match (Interrupted::find(), Inside::enter()) {
        (None, Some(inside)) => {
            write_last(LONGEST_REPORT, Wait::ForGpu, &inside, || {
                snapshot_for_outputs(Wait::ForGpu, &inside)
            });
            if library::is_unloading() {
                // The process goes on, and may load the library again and again.
                collect::release(&inside);
                copies::own().inspect(|own| own.leave());
            }
            switch::turn_off(switch::Reason::Halted);
            // Windows has ended a process's other threads by now, and ends none while it unloads.
            if cfg!(not(windows)) {
                interval::WORKER.stop(STOP_LIMIT);
                requests::WORKER.stop(STOP_LIMIT);
                housekeeping::stop(STOP_LIMIT);
            }
        }
        // Without a signal, the program's allocator or `MemorySource` has called `exit`.
        (interrupted, _) => {
            let interrupted = interrupted.unwrap_or(Interrupted::OtherCode);
            interrupted.attempt(write_what_can_be_read, NO_REPORT);
        }
    });
    record::thread::halt();
}

/// Writes what `take` gives, unless an earlier report has said it all.
fn write_last(
    writer_limit: Duration,
    wait: Wait,
    inside: &Inside,
    take: impl FnOnce() -> Option<Snapshot>,
) {
    let Some(mut writer) = lock_within(&WRITER, writer_limit) else {
        return console::warn_briefly(NO_REPORT, "an earlier one is stuck, or was interrupted");
    };
    // A second signal may have made another thread exit too.
    if switch::is_halted() {
        return;
    }
    writer.check_interval();
    match collect::activity(wait, inside).map(|now| writer.owed(now)) {
        Some(Some(reach)) => {
            let last = take().inspect(|last| requests::answer_at_exit(&last.report));
            writer.write(last, reach);
        }
        Some(None) => {}
        None => writer.write(None, Reach::Everywhere),
    }
    // Before the writer is unlocked, so that no rewrite follows.
    switch::turn_off(switch::Reason::Halted);
}

/// The exiting thread may be inside the driver, whose other calls then never return. So events are
/// read on yet another thread, which can be left behind.
fn write_what_can_be_read() {
    let inside = &Inside::regardless();
    write_last(LONGEST_BRIEF_REPORT, Wait::Briefly, inside, || {
        // `std::thread` will do: this thread may allocate, and the process is ending.
        let reader = thread::Builder::new()
            .spawn(|| snapshot_for_outputs(Wait::Briefly, &Inside::regardless()));
        let has_answered = |reader: &thread::JoinHandle<_>| {
            poll(LONGEST_BRIEF_REPORT, || reader.is_finished().then_some(())).is_some()
        };
        let read = reader.ok().filter(has_answered).and_then(|reader| reader.join().ok());
        let (mut snapshot, lost) = match read {
            Some(snapshot) => (snapshot?, ""),
            None => {
                let lost = " The driver no longer answered, so the last GPU times are missing too.";
                (snapshot_for_outputs(Wait::WithoutDriver, inside)?, lost)
            }
        };
        let text = format!(
            "exit() interrupted the program, as from a signal handler. The latest calls may be \
             missing.{lost}"
        );
        snapshot.report.notes.push(Note { kind: "interrupted".to_owned(), text });
        Some(snapshot)
    });
}
