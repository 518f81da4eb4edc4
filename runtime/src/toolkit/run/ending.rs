//! Completes each run's folder as the process exits.

use std::{
    io::{self, Write},
    panic::catch_unwind,
    process,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use super::log;
use crate::{
    Report, atomic_file, machine,
    os::{console, interruption::Interrupted, signals},
    report::{
        Machine, Note,
        render::{Format, render},
    },
    run_folder::{REPORT, RunFolder},
    sync::{LOCK_LIMIT, lock, lock_within},
};

const UNFINISHED: &str = "the run is not marked as finished";

static RUNS: Mutex<Vec<Open>> = Mutex::new(Vec::new());
/// The process whose runs those are. A forked child inherits both the list and the handler.
static PROCESS: AtomicU32 = AtomicU32::new(0);

struct Open {
    folder: RunFolder,
    /// A report without rows, to write if spans are not recording.
    empty_report: Option<Report>,
}

pub(super) fn arrange(folder: &RunFolder, machine: Machine) {
    let mut runs = lock(&RUNS);
    if PROCESS.swap(process::id(), SeqCst) != process::id() {
        runs.clear();
        // SAFETY: the handler does not unwind.
        unsafe { libc::atexit(at_exit) };
    }
    // This installs a later handler, so the report is there before the run is marked as finished.
    #[cfg(recording)]
    if let Some(inside) = crate::record::Inside::unless_halted()
        && crate::output::add_run_report(folder.path().join(REPORT), &inside)
    {
        return runs.push(Open { folder: folder.clone(), empty_report: None });
    }
    let mut report = Report { machine, ..Report::default() };
    report.process.pid = process::id();
    report.process.program = machine::program_name();
    let why = if cfg!(recording) { "Recording was off." } else { "Spans were compiled out." };
    report.notes.push(Note { kind: "not_recording".to_owned(), text: why.to_owned() });
    runs.push(Open { folder: folder.clone(), empty_report: Some(report) });
}

extern "C" fn at_exit() {
    if PROCESS.load(SeqCst) != process::id() {
        return;
    }
    // A panic here would abort, and replace the program's exit status.
    let _ = catch_unwind(|| match Interrupted::find() {
        None => finish_all(),
        Some(interrupted) => interrupted.attempt(finish_all, UNFINISHED),
    });
}

fn finish_all() {
    let Some(runs) = lock_within(&RUNS, LOCK_LIMIT).map(|mut runs| std::mem::take(&mut *runs))
    else {
        return console::warn_briefly(UNFINISHED, "the start of another was interrupted");
    };
    for run in runs.iter().filter(|run| run.folder.path().exists()) {
        if let Err(error) = signals::without_write_signals(|| run.finish()) {
            console::warn(&format!("cannot finish {}: {error}", run.folder.path().display()));
        }
    }
}

impl Open {
    fn finish(&self) -> io::Result<()> {
        if let Some(report) = &self.empty_report {
            let json = render(report, Format::Json);
            let path = self.folder.path().join(REPORT);
            atomic_file::write(&path, |file| file.write_all(json.as_bytes()))?;
        }
        log::entry(self.folder.path(), "exited");
        self.folder.finish()
    }
}
