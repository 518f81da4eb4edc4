//! What is measured at a call's entry and exit: the host's clock, the events and the memory.

use std::sync::MutexGuard;

use super::{
    calls::Calls,
    clock,
    events::{self, BoxedPair, MAX_PAIRS, PoolId},
    incidents::{driver_failed, noted},
    recorder::{self, Recorder},
    slot::{SlotKey, Work},
    watermark::Ticket,
};
use crate::{
    config::{MemoryMode, config},
    driver::{DriverError, StreamRef},
    report::Untimed,
    stream::{is_last_share, release_share},
    sync::try_lock,
};

/// Leaked guards must not grow a recorder for ever.
const MAX_OPEN: usize = 32_768;

impl Recorder {
    /// Starts to measure a call that has its place. `false` if it had to be closed at once.
    ///
    /// # Safety
    /// `calls` is this recorder's lock, and the stream of the call's place is alive.
    #[inline(always)]
    pub unsafe fn start(
        &self,
        mut calls: MutexGuard<'_, Calls>,
        key: SlotKey,
        memory: bool,
        work: Work,
    ) -> bool {
        let is_full = calls.open_count > MAX_OPEN;
        let slot = &mut calls.slots[key];
        if is_full {
            slot.skipped = Some(Untimed::Overflow);
        }
        slot.untimed = slot.skipped.or(slot.place.missing);
        match slot.place.pool {
            // SAFETY: an untimed call does not touch its stream.
            _ if is_full => unsafe { self.stop(calls, key, None) },
            _ if !slot.counted || slot.skipped.is_some() => {}
            None => slot.started_ns = clock::now(),
            Some(pool) => {
                slot.work = work;
                // SAFETY: the caller's promise.
                unsafe { self.start_on_device(calls, key, pool, memory) };
            }
        }
        !is_full
    }

    /// # Safety
    /// Unless the call is untimed, the stream of its place is alive.
    #[inline(always)]
    unsafe fn start_on_device(
        &self,
        mut calls: MutexGuard<'_, Calls>,
        key: SlotKey,
        pool: PoolId,
        memory: bool,
    ) {
        let slot = &calls.slots[key];
        let (parent, stream) = (slot.parent, slot.place.stream);
        let pair = slot.untimed.map_or_else(|| take_pair(&mut calls, pool), Err);
        let keeps_timeline = calls.keeps_timeline;
        let shared = &calls.pools.get(pool).shared;
        let (watermark, anchored) = (shared.watermark, keeps_timeline.then(|| shared.clone()));
        let outer_tickets = (memory && config().memory != MemoryMode::Off).then(|| {
            let mut tickets =
                calls.slots.chain(parent).filter_map(|(_, outer)| outer.ticket.as_ref());
            tickets.find(|ticket| ticket.is_from(watermark)).map_or(0, Ticket::depth)
        });
        calls.in_driver += 1;
        drop(calls);

        // The memory is read before the start event, to keep the reading out of the GPU time.
        let mut ticket = None;
        let mut read_memory = || {
            if let Some(outer) = outer_tickets {
                ticket = watermark.enter(outer);
            }
        };
        let anchor = anchored.and_then(|shared| noted(shared.anchors.recent(&shared.context)));
        let untimed = match &pair {
            Ok(pair) => {
                // SAFETY: the caller's promise; the pair is from the stream's context.
                let stream = unsafe { StreamRef::new(stream.stream, pair.start.context()) };
                why_unrecorded(stream.record_after(&pair.start, read_memory))
            }
            Err(reason) => {
                read_memory();
                Some(*reason)
            }
        };

        let calls = &mut *self.lock();
        calls.in_driver -= 1;
        let slot = &mut calls.slots[key];
        // A shutdown that lost patience has taken the pool away.
        if slot.place.pool.is_none() {
            return;
        }
        slot.untimed = untimed;
        if ticket.is_some() {
            slot.ticket = ticket;
        }
        match pair {
            Ok(pair) if untimed.is_none() => {
                (slot.is_in_stream, slot.inner_gpu_ns) = (true, 0);
                (slot.pair, slot.anchor) = (Some(pair), anchor);
            }
            Ok(unused) => calls.pools.get(pool).give_back(unused),
            Err(_) => {}
        }
        slot.started_ns = clock::now();
    }

    /// Ends an open call. With `spoiled` it gets no GPU time, and its stream is not touched.
    ///
    /// # Safety
    /// `calls` is this recorder's lock. Unless the call is untimed or `spoiled`, the stream of its
    /// place is alive.
    #[inline(always)]
    pub unsafe fn stop(
        &self,
        mut calls: MutexGuard<'_, Calls>,
        key: SlotKey,
        spoiled: Option<Untimed>,
    ) {
        let slot = &mut calls.slots[key];
        let ended_ns = if slot.skipped.is_none() { clock::now() } else { 0 };
        let mut untimed = match spoiled {
            Some(Untimed::Discarded | Untimed::Cancelled) => slot.skipped.or(spoiled),
            _ => slot.untimed.or(spoiled),
        };
        slot.untimed = untimed;
        let (owner, pair, stream) = (slot.owner.take(), slot.pair.take(), slot.place.stream);
        if pair.is_none() && slot.ticket.is_none() && !owner.as_ref().is_some_and(is_last_share) {
            return calls.finish(key, ended_ns, None);
        }
        let ticket = slot.ticket.take();
        // Without its owner the stream is no longer for the calls inside to inherit.
        slot.place.missing = Some(Untimed::NoStream);
        calls.in_driver += 1;
        drop(calls);

        if let (None, Some(pair)) = (untimed, &pair) {
            // SAFETY: the caller's promise; the pair is from the stream's context.
            let stream = unsafe { StreamRef::new(stream.stream, pair.end.context()) };
            untimed = why_unrecorded(stream.record(&pair.end));
        }
        let usage = ticket.as_ref().and_then(Ticket::exit);
        // SAFETY: it is the owner of a stream of that context.
        unsafe { release_share(owner, stream.context) };

        let mut calls = self.lock();
        calls.in_driver -= 1;
        let slot = &mut calls.slots[key];
        slot.untimed = slot.untimed.or(untimed);
        slot.pair = pair.filter(|_| slot.is_in_stream);
        // What is allocated under capture comes from the graph, not from the pool.
        calls.finish(key, ended_ns, usage.as_ref().filter(|_| untimed != Some(Untimed::Captured)));
    }
}

#[inline(always)]
fn why_unrecorded(recorded: Result<bool, DriverError>) -> Option<Untimed> {
    match noted(recorded) {
        Some(true) => None,
        Some(false) => Some(Untimed::Captured),
        None => Some(Untimed::Error),
    }
}

#[inline]
fn take_pair(calls: &mut Calls, pool: PoolId) -> Result<BoxedPair, Untimed> {
    match calls.pools.get(pool).take() {
        Some(pair) => Ok(pair),
        None => find_pair(calls, pool),
    }
}

/// Before the number of events grows much, frees those that quiet or ended threads are sitting on.
#[cold]
fn find_pair(calls: &mut Calls, pool: PoolId) -> Result<BoxedPair, Untimed> {
    let live = events::live_pairs();
    calls.pairs_wanted += 1;
    let is_due = match live {
        MAX_PAIRS => calls.pairs_wanted.is_multiple_of(64),
        _ => live % 512 == 511,
    };
    if is_due {
        calls.harvest();
        for mut other in recorder::all().filter_map(|other| try_lock(&other.calls)) {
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
