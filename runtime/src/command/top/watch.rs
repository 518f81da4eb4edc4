//! Follows the files that some processes keep rewriting.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::super::marker::{self, State};
use super::super::{Failure, inputs};
use crate::report::Report;
use crate::report::ranks::process_name;
use crate::report::render::escape::printable;

/// A process gets twice its interval and this much more, since writing takes time too.
const GRACE: Duration = Duration::from_secs(2);
const MOST_LINES: usize = 4;

#[derive(Default)]
pub(super) struct Watch {
    path: PathBuf,
    /// Each file's time and size at the last reading.
    stamps: Vec<(Option<SystemTime>, u64)>,
    writers: BTreeMap<PathBuf, Writer>,
    warnings: Vec<String>,
}

/// One process.
struct Writer {
    earlier: Option<Report>,
    latest: Report,
    /// The last interval that it announced.
    interval: Option<Duration>,
    /// When it counts as silent. This is on our clock, since the file's may be another machine's.
    due: Instant,
}

impl Writer {
    fn is_silent(&self) -> bool {
        self.due < Instant::now()
    }
}

impl Watch {
    /// Fails if there is no report, unless a run is under way that may yet write one.
    pub fn start(path: PathBuf) -> Result<Self, Failure> {
        let mut watch = Self { path, ..Self::default() };
        watch.stamps = watch.read_stamps();
        match watch.read() {
            Err(failure) if !watch.is_run_going() => Err(failure),
            _ => Ok(watch),
        }
    }

    /// Reads the files if they have changed, and gives whether a report has.
    pub fn refresh(&mut self) -> bool {
        let stamps = self.read_stamps();
        std::mem::replace(&mut self.stamps, stamps) != self.stamps && self.read().unwrap_or(false)
    }

    fn read_stamps(&self) -> Vec<(Option<SystemTime>, u64)> {
        let entries = inputs::walk(&self.path).flatten();
        let paths = entries.map(|it| it.into_path()).chain(inputs::files_of_ranks(&self.path));
        let files = paths.filter_map(|path| path.metadata().ok()).filter(|it| it.is_file());
        files.map(|file| (file.modified().ok(), file.len())).collect()
    }

    fn read(&mut self) -> Result<bool, Failure> {
        self.warnings.clear();
        let found =
            inputs::find(std::slice::from_ref(&self.path), &mut |text| self.warnings.push(text))?;
        let mut is_new = false;
        for (file, latest) in found {
            if self.writers.get(&file).is_some_and(|known| known.latest == latest) {
                continue;
            }
            let known = self.writers.remove(&file);
            let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
            let age = known.is_none().then(age).flatten().unwrap_or_default();
            let announced = latest.process.next_in_ns.map(Duration::from_nanos);
            let interval = announced.or(known.as_ref().and_then(|known| known.interval));
            let due =
                Instant::now() + (interval.unwrap_or_default() * 2 + GRACE).saturating_sub(age);
            let earlier = known.map(|known| known.latest);
            self.writers.insert(file, Writer { earlier, latest, interval, due });
            is_new = true;
        }
        Ok(is_new)
    }

    fn is_run_going(&self) -> bool {
        let state = |folder: PathBuf| marker::state(&folder).ok().flatten();
        inputs::run_folders(&self.path)
            .any(|it| matches!(state(it), Some(State::Running | State::Elsewhere)))
    }

    /// Whether nothing more will be written.
    pub fn is_over(&self) -> bool {
        self.writers.values().all(Writer::is_silent) && !self.is_run_going()
    }

    /// The latest interval of the processes that still write, or of all if none does.
    pub fn interval(&self) -> Option<Report> {
        let are_all_silent = self.writers.values().all(Writer::is_silent);
        let shown = self.writers.values().filter(|writer| are_all_silent || !writer.is_silent());
        let intervals = Vec::from_iter(shown.map(|Writer { earlier, latest, .. }| {
            let mut report =
                earlier.as_ref().map_or_else(|| latest.clone(), |earlier| latest.since(earlier));
            report.notes.retain(|note| !["since", "interim"].contains(&&*note.kind));
            report
        }));
        (!intervals.is_empty()).then(|| inputs::joined(intervals))
    }

    /// What a reader must know beside the figures, a line each.
    pub fn status(&self) -> Vec<String> {
        let mut by_state: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for writer in self.writers.values() {
            let Writer { latest, earlier, interval, .. } = writer;
            let state = match (writer.is_silent(), latest.process.next_in_ns, interval) {
                (true, Some(_), _) => "Stopped writing, and may have been killed or frozen",
                (true, None, Some(_)) => "Ended",
                (true, None, None) => "Ended, or run without GPU_TIMED_INTERVAL",
                (false, ..) if earlier.is_none() => "Shown from its start, until its next report",
                (false, ..) => continue,
            };
            by_state.entry(state).or_default().extend(latest.members().iter().map(process_name));
        }
        let mut lines = Vec::from_iter(
            by_state.into_iter().map(|(state, names)| format!("{state}: {}", names.join(", "))),
        );
        lines.extend(self.writers.is_empty().then(|| "Waiting for the first report".to_owned()));
        lines.extend(self.warnings.iter().take(MOST_LINES).map(|text| printable(text)));
        lines
    }
}
