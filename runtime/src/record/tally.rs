//! Counts of the calls that take the shortcut, which one thread writes and any report reads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    count: &'static AtomicU64,
    /// The weakest choice of stream that it may count.
    pub choice: Option<StreamChoice>,
}

impl Tally {
    #[inline]
    pub fn enter(self) {
        self.count.store(self.count.load(Relaxed) + OPEN, Relaxed);
    }

    #[inline]
    pub fn exit(self) {
        self.count.store(self.count.load(Relaxed) - OPEN + ENDED, Relaxed);
    }
}

/// The reading side of a recorder's counts, by node and by whether the call repeats that.
#[derive(Default)]
pub(super) struct Tallies(FxHashMap<(u16, bool), Read>);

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
            || Read { tally: Tally { count: Box::leak(Box::default()), choice }, path, seen: 0 };
        let read = self.0.entry((path.node, path.repeats_node)).or_insert_with(new);
        read.hand_over(to);
        (read.path, read.tally.choice) = (path, choice);
        read.tally
    }

    pub fn hand_over(&mut self, samples: &mut Samples) {
        for read in self.0.values_mut() {
            read.hand_over(samples);
        }
    }

    /// Takes one open call off its tally, which the store goes on counting as open.
    pub fn let_go(&mut self, path: &CallPath, samples: &mut Samples) {
        if let Some(read) = self.0.get_mut(&(path.node, path.repeats_node)) {
            read.hand_over(samples);
            read.seen -= OPEN;
            read.tally.count.store(read.seen, Relaxed);
        }
    }
}

impl Read {
    fn hand_over(&mut self, samples: &mut Samples) {
        let (now, choice) = (self.tally.count.load(Relaxed), self.tally.choice);
        let before = std::mem::replace(&mut self.seen, now);
        let opened = (before % ENDED..now % ENDED).map(|_| Sample::SeenOpen(choice));
        let closed = (now % ENDED..before % ENDED).map(|_| Sample::NoLongerOpen);
        let calls = now / ENDED - before / ENDED;
        let ended =
            (calls > 0).then_some(Sample::Skipped { choice, why: Untimed::SampledOut, calls });
        samples.extend(opened.chain(closed).chain(ended).map(|sample| (self.path, sample)));
    }
}
