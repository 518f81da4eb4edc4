//! Matches each launch with its records, which can come long after it and in any order.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque, hash_map::Entry},
};

use rustc_hash::FxHashMap;

use crate::stats::{Launch, LaunchKind, Owner, TracedStream, Work, grown_to, ledger::Ledgers};

/// A buffer that CUPTI is filling, or has not yet given back.
///
/// CUPTI makes room for a call's records during that call. So once the buffers are back that were
/// lent before the call returned, every record has come that ever will.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    /// The thread that fills it, or `None` if all do.
    pub thread: Option<u32>,
    pub lent_ns: u64,
    /// When that thread was given its next one, or `u64::MAX`.
    pub filled_ns: u64,
}

/// How much the figures are wanted now.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Urgency {
    /// Everything waits for the oldest launch of all that lacks its record.
    #[default]
    Routine,
    /// A thread's launches wait only for its own, and a call for the threads that use its stream.
    Awaited,
    /// Rows get all that has come.
    Report,
    /// Nothing is waited for any longer.
    LastReport,
}

/// A launch that is waiting for its records.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    pub launch: Launch,
    /// On the host's clock, and what to add to that for CUPTI's.
    pub began_ns: u64,
    pub offset_ns: u64,
    pub thread: u32,
    pub journal: usize,
    /// The stream of the thread's latest span, where its work probably went.
    pub likely_stream: TracedStream,
    /// The number of the trace that it is in, or 0 if it only has records that outlast one.
    pub trace: u32,
}

impl Pending {
    /// Whether it counts in a measurement, or with 0 since the last reset.
    #[inline]
    pub fn counts_in(&self, measurement: u32, ledgers: &Ledgers) -> bool {
        match measurement {
            0 => self.launch.is_counted && self.began_ns >= ledgers.since_reset.since_ns,
            _ => ledgers.is_inside(self.launch.owner.measurement, measurement),
        }
    }

    pub fn may_get_record_from(&self, buffer: &Buffer) -> bool {
        buffer.thread.is_none_or(|thread| thread == self.thread)
            && buffer.lent_ns <= self.launch.returned_ns
    }
}

/// What a thread did, in order. An amount of work counts once the launches before it do.
enum Item {
    Launch(Pending),
    Workload(Owner, [f64; 2]),
}

/// What has all its records, or will wait for them no longer.
pub(super) enum Done<'a> {
    Launch(&'a Pending, &'a mut [Work]),
    Workload(Owner, [f64; 2]),
    /// Its records count if they come, each on its own.
    Overdue(&'a Pending),
    /// A record whose launch was overdue, came before we listened, or has been forgotten.
    Stray(Option<&'a Pending>, Work),
}

#[derive(Default)]
pub(super) struct Launches {
    by_journal: Vec<VecDeque<Item>>,
    pub count: usize,
    /// The first record of each launch that has one, with when it came, and then the others.
    arrived: FxHashMap<u32, (Work, u64)>,
    further: FxHashMap<u32, Vec<Work>>,
    oldest_arrival_ns: Option<u64>,
    /// The launches that began before this are waited for no longer.
    pub overdue_before_ns: u64,
    pub overdue: FxHashMap<u32, Pending>,
    pub has_forgotten: bool,
}

impl Launches {
    /// The launches that may wait beyond what CUPTI's buffers can hold, and the same for overdue ones.
    pub const MAX_WAITING: usize = 250_000;

    pub fn push(&mut self, launch: Pending) {
        grown_to(&mut self.by_journal, launch.journal).push_back(Item::Launch(launch));
        self.count += 1;
    }

    pub fn push_workload(&mut self, journal: usize, owner: Owner, amounts: [f64; 2]) {
        grown_to(&mut self.by_journal, journal).push_back(Item::Workload(owner, amounts));
        self.count += 1;
    }

    pub fn receive(&mut self, work: Work, now_ns: u64, done: &mut impl FnMut(Done<'_>)) {
        if let Some(launch) = self.overdue.get(&work.launch).copied() {
            if launch.launch.kind != LaunchKind::Graph {
                self.overdue.remove(&work.launch);
            }
            return done(Done::Stray(Some(&launch), work));
        }
        self.oldest_arrival_ns.get_or_insert(now_ns);
        match self.arrived.entry(work.launch) {
            Entry::Vacant(first) => _ = first.insert((work, now_ns)),
            Entry::Occupied(_) => self.further.entry(work.launch).or_default().push(work),
        }
    }

    /// Takes the launches that are complete at `now_ns`. They go in the order in which they began, so
    /// that a kernel follows the one that it may have waited for, as far as the `urgency` allows.
    pub fn take_complete(
        &mut self,
        buffers: &[Buffer],
        now_ns: u64,
        urgency: Urgency,
        done: &mut impl FnMut(Done<'_>),
    ) {
        let mut by_journal = std::mem::take(&mut self.by_journal);
        let head = |journal: usize, items: &VecDeque<Item>| match items.front()? {
            Item::Launch(pending) => Some(Reverse((pending.began_ns, journal))),
            Item::Workload(..) => Some(Reverse((0, journal))),
        };
        let mut heads =
            BinaryHeap::from_iter(by_journal.iter().enumerate().filter_map(|it| head(it.0, it.1)));
        while let Some(Reverse((_, journal))) = heads.pop() {
            let items = &mut by_journal[journal];
            if self.take(&items[0], buffers, now_ns, done) {
                items.pop_front();
                heads.extend(head(journal, items));
            } else if urgency == Urgency::Routine {
                break;
            }
        }
        for items in by_journal.iter_mut().filter(|_| urgency >= Urgency::Report) {
            items.retain(|item| {
                matches!(item, Item::Workload(..)) || !self.take(item, buffers, now_ns, done)
            });
        }
        self.count = by_journal.iter().map(VecDeque::len).sum();
        self.by_journal = by_journal;
    }

    #[inline]
    fn take(
        &mut self,
        item: &Item,
        buffers: &[Buffer],
        now_ns: u64,
        done: &mut impl FnMut(Done<'_>),
    ) -> bool {
        let pending = match item {
            Item::Launch(pending) => pending,
            &Item::Workload(owner, amounts) => {
                done(Done::Workload(owner, amounts));
                return true;
            }
        };
        let Launch { id, kind, returned_ns, .. } = pending.launch;
        let is_answered = self.arrived.contains_key(&id);
        // No record says that it is a graph's last. But a buffer that was full before has none of them.
        let may_hold = |buffer: &Buffer| {
            pending.may_get_record_from(buffer)
                && !(is_answered && buffer.filled_ns < pending.began_ns)
        };
        let is_complete = is_answered && kind != LaunchKind::Graph
            || returned_ns <= now_ns && !buffers.iter().any(may_hold);
        if !is_complete && pending.began_ns >= self.overdue_before_ns {
            return false;
        }
        if !is_complete {
            if self.overdue.len() == Self::MAX_WAITING {
                self.overdue.clear();
                self.has_forgotten = true;
            }
            self.overdue.insert(id, *pending);
        }
        match (self.arrived.remove(&id), self.further.remove(&id)) {
            (Some((first, _)), Some(mut all)) => {
                all.push(first);
                done(Done::Launch(pending, &mut all));
            }
            (Some((only, _)), None) => done(Done::Launch(pending, &mut [only])),
            (None, _) if is_complete => done(Done::Launch(pending, &mut [])),
            (None, _) => done(Done::Overdue(pending)),
        }
        true
    }

    /// Takes the records that came before `known_ns` and that no launch from before then has claimed.
    pub fn take_strays(&mut self, known_ns: u64, done: &mut impl FnMut(Done<'_>)) {
        if self.oldest_arrival_ns.is_some_and(|ns| ns <= known_ns) {
            for (id, (first, _)) in self.arrived.extract_if(|_, &mut (_, ns)| ns <= known_ns) {
                let further = self.further.remove(&id).unwrap_or_default();
                further.into_iter().chain([first]).for_each(|work| done(Done::Stray(None, work)));
            }
            self.oldest_arrival_ns = self.arrived.values().map(|&(_, ns)| ns).min();
        }
    }

    /// The launches of each journal that are waiting, the oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = impl DoubleEndedIterator<Item = &Pending>> {
        self.by_journal.iter().map(|items| {
            items
                .iter()
                .filter_map(|item| if let Item::Launch(it) = item { Some(it) } else { None })
        })
    }
}
