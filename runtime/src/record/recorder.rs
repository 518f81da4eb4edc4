//! A thread's recorder, and the hand-over of what it has measured to the store.

use std::{
    mem, ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::*},
    },
    time::Duration,
};

use super::{
    at_hand::TimersAtHand,
    frames::Local,
    open::{OpenCall, OpenCalls},
    pending::PendingCalls,
    tally::Tallies,
};
use crate::{
    report::Untimed,
    source::events::{self, EventTimer, MAX_TIMERS, TimerPool, Timers},
    stats::{CallKey, Sample, Samples, store},
    stream::Stream,
    sync::{Mutex, MutexGuard, lock, try_lock},
};

/// The timed calls between two readings of events.
const CALLS_IN_BATCH: usize = 32;
/// The samples that are worth a visit to the store when no events are due.
const SAMPLES_IN_BATCH: usize = 128;
/// With this many samples kept back, a thread waits its turn rather than keep more.
const MAX_SAMPLES: usize = 16_384;

static FIRST: OnceLock<&'static Recorder> = OnceLock::new();

/// It outlives its thread, and a later thread takes it over with its events and unread calls. So an
/// ending thread has nothing to wait for, and there are no more recorders than threads at once.
///
/// A future keeps to the recorder where it began, on whichever thread it is polled.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Recorder {
    /// Taken at every entry and exit, and by other threads only for a moment.
    pub calls: Mutex<Calls>,
    /// Held by whichever thread is handing over. Every sample passes through it, in order.
    pub pending: Mutex<PendingCalls>,
    /// The owning thread's. It is here so that a shutdown on any thread can take it away.
    pub default_stream: Mutex<Option<Stream>>,
    /// Tells the owning thread that another has changed its open calls.
    pub is_disturbed: AtomicBool,
    is_owned: AtomicBool,
    next: OnceLock<&'static Recorder>,
}

#[derive(Default)]
pub(super) struct Calls {
    pub open: OpenCalls,
    /// What the last thread that owned it has left for the next.
    pub local: Option<Box<Local>>,
    pub tallies: Tallies,
    /// The calls that began by the shortcut and have since been opened: their old and new keys.
    pub opened_late: Vec<(CallKey, CallKey)>,
    pub samples: Samples,
    /// The index in `samples` of the last `Skipped`, by node modulo 32. It may be stale.
    latest_skipped: [u8; 32],
    /// The timers of the calls that have ended since the last reading.
    pub ended: Timers,
    /// The timed calls that have ever ended.
    pub ended_count: u64,
    pub timers: TimersAtHand,
    /// The threads that are inside [`Recorder::unlocked`].
    pub in_driver: usize,
    pub shutdowns: u32,
}

impl Calls {
    /// Counts a call that was not measured, if possible in a sample that is queued already.
    #[inline(always)]
    pub fn count_skipped(&mut self, call: &OpenCall, reason: Untimed) {
        let latest = &mut self.latest_skipped[usize::from(call.path.node) % 32];
        if let Some((path, Sample::Skipped { choice, why, calls })) =
            self.samples.get_mut(usize::from(*latest))
            && (&*path, *choice, *why) == (&call.path, call.target.choice, reason)
        {
            *calls += 1;
        } else {
            *latest = self.samples.len() as u8;
            let choice = call.target.choice;
            self.samples.push((call.path, Sample::Skipped { choice, why: reason, calls: 1 }));
        }
    }
}

/// An open call, which any thread may close.
#[derive(Clone, Copy)]
pub(crate) struct CallHandle {
    pub(super) recorder: &'static Recorder,
    pub(super) key: CallKey,
}

impl CallHandle {
    /// Two words that no other open call has.
    pub fn id(self) -> (usize, u64) {
        (ptr::from_ref(self.recorder).addr(), self.key.0)
    }
}

impl PartialEq for CallHandle {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.recorder, other.recorder) && self.key == other.key
    }
}

pub(super) fn all() -> impl Iterator<Item = &'static Recorder> {
    std::iter::successors(FIRST.get().copied(), |recorder| recorder.next.get().copied())
}

impl Recorder {
    /// Takes over the recorder of a thread that has ended, or makes one.
    pub fn acquire() -> &'static Self {
        let take = |idle: &&Self| idle.is_idle() && !idle.is_owned.swap(true, Acquire);
        all().find(take).unwrap_or_else(|| {
            let new = Self { is_owned: AtomicBool::new(true), ..Self::default() };
            let (new, mut link): (&Self, _) = (Box::leak(Box::new(new)), &FIRST);
            while link.set(new).is_err() {
                link = &link.wait().next;
            }
            new
        })
    }

    pub fn release(&self) {
        self.is_owned.store(false, Release);
    }

    pub fn is_idle(&self) -> bool {
        !self.is_owned.load(Relaxed)
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, Calls> {
        lock(&self.calls)
    }

    /// Lets go of the lock while `work` calls the driver. `work` must own all that it uses: a
    /// shutdown waits for it, but not for ever. The flag tells whether there was one meanwhile.
    #[inline]
    pub fn unlocked<'r, T>(
        &'r self,
        mut calls: MutexGuard<'r, Calls>,
        work: impl FnOnce() -> T,
    ) -> (MutexGuard<'r, Calls>, T, bool) {
        let shutdowns = calls.shutdowns;
        calls.in_driver += 1;
        drop(calls);
        let outcome = work();
        let mut calls = self.lock();
        calls.in_driver -= 1;
        let was_shut_down = calls.shutdowns != shutdowns;
        (calls, outcome, was_shut_down)
    }

    /// Keeps a call's box for the next and unlocks, and hands over if a batch is complete.
    #[inline(always)]
    pub fn recycle_and_unlock(&self, mut calls: MutexGuard<'_, Calls>, mut call: Box<OpenCall>) {
        let _dropped_outside_the_lock = call.owner.take();
        calls.open.give_back(call);
        if calls.ended.len() >= CALLS_IN_BATCH || calls.samples.len() >= SAMPLES_IN_BATCH {
            self.hand_over_batch(calls);
        } else {
            drop(calls);
        }
    }

    #[inline(never)]
    fn hand_over_batch(&self, calls: MutexGuard<'_, Calls>) {
        let (mut pending, calls) = match try_lock(&self.pending) {
            Some(pending) => (pending, calls),
            None if calls.samples.len() < MAX_SAMPLES => return,
            None => {
                drop(calls);
                (lock(&self.pending), self.lock())
            }
        };
        let reads_events = calls.ended.len() >= CALLS_IN_BATCH;
        take_from(calls, &mut pending, reads_events);
        if reads_events {
            pending.read_some();
        }
        let samples = &mut pending.results.samples;
        if samples.len() < MAX_SAMPLES {
            store::add_within(samples, Duration::ZERO)
        } else {
            store::add(samples)
        }
    }
}

/// Moves a recorder's samples, and if asked its ended calls, to its pending side, and the timers
/// that the last reading freed the other way.
pub(super) fn take_from(
    mut calls: MutexGuard<'_, Calls>,
    pending: &mut PendingCalls,
    with_ended: bool,
) {
    if with_ended {
        pending.enqueue(&mut calls.ended);
    }
    let results = &mut pending.results;
    if results.samples.is_empty() {
        mem::swap(&mut results.samples, &mut calls.samples);
    } else {
        results.samples.append(&mut calls.samples);
    }
    calls.timers.refill(&mut results.freed_timers);
    drop(calls);
    results.freed_timers.drain(..).for_each(TimerPool::give_back);
}

/// Reads every call of a recorder that the GPU has finished. With `shares_timers`, its idle timers
/// go to the other threads.
pub(super) fn read_all(
    mut calls: MutexGuard<'_, Calls>,
    pending: &mut PendingCalls,
    shares_timers: bool,
) {
    let at_hand =
        if shares_timers { mem::take(&mut calls.timers) } else { TimersAtHand::default() };
    take_from(calls, pending, true);
    pending.read_all();
    at_hand
        .into_timers()
        .chain(pending.results.freed_timers.drain(..))
        .for_each(TimerPool::give_back);
}

/// Finds a timer for a recorder that has none at hand. Before their number grows much, it frees
/// those that quiet or ended threads are sitting on.
#[cold]
pub(super) fn find_timer(pool: &'static TimerPool) -> Result<Box<EventTimer>, Untimed> {
    static WANTED_AT_LIMIT: AtomicU64 = AtomicU64::new(0);
    if let Some(spare) = pool.take_spare() {
        return Ok(spare);
    }
    let is_due = match events::live_timers() {
        MAX_TIMERS => WANTED_AT_LIMIT.fetch_add(1, Relaxed).is_multiple_of(64),
        live => live % 512 == 511,
    };
    for recorder in all().filter(|_| is_due) {
        if let Some(mut pending) = try_lock(&recorder.pending)
            && let Some(calls) = try_lock(&recorder.calls)
        {
            read_all(calls, &mut pending, true);
            store::add_within(&mut pending.results.samples, Duration::ZERO);
        }
    }
    pool.take_spare().map_or_else(|| pool.create(), Ok)
}
