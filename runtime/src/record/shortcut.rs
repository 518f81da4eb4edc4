//! A short path for plain functions in a process with no driver, where a span is two readings of the
//! clock and a lock would cost as much again.
//!
//! Only the owning thread writes here; the fields are atomic so that a report can read them. Its
//! frames are always the thread's innermost calls: before any other kind of span opens, closes or is
//! polled, [`Shortcut::promote`] turns them into ordinary slots.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, AtomicUsize, Ordering::*},
};

use super::{
    busy::Busy,
    clock::Ticker,
    ledger::{self, Ledger},
    paths::{Path, RowKey},
    recorder::{Open, Recorder},
    slot::ThreadId,
    tally::{self, BATCH, Spent},
};
use crate::{
    registry::{LabelId, Site},
    report::Untimed,
    sync::lock,
};

const FRAMES: usize = 64;
const REMEMBERED: usize = 256;

pub(crate) struct Shortcut {
    ticker: Ticker,
    depth: AtomicUsize,
    /// The frames below this have been promoted, to the calls in `promoted`.
    floor: AtomicUsize,
    resets: AtomicU64,
    written: AtomicUsize,
    /// Moved under the ledger's lock.
    read: AtomicUsize,
    frames: [Frame; FRAMES],
    finished: [Finished; BATCH],
    steps: [Step; REMEMBERED],
    promoted: Mutex<Vec<Open>>,
}

#[derive(Default)]
struct Frame {
    path: AtomicU64,
    started: AtomicU64,
    inner_ticks: AtomicU64,
    resets_at_entry: AtomicU64,
}

#[derive(Default)]
struct Finished {
    path: AtomicU64,
    ticks: AtomicU64,
    inner_ticks: AtomicU64,
}

#[derive(Default)]
struct Step {
    site: AtomicUsize,
    from: AtomicU64,
    path: AtomicU64,
}

impl Default for Shortcut {
    fn default() -> Self {
        Self {
            ticker: Ticker::shared(),
            depth: AtomicUsize::new(0),
            floor: AtomicUsize::new(0),
            resets: AtomicU64::new(0),
            written: AtomicUsize::new(0),
            read: AtomicUsize::new(0),
            frames: std::array::from_fn(|_| Frame::default()),
            finished: std::array::from_fn(|_| Finished::default()),
            steps: std::array::from_fn(|_| Step::default()),
            promoted: Mutex::new(Vec::with_capacity(FRAMES)),
        }
    }
}

impl Shortcut {
    /// Whether the call was opened here. `enclosing` is the thread's innermost ordinary call.
    #[inline(always)]
    pub fn enter(
        &self,
        own: &Recorder,
        site: &'static Site,
        label: LabelId,
        enclosing: Option<Open>,
    ) -> bool {
        let depth = self.depth.load(Relaxed);
        let Some(frame) = self.frames.get(depth) else { return false };
        let from = match enclosing {
            _ if depth > self.floor.load(Relaxed) => {
                Path::from_bits(self.frames[depth - 1].path.load(Relaxed)).node
            }
            None => Path::ROOT.node,
            Some(enclosing) => node_to_descend_from(enclosing),
        };
        let (id, step_from) = RowKey { site, label, device: None }.step_from(from);
        // Sites lie side by side in memory, so their addresses need no mixing.
        let hash = id / 32 + usize::from(from) * 37 + usize::from(label.0);
        let step = &self.steps[hash % REMEMBERED];
        let is_known = step.site.load(Relaxed) == id && step.from.load(Relaxed) == step_from;
        if !is_known && !step.learn(own, site, label, from) {
            return false;
        }
        frame.path.store(step.path.load(Relaxed), Relaxed);
        frame.inner_ticks.store(0, Relaxed);
        frame.resets_at_entry.store(self.resets.load(Relaxed), Relaxed);
        self.depth.store(depth + 1, Release);
        frame.started.store(self.ticker.read(), Relaxed);
        true
    }

    /// Closes the last call that was opened here, or gives the ordinary call that it has become.
    #[inline(always)]
    pub fn exit(&self, enclosing: impl FnOnce() -> Option<Open>) -> Option<Open> {
        let ended = self.ticker.read();
        let (depth, floor) = (self.depth.load(Relaxed).wrapping_sub(1), self.floor.load(Relaxed));
        if depth < floor {
            return self.take_promoted(depth);
        }
        let frame = self.frames.get(depth)?;
        let ticks = ended.saturating_sub(frame.started.load(Relaxed));
        let path =
            if self.is_forgotten(frame) { Path::ROOT.to_bits() } else { frame.path.load(Relaxed) };
        let written = self.written.load(Relaxed);
        let finished = &self.finished[written % BATCH];
        finished.path.store(path, Relaxed);
        finished.ticks.store(ticks, Relaxed);
        finished.inner_ticks.store(frame.inner_ticks.load(Relaxed), Relaxed);
        self.depth.store(depth, Relaxed);
        self.written.store(written.wrapping_add(1), Release);

        if depth > floor {
            let outer = &self.frames[depth - 1].inner_ticks;
            outer.store(outer.load(Relaxed).saturating_add(ticks), Relaxed);
        } else if let Some(enclosing) = enclosing() {
            add_inner_time(enclosing, self.ticker.to_ns(ticks));
        }
        let waiting = written.wrapping_add(1).wrapping_sub(self.read.load(Acquire));
        if tally::is_due(waiting) {
            self.offer(waiting);
        }
        None
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        self.depth.load(Relaxed) > self.floor.load(Relaxed)
    }

    /// Turns the frames into ordinary calls under `enclosing`, and gives the innermost of those.
    #[cold]
    pub fn promote(
        &self,
        own: &'static Recorder,
        enclosing: Option<Open>,
        thread: ThreadId,
    ) -> Option<Open> {
        let recorder = enclosing.map_or(own, |enclosing| enclosing.recorder);
        let mut calls = recorder.lock();
        let mut parent =
            enclosing.map(|open| open.key).filter(|&key| calls.slots.open(key).is_some());
        for frame in self.open_frames() {
            let key = calls.begin(parent, thread);
            calls.entered += 1;
            let slot = &mut calls.slots[key];
            (slot.path, slot.row) = (Path::from_bits(frame.path.load(Relaxed)), None);
            (slot.counted, slot.untimed) = (!self.is_forgotten(frame), Some(Untimed::NoDevice));
            slot.started_ns = self.ticker.since_origin_ns(frame.started.load(Relaxed));
            slot.inner_host_ns = self.ticker.to_ns(frame.inner_ticks.load(Relaxed));
            lock(&self.promoted).push(Open { recorder, key });
            parent = Some(key);
        }
        self.floor.store(self.depth.load(Relaxed), Relaxed);
        parent.map(|key| Open { recorder, key })
    }

    #[cold]
    fn take_promoted(&self, depth: usize) -> Option<Open> {
        self.depth.store(depth, Relaxed);
        self.floor.store(depth, Relaxed);
        lock(&self.promoted).pop()
    }

    #[inline(never)]
    fn offer(&self, waiting: usize) {
        let _busy = Busy::new();
        if let Some(mut ledger) = ledger::open_for(waiting) {
            self.flush(&mut ledger);
        }
    }

    pub(super) fn flush(&self, ledger: &mut Ledger) {
        let (read, written) = (self.read.load(Relaxed), self.written.load(Acquire));
        // A loop's calls come in runs of one path, whose sums stay in registers.
        let (first, count) = (read % BATCH, written.wrapping_sub(read));
        let (wrapped, ahead) = self.finished.split_at(first);
        let parts =
            [&ahead[..count.min(ahead.len())], &wrapped[..count.saturating_sub(ahead.len())]];
        let path_of = |finished: &Finished| finished.path.load(Relaxed);
        let ticker = self.ticker.clone();
        for run in parts.into_iter().flat_map(|part| part.chunk_by(|a, b| path_of(a) == path_of(b)))
        {
            let calls = run.iter().map(|finished| {
                let [total, inner] = [&finished.ticks, &finished.inner_ticks]
                    .map(|ticks| ticker.to_ns(ticks.load(Relaxed)));
                Spent::new(total, inner)
            });
            ledger.enter_host_calls(Path::from_bits(path_of(&run[0])), calls);
        }
        self.read.store(written, Release);
    }

    /// Forgets the open calls, and leaves the finished ones in the ledger that is about to be cleared.
    pub(super) fn forget(&self, ledger: &mut Ledger) {
        self.resets.fetch_add(1, Relaxed);
        self.flush(ledger);
    }

    pub(super) fn open_paths(&self) -> impl Iterator<Item = Path> {
        let counted = self.open_frames().iter().filter(|frame| !self.is_forgotten(frame));
        counted.map(|frame| Path::from_bits(frame.path.load(Relaxed)))
    }

    /// The calls that began here and were not promoted, and those of them that ended.
    pub(super) fn entered_and_exited(&self) -> (u64, u64) {
        let exited = self.written.load(Acquire) as u64;
        (exited + self.open_frames().len() as u64, exited)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.depth.load(Relaxed) == 0
    }

    fn open_frames(&self) -> &[Frame] {
        self.frames.get(self.floor.load(Relaxed)..self.depth.load(Acquire)).unwrap_or_default()
    }

    #[inline(always)]
    fn is_forgotten(&self, frame: &Frame) -> bool {
        frame.resets_at_entry.load(Relaxed) != self.resets.load(Relaxed)
    }
}

impl Step {
    /// `false` for a call that needs the ordinary path: one that is filtered out, or off the tree.
    #[cold]
    #[inline(never)]
    fn learn(&self, own: &Recorder, site: &'static Site, label: LabelId, from: u16) -> bool {
        let (_busy, key) = (Busy::new(), RowKey { site, label, device: None });
        if from == Path::OFF_TREE || !site.is_admitted() {
            return false;
        }
        let path = own.lock().descend(from, key);
        if path.node != Path::OFF_TREE {
            let (id, step_from) = key.step_from(from);
            self.site.store(id, Relaxed);
            self.from.store(step_from, Relaxed);
            self.path.store(path.to_bits(), Relaxed);
        }
        path.node != Path::OFF_TREE
    }
}

/// A call inside one that is unmeasured or was closed elsewhere needs the ordinary path, as one off
/// the tree does.
#[inline(never)]
fn node_to_descend_from(enclosing: Open) -> u16 {
    let calls = enclosing.recorder.lock();
    let measured = calls.slots.open(enclosing.key).filter(|slot| slot.skips_inner.is_none());
    measured.map_or(Path::OFF_TREE, |slot| slot.path.node)
}

#[inline(never)]
fn add_inner_time(enclosing: Open, ns: u64) {
    enclosing.recorder.lock().add_inner_host_time(Some(enclosing.key), ns);
}
