//! One recorder's calls: those that are open, and how each is closed.

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{
    events::Pools,
    harvest::Lanes,
    ledger,
    paths::{MAX_NODES, Path, RowKey, Step},
    slot::{Slot, SlotKey},
    tally::{Fact, Spent, Tallies},
    timeline,
    watermark::Usage,
};
use crate::report::Untimed;

#[derive(Default)]
pub(crate) struct Calls {
    pub pools: Pools,
    pub(super) slots: SlotMap<SlotKey, Slot>,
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
    #[inline]
    pub fn open_slot(&self, key: SlotKey) -> Option<&Slot> {
        self.slots.get(key).filter(|slot| slot.is_open)
    }

    #[inline]
    pub fn open_slot_mut(&mut self, key: SlotKey) -> Option<&mut Slot> {
        self.slots.get_mut(key).filter(|slot| slot.is_open)
    }

    /// The open calls from `innermost` outwards.
    #[inline]
    pub fn chain(&self, innermost: Option<SlotKey>) -> impl Iterator<Item = (SlotKey, &Slot)> {
        let mut next = innermost;
        std::iter::from_fn(move || {
            let key = next?;
            let slot = self.open_slot(key)?;
            next = slot.parent;
            Some((key, slot))
        })
    }

    /// Whether a call under `parent` would be the outermost that counts.
    #[inline]
    pub fn is_outermost(&self, parent: Option<SlotKey>) -> bool {
        self.path_of(parent).node == Path::ROOT.node
    }

    #[inline]
    pub(super) fn path_of(&self, key: Option<SlotKey>) -> Path {
        key.map_or(Path::ROOT, |key| self.slots[key].path)
    }

    #[inline]
    pub(super) fn descend(&mut self, parent: Option<SlotKey>, key: RowKey) -> Path {
        let from = self.path_of(parent).node;
        let mut path = match self.steps.get(&key.step_from(from)) {
            Some(&path) => path,
            None => self.learn_step(from, key),
        };
        if path.node == Path::OFF_TREE {
            path.repeats_row = self.chain(parent).any(|(_, slot)| slot.path.row == path.row);
        }
        path
    }

    #[cold]
    fn learn_step(&mut self, from: u32, key: RowKey) -> Path {
        // Steps that leave the tree are not bounded by its size.
        if self.steps.len() == 4 * MAX_NODES {
            self.steps.clear();
        }
        let path = ledger::open().descend(from, key);
        self.steps.insert(key.step_from(from), path);
        path
    }

    /// Books what is known at a call's exit, and queues it if its events are in a stream.
    #[inline]
    pub(super) fn finish(&mut self, key: SlotKey, ended_ns: u64, usage: Option<Usage>) {
        let slot = &mut self.slots[key];
        slot.is_open = false;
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
        if let Some(usage) = usage {
            self.tallies.push(slot.path, Fact::Used(usage));
        }
        if self.keeps_timeline
            && let Some(host) = host
        {
            timeline::add_call(slot, host.total_ns, usage);
        }

        // A call without a time of its own hands on the time of the calls inside it.
        let covered_ns = host.map_or(slot.inner_host_ns, |host| host.total_ns);
        let (parent, is_in_stream) = (slot.parent, slot.timing.is_some());
        if let Some(parent) = parent.and_then(|parent| self.open_slot_mut(parent)) {
            parent.inner_host_ns = parent.inner_host_ns.saturating_add(covered_ns);
        }
        if is_in_stream {
            self.enqueue(key);
        } else {
            self.slots.remove(key);
        }
    }
}
