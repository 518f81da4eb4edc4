//! Counts of the calls that take the shortcut, which one thread writes and any report reads.

use std::sync::atomic::{AtomicU64, Ordering::*};

use rustc_hash::FxHashMap;

use crate::{
    report::{StreamChoice, Untimed},
    stats::{CallPath, Sample, Samples},
};

/// The low bits of a count are the open calls, and the rest those that have ended.
const OPEN: u64 = 1;
const ENDED: u64 = 1 << 8;

/// The writing side of one path's count.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    shared: &'static Shared,
    /// The weakest choice of stream that it may count.
    pub choice: Option<StreamChoice>,
}

#[derive(Default)]
struct Shared {
    count: AtomicU64,
    /// The latest call's [`offered_ns`](super::open::OpenCall::offered_ns).
    offered_ns: AtomicU64,
}

impl Tally {
    #[inline]
    pub fn enter(self, offered_ns: u64) {
        self.shared.offered_ns.store(offered_ns, Relaxed);
        self.shared.count.store(self.shared.count.load(Relaxed) + OPEN, Release);
    }

    #[inline]
    pub fn exit(self) {
        self.shared.count.store(self.shared.count.load(Relaxed) - OPEN + ENDED, Relaxed);
    }
}

/// The reading side of a recorder's counts.
#[derive(Default)]
pub(super) struct Tallies {
    /// By node, and by whether the call repeats that.
    all: FxHashMap<(u16, bool), Read>,
    /// The number of the thread that writes them.
    pub thread: u64,
}

struct Read {
    tally: Tally,
    path: CallPath,
    /// The count that the store has been told of.
    seen: u64,
}

impl Tallies {
    /// Gives a tally for a path in the tree. The one that it replaces must have no open call.
    pub fn renew(
        &mut self,
        path: CallPath,
        choice: Option<StreamChoice>,
        to: &mut Samples,
    ) -> Tally {
        let new =
            || Read { tally: Tally { shared: Box::leak(Box::default()), choice }, path, seen: 0 };
        let read = self.all.entry((path.node, path.repeats_node)).or_insert_with(new);
        read.hand_over(to);
        (read.path, read.tally.choice) = (path, choice);
        read.tally
    }

    pub fn hand_over(&mut self, samples: &mut Samples) {
        for read in self.all.values_mut() {
            read.hand_over(samples);
        }
    }

    /// The start, thread and path of each call that was open at the last hand-over, and still is.
    pub fn still_open(&self) -> impl Iterator<Item = (u64, u64, CallPath)> {
        let open = self.all.values().filter(|it| it.seen % ENDED == OPEN && !it.path.repeats_node);
        open.filter(|it| it.tally.shared.count.load(Acquire) == it.seen)
            .map(|it| (it.tally.shared.offered_ns.load(Relaxed), self.thread, it.path))
    }

    /// Takes one open call off its tally, which the store goes on counting as open.
    pub fn let_go(&mut self, path: &CallPath, samples: &mut Samples) {
        if let Some(read) = self.all.get_mut(&(path.node, path.repeats_node)) {
            read.hand_over(samples);
            read.seen -= OPEN;
            read.tally.shared.count.store(read.seen, Relaxed);
        }
    }
}

impl Read {
    fn hand_over(&mut self, samples: &mut Samples) {
        let (now, choice) = (self.tally.shared.count.load(Acquire), self.tally.choice);
        let before = std::mem::replace(&mut self.seen, now);
        let opened = (before % ENDED..now % ENDED).map(|_| Sample::SeenOpen(choice));
        let closed = (now % ENDED..before % ENDED).map(|_| Sample::NoLongerOpen);
        let calls = now / ENDED - before / ENDED;
        let ended =
            (calls > 0).then_some(Sample::Skipped { choice, why: Untimed::SampledOut, calls });
        samples.extend(opened.chain(closed).chain(ended).map(|sample| (self.path, sample)));
    }
}
