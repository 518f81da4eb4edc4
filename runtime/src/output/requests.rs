//! The thread that answers `gpu-timed trace`, through the mailboxes beside the output files.

use std::{
    collections::BTreeMap,
    fs, mem,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{snapshot::snapshot_for_outputs, targets::ID};
use crate::{
    config::{Kernels, config},
    mailbox::{self, Request},
    os::{console, signals, worker::Worker},
    record::{
        Inside,
        collect::{GPU_LIMIT, Wait},
        switch, tracing,
    },
    report::{Note, Report},
    source::clock,
    sync::{Mutex, lock, lock_within},
};

/// The pause between looks, without an asker and with one.
const IDLE_PAUSE: Duration = Duration::from_millis(250);
const BUSY_PAUSE: Duration = Duration::from_millis(40);
/// An asker that has been silent for this long has been killed.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

pub(super) static WORKER: Worker = Worker::new();
static OUTPUTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
/// By their folders.
static ASKERS: Mutex<BTreeMap<PathBuf, Asker>> = Mutex::new(BTreeMap::new());

struct Asker {
    /// The size of its request, and when that last changed.
    size: usize,
    heard: Instant,
    has_started: bool,
    /// The end of its trace, until it has had its second answer.
    until_ns: Option<u64>,
}

/// Takes requests for these files from now on.
pub(super) fn watch(files: impl IntoIterator<Item = PathBuf>) {
    for file in files.into_iter().filter(|_| config().kernels != Kernels::Off) {
        // An asker needs the folder before the first report makes it.
        let _ = file.parent().map(fs::create_dir_all);
        lock(&OUTPUTS).push(file);
        if let Err(error) = WORKER.start(answer_until_stopped) {
            return console::warn(&format!("no thread can answer `gpu-timed trace`: {error}"));
        }
    }
}

fn answer_until_stopped() {
    let (inside, mut pause) = (&Inside::regardless(), IDLE_PAUSE);
    while WORKER.sleep(pause) && !switch::is_exiting() {
        let requests = read_requests();
        let askers = &mut *lock(&ASKERS);
        let was_tracing = askers.values().any(|asker| asker.until_ns.is_some());
        askers.retain(|folder, _| requests.contains_key(folder));
        for (folder, (size, length)) in requests {
            let (new, left) = (Asker::new(size), time_left(askers));
            let asker = askers.entry(folder.clone()).or_insert(new);
            if mem::replace(&mut asker.size, size) != size {
                asker.heard = Instant::now();
                if let Some(length) = length.filter(|_| !asker.has_started) {
                    asker.start(&folder, length, left, inside);
                }
            } else if asker.heard.elapsed() > LONGEST_SILENCE {
                asker.until_ns = None;
                mailbox::remove(&folder);
            }
        }
        if was_tracing {
            let _ = tracing::trace_for(time_left(askers), inside);
        }
        askers.iter_mut().for_each(|(folder, asker)| asker.end_if_due(folder, inside));
        pause = if askers.is_empty() { IDLE_PAUSE } else { BUSY_PAUSE };
        pause =
            Some(time_left(askers)).filter(|it| !it.is_zero()).map_or(pause, |it| it.min(pause));
    }
}

/// Each asker's folder, with the size of its request, and the trace's length if it is asked of us.
fn read_requests() -> BTreeMap<PathBuf, (usize, Option<Duration>)> {
    let (outputs, mut requests) = (lock(&OUTPUTS).clone(), BTreeMap::new());
    for files in outputs.chunk_by(|a, b| a.parent() == b.parent()) {
        let Some(folder) = files[0].parent() else { continue };
        // Until a folder is opened again, NFS remembers that a name was not in it.
        let mailbox = fs::read_dir(folder).map(|_| mailbox::inside(folder));
        let entries = mailbox.ok().filter(|it| mailbox::is_private(it)).map(fs::read_dir);
        for asker in entries.into_iter().flatten().flatten().flatten().map(|it| it.path()) {
            let json = fs::read(asker.join(mailbox::REQUEST)).unwrap_or_default();
            let is_for_us = |request: &Request| {
                request.output.as_ref().is_none_or(|name| files.iter().any(|it| it.ends_with(name)))
            };
            let length = serde_json::from_slice(&json).ok().filter(is_for_us).map(|it| it.length);
            let known = requests.entry(asker).or_insert((json.len(), length));
            known.1 = known.1.or(length);
        }
    }
    requests
}

/// Until the last of the traces ends.
fn time_left(askers: &BTreeMap<PathBuf, Asker>) -> Duration {
    let until_ns = askers.values().filter_map(|asker| asker.until_ns).max();
    Duration::from_nanos(until_ns.unwrap_or(0).saturating_sub(clock::now()))
}

impl Asker {
    fn new(size: usize) -> Self {
        Self { size, heard: Instant::now(), has_started: false, until_ns: None }
    }

    fn start(&mut self, folder: &Path, length: Duration, of_others: Duration, inside: &Inside) {
        let Some(snapshot) = snapshot_for_outputs(Wait::No, inside) else { return };
        self.has_started = true;
        answer(folder, mailbox::START, &snapshot.report);
        match tracing::trace_for(length.max(of_others), inside) {
            Ok(()) => self.until_ns = Some(tracing::after(length)),
            Err(why) => end_early(folder, &snapshot.report, &format!("could not trace: {why}")),
        }
    }

    /// Records come late, so the second answer waits for them.
    fn end_if_due(&mut self, folder: &Path, inside: &Inside) {
        if let Some(until_ns) = self.until_ns
            && let Some(waited) = clock::now().checked_sub(until_ns).map(Duration::from_nanos)
            && (waited > GPU_LIMIT || tracing::has_records_until(until_ns, inside))
            && let Some(snapshot) = snapshot_for_outputs(Wait::No, inside)
        {
            answer(folder, mailbox::END, &snapshot.report);
            self.until_ns = None;
        }
    }
}

/// Gives the process's last report to the askers whose traces are under way.
pub(super) fn answer_at_exit(report: &Report) {
    let askers = lock_within(&ASKERS, IDLE_PAUSE).map(|mut askers| mem::take(&mut *askers));
    for (folder, asker) in askers.into_iter().flatten() {
        match asker.until_ns {
            Some(ns) if ns > clock::now() => end_early(&folder, report, "ended during the trace"),
            Some(_) => answer(&folder, mailbox::END, report),
            None => {}
        }
    }
}

fn end_early(folder: &Path, report: &Report, why: &str) {
    let mut report = report.clone();
    report.notes.push(Note { kind: mailbox::PROBLEM.to_owned(), text: why.to_owned() });
    answer(folder, mailbox::END, &report);
}

/// It makes no folder, since the asker may have gone. If it fails, the asker says that none came.
fn answer(folder: &Path, extension: &str, report: &Report) {
    let (draft, json) = (folder.join(&*ID), serde_json::to_vec(report).unwrap_or_default());
    let write = || {
        fs::write(&draft, json).and_then(|()| fs::rename(&draft, draft.with_extension(extension)))
    };
    let _ = signals::without_write_signals(write);
}
