//! One recorder's calls: how each is counted at its entry, and booked at its exit.

use rustc_hash::FxHashMap;

use super::{
    events::Pools,
    harvest::Lanes,
    ledger,
    paths::{MAX_NODES, Path, RowKey, Step},
    slot::{SlotKey, Slots, ThreadId},
    tally::{Fact, Spent, Tallies},
    timeline,
    watermark::Usage,
};
use crate::{
    registry::{LabelId, Site},
    report::Untimed,
};

#[derive(Default)]
pub(crate) struct Calls {
    pub pools: Pools,
    pub slots: Slots,
    pub(super) lanes: Lanes,
    pub(super) tallies: Tallies,
    /// The ledger's answers, kept so that a call need not take the ledger's lock.
    steps: FxHashMap<Step, Path>,
    pub(super) open_count: usize,
    /// The threads that have let go of the lock in order to call the driver.
    pub(super) in_driver: usize,
    /// Counted calls that began, and that ended, since the process did.
    pub(super) entered: u64,
    pub(super) exited: u64,
    pub(super) pairs_wanted: u64,
    pub(super) keeps_timeline: bool,
}

impl Calls {
    /// Makes a slot for a call under the open call `parent`. As it stands, the call only passes on
    /// its parent's path, and its parent's reason to go unmeasured.
    #[inline(always)]
    pub fn begin(&mut self, parent: Option<SlotKey>, thread: ThreadId) -> SlotKey {
        let (path, skipped) = self.passed_on_by(parent);
        let key = self.slots.claim(parent, thread);
        let slot = &mut self.slots[key];
        (slot.path, slot.skipped, slot.skips_inner) = (path, skipped, skipped);
        self.open_count += 1;
        key
    }

    #[inline(always)]
    fn passed_on_by(&self, parent: Option<SlotKey>) -> (Path, Option<Untimed>) {
        let outer = parent.map(|parent| &self.slots[parent]);
        outer.map_or((Path::ROOT, None), |outer| (outer.path, outer.skips_inner))
    }

    /// Moves the innermost call out of its parent, which is closing, to the open call `parent`.
    ///
    /// In `guard = span!(…)` the new span opens before the old one closes. It was never meant to be
    /// inside it, and without this a loop of them would be one endless recursion.
    #[cold]
    pub fn hand_over(&mut self, key: SlotKey, parent: Option<SlotKey>) {
        let (path, skipped) =
            self.passed_on_by(parent.filter(|&key| self.slots.open(key).is_some()));
        let slot = &mut self.slots[key];
        slot.skips_inner = skipped.or(slot.own_skip);
        // Once calls have run inside it, they are in the tree under the path that it had.
        if let Some((site, label)) = slot.row.filter(|_| slot.counted && slot.inner_host_ns == 0) {
            slot.path = path;
            self.slots[key].path = self.path_below(key, site, label);
        }
    }

    /// Whether no call around a call that has just begun counts.
    #[inline]
    pub fn is_outermost(&self, key: SlotKey) -> bool {
        self.slots[key].path.node == Path::ROOT.node
    }

    /// Gives a call that has begun, and has its place, a row and a path of its own.
    #[inline(always)]
    pub fn count(&mut self, key: SlotKey, site: &'static Site, label: LabelId) {
        let path = self.path_below(key, site, label);
        self.entered += 1;
        let slot = &mut self.slots[key];
        (slot.counted, slot.path, slot.row) = (true, path, Some((site, label)));
    }

    /// For a call that still has its parent's path.
    #[inline(always)]
    fn path_below(&mut self, key: SlotKey, site: &'static Site, label: LabelId) -> Path {
        let slot = &self.slots[key];
        let (parent, device) = (slot.parent, slot.place.pool.map(|pool| self.pools.device(pool)));
        let mut path = self.descend(slot.path.node, RowKey { site, label, device });
        if path.node == Path::OFF_TREE {
            path.repeats_row =
                self.slots.chain(parent).any(|(_, outer)| outer.path.row == path.row);
        }
        path
    }

    #[inline(always)]
    pub(super) fn descend(&mut self, from: u16, key: RowKey) -> Path {
        match self.steps.get(&key.step_from(from)) {
            Some(&path) => path,
            None => self.learn_step(from, key),
        }
    }

    #[cold]
    fn learn_step(&mut self, from: u16, key: RowKey) -> Path {
        // Steps that leave the tree are not bounded by its size.
        if self.steps.len() == 4 * MAX_NODES {
            self.steps.clear();
        }
        let path = ledger::open().descend(from, key);
        self.steps.insert(key.step_from(from), path);
        path
    }

    /// Books what is known at a call's exit, and queues it if its events are in a stream.
    #[inline(always)]
    pub(super) fn finish(&mut self, key: SlotKey, ended_ns: u64, usage: Option<&Usage>) {
        let slot = &self.slots[key];
        self.open_count -= 1;

        let is_measured = slot.counted
            && slot.skipped.is_none()
            && !matches!(slot.untimed, Some(Untimed::Discarded | Untimed::Cancelled));
        let host = is_measured
            .then(|| Spent::new(ended_ns.saturating_sub(slot.started_ns), slot.inner_host_ns));
        if slot.counted {
            self.exited += 1;
            let (choice, untimed) = (slot.place.choice, slot.untimed);
            self.tallies.push(slot.path, Fact::Exit { choice, host, untimed });
        }
        let usage = usage.filter(|_| is_measured);
        if let Some(&usage) = usage {
            self.tallies.push(slot.path, Fact::Used(usage));
        }
        if self.keeps_timeline
            && let Some(host) = host
        {
            timeline::add_call(slot, host.total_ns, usage);
        }

        // A call without a time of its own hands on the time of the calls inside it.
        let covered_ns = host.map_or(slot.inner_host_ns, |host| host.total_ns);
        let is_in_stream = slot.is_in_stream;
        self.add_inner_host_time(slot.parent, covered_ns);
        if is_in_stream {
            self.enqueue(key);
        } else {
            self.slots.release(key);
        }
    }

    #[inline]
    pub(super) fn add_inner_host_time(&mut self, key: Option<SlotKey>, ns: u64) {
        if let Some(slot) = key.and_then(|key| self.slots.open_mut(key)) {
            slot.inner_host_ns = slot.inner_host_ns.saturating_add(ns);
        }
    }
}
