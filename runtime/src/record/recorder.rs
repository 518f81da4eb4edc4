//! A call's entry and exit, and the list of recorders that threads take turns to own.

use std::sync::{
    Mutex, MutexGuard, OnceLock,
    atomic::{AtomicBool, Ordering::*},
};

use super::{
    calls::Calls,
    clock,
    events::{self, MAX_PAIRS, Pair, PoolId},
    incidents::{driver_failed, noted},
    paths::RowKey,
    slot::{LaneId, Place, Slot, SlotKey, Target, ThreadId, Timing, Work},
    tally::Fact,
    watermark::{Ticket, Usage},
};
use crate::{
    config::{MemoryMode, config},
    driver::{DriverError, Event, StreamRef},
    registry::{LabelId, Site},
    report::Untimed,
    sync::{lock, try_lock},
};

/// Leaked guards must not grow a recorder for ever.
const MAX_OPEN: usize = 65_536;

static FIRST: OnceLock<&'static Recorder> = OnceLock::new();

/// It outlives its thread, and a later thread takes it over with its events and unread calls. So an
/// ending thread has nothing to wait for, and there are no more recorders than threads at once.
///
/// A future keeps to the recorder where it began, on whichever thread it is polled.
#[repr(align(128))]
pub(crate) struct Recorder {
    pub(super) calls: Mutex<Calls>,
    is_owned: AtomicBool,
    next: OnceLock<&'static Recorder>,
}

/// All that is decided about a call before anything is measured.
pub(crate) struct Opening {
    pub site: &'static Site,
    pub label: LabelId,
    pub counted: bool,
    /// An open slot.
    pub parent: Option<SlotKey>,
    pub place: Place,
    pub skipped: Option<Untimed>,
    pub lends: bool,
    pub memory: bool,
    pub work: Work,
    pub thread: ThreadId,
}

pub(super) fn all() -> impl Iterator<Item = &'static Recorder> {
    std::iter::successors(FIRST.get().copied(), |recorder| recorder.next.get().copied())
}

impl Recorder {
    pub fn acquire() -> &'static Self {
        let take =
            |idle: &&Self| !idle.is_owned.load(Relaxed) && !idle.is_owned.swap(true, Acquire);
        all().find(take).unwrap_or_else(|| {
            let mut calls = Calls::default();
            calls.keeps_timeline = config().wants_timeline();
            // Its first reading calibrates it, which must not fall inside a call.
            clock::now();
            let new: &Self = Box::leak(Box::new(Self {
                calls: Mutex::new(calls),
                is_owned: AtomicBool::new(true),
                next: OnceLock::new(),
            }));
            let mut link = &FIRST;
            while link.set(new).is_err() {
                link = &link.wait().next;
            }
            new
        })
    }

    pub fn release(&self) {
        self.is_owned.store(false, Release);
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_owned.load(Relaxed)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Calls> {
        lock(&self.calls)
    }

    /// # Safety
    /// `calls` is this recorder's lock, and the stream of `opening`'s target is alive.
    #[inline]
    pub unsafe fn open(
        &self,
        mut calls: MutexGuard<'_, Calls>,
        opening: Opening,
    ) -> Option<SlotKey> {
        let Opening { site, label, counted, parent, place, skipped, thread, .. } = opening;
        let path = if counted {
            calls.entered += 1;
            let device = place.pool.map(|pool| calls.pools.context(pool).device());
            calls.descend(parent, RowKey { site, label, device })
        } else {
            calls.path_of(parent)
        };
        if calls.open_count == MAX_OPEN {
            if counted {
                let untimed = Some(Untimed::Overflow);
                calls.tallies.push(path, Fact::Exit { choice: place.choice, host: None, untimed });
            }
            return None;
        }

        let (is_measured, pool) = (counted && skipped.is_none(), place.pool);
        calls.open_count += 1;
        let key = calls.slots.insert(Slot {
            parent,
            untimed: skipped.or(place.target.as_ref().err().copied()),
            place,
            skipped,
            lending_to: opening.lends.then_some(thread),
            counted,
            is_open: true,
            path,
            thread,
            started_ns: 0,
            inner_host_ns: 0,
            ticket: None,
            timing: None,
        });
        if is_measured {
            match pool {
                // SAFETY: the caller's promise.
                Some(pool) => unsafe { self.start(calls, key, pool, opening.memory, opening.work) },
                None => calls.slots[key].started_ns = clock::now(),
            }
        }
        Some(key)
    }

    /// # Safety
    /// The stream of the slot's target is alive.
    #[inline(never)]
    unsafe fn start(
        &self,
        mut calls: MutexGuard<'_, Calls>,
        key: SlotKey,
        pool: PoolId,
        memory: bool,
        work: Work,
    ) {
        let slot = &calls.slots[key];
        let (parent, thread) = (slot.parent, slot.thread);
        let stream =
            slot.place.target.as_ref().map(|target| target.stream.handles).map_err(|&why| why);
        let pair = stream.and_then(|stream| Ok((stream, take_pair(&mut calls, pool)?)));
        let keeps_timeline = calls.keeps_timeline;
        let shared = &calls.pools.get(pool).shared;
        let (watermark, anchored) = (shared.watermark, keeps_timeline.then(|| shared.clone()));
        let outer_tickets = (memory && config().memory != MemoryMode::Off).then(|| {
            let mut tickets = calls.chain(parent).filter_map(|(_, outer)| outer.ticket.as_ref());
            tickets.find(|ticket| ticket.is_from(watermark)).map_or(0, Ticket::depth)
        });
        calls.in_driver += 1;
        drop(calls);

        // The memory is read before the start event, to keep the reading out of the GPU time.
        let mut ticket = None;
        let mut read_memory = || ticket = outer_tickets.and_then(|outer| watermark.enter(outer));
        let anchor = anchored.and_then(|shared| noted(shared.anchors.recent(&shared.context)));
        let untimed = match &pair {
            Ok((stream, Pair { start, .. })) => {
                // SAFETY: the caller's promise; the pair is from the stream's context.
                let stream = unsafe { StreamRef::new(stream.stream, start.context()) };
                why_unrecorded(stream.record_after(start, read_memory))
            }
            Err(reason) => {
                read_memory();
                Some(*reason)
            }
        };

        let mut calls = self.lock();
        calls.in_driver -= 1;
        // A shutdown that lost patience has taken the pool away.
        if calls.slots[key].place.pool.is_none() {
            return;
        }
        let timing = match pair {
            Ok((stream, pair)) if untimed.is_none() => {
                let lane = LaneId::new(stream.id(), thread);
                Some(Timing { lane, pair: Some(pair), work, inner_ns: 0, outer: None, anchor })
            }
            Ok((_, unused)) => {
                calls.pools.get(pool).give_back(unused);
                None
            }
            Err(_) => None,
        };
        let slot = &mut calls.slots[key];
        (slot.untimed, slot.ticket, slot.timing) = (untimed, ticket, timing);
        slot.started_ns = clock::now();
    }

    /// Ends an open call. With `spoiled` it gets no GPU time, and its stream is not touched.
    ///
    /// # Safety
    /// `calls` is this recorder's lock. Unless `spoiled`, the stream of the slot's target is alive.
    #[inline]
    pub unsafe fn close(
        &self,
        mut calls: MutexGuard<'_, Calls>,
        key: SlotKey,
        spoiled: Option<Untimed>,
    ) {
        let slot = &mut calls.slots[key];
        let ended_ns = if slot.skipped.is_none() { clock::now() } else { 0 };
        slot.untimed = match spoiled {
            Some(Untimed::Discarded | Untimed::Cancelled) => slot.skipped.or(spoiled),
            _ => slot.untimed.or(spoiled),
        };
        if slot.place.pool.is_some() {
            // SAFETY: the caller's promise.
            unsafe { self.stop(calls, key, ended_ns) };
        } else {
            calls.finish(key, ended_ns, None);
        }
    }

    /// # Safety
    /// Unless the slot is untimed, the stream of its target is alive.
    #[inline(never)]
    unsafe fn stop(&self, mut calls: MutexGuard<'_, Calls>, key: SlotKey, ended_ns: u64) {
        let slot = &mut calls.slots[key];
        let target = std::mem::replace(&mut slot.place.target, Err(Untimed::NoStream)).ok();
        let (ticket, mut untimed) = (slot.ticket.take(), slot.untimed);
        let pair = slot.timing.as_mut().and_then(|timing| timing.pair.take());
        let last_share = target.as_ref().is_some_and(|target| target.stream.is_last_share());
        if pair.is_none() && ticket.is_none() && !last_share {
            return calls.finish(key, ended_ns, None);
        }
        calls.in_driver += 1;
        drop(calls);

        if let (None, Some(target), Some(pair)) = (untimed, &target, &pair) {
            // SAFETY: the caller's promise.
            untimed = unsafe { record_end(target, &pair.end) };
        }
        let usage: Option<Usage> = ticket.and_then(Ticket::exit);
        if let Some(target) = target {
            target.stream.release();
        }

        let mut calls = self.lock();
        calls.in_driver -= 1;
        let slot = &mut calls.slots[key];
        slot.untimed = slot.untimed.or(untimed);
        if let Some(timing) = &mut slot.timing {
            timing.pair = pair;
        }
        // What is allocated under capture comes from the graph, not from the pool.
        calls.finish(key, ended_ns, usage.filter(|_| untimed != Some(Untimed::Captured)));
    }
}

/// # Safety
/// The target's stream is alive, and `end` is from its context.
#[inline]
unsafe fn record_end(target: &Target, end: &Event) -> Option<Untimed> {
    // SAFETY: the caller's promise.
    let stream = unsafe { StreamRef::new(target.stream.handles.stream, end.context()) };
    why_unrecorded(stream.record(end))
}

#[inline]
fn why_unrecorded(recorded: Result<bool, DriverError>) -> Option<Untimed> {
    match noted(recorded) {
        Some(true) => None,
        Some(false) => Some(Untimed::Captured),
        None => Some(Untimed::Error),
    }
}

#[inline]
fn take_pair(calls: &mut Calls, pool: PoolId) -> Result<Pair, Untimed> {
    match calls.pools.get(pool).take() {
        Some(pair) => Ok(pair),
        None => find_pair(calls, pool),
    }
}

/// Before the number of events grows much, frees those that quiet or ended threads are sitting on.
#[cold]
fn find_pair(calls: &mut Calls, pool: PoolId) -> Result<Pair, Untimed> {
    let live = events::live_pairs();
    calls.pairs_wanted += 1;
    let is_due = match live {
        MAX_PAIRS => calls.pairs_wanted.is_multiple_of(64),
        _ => live % 512 == 511,
    };
    if is_due {
        calls.harvest();
        for mut other in all().filter_map(|other| try_lock(&other.calls)) {
            other.harvest();
            other.pools.share_all();
        }
    }
    let pool = calls.pools.get(pool);
    match pool.take().map_or_else(|| pool.create(), |pair| Ok(Some(pair))) {
        Ok(pair) => pair.ok_or(Untimed::Overflow),
        Err(error) => {
            driver_failed(error);
            Err(Untimed::Error)
        }
    }
}
