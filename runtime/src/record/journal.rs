//! A thread's journal: a ring of records and some tallies, which only it writes and only the reader
//! reads, with no lock.
//!
//! A journal outlives its thread, and a later thread takes it over. So an ending thread has nothing to
//! wait for, and there are no more journals than threads at once.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};

use rtrb::{Consumer, Producer, RingBuffer};

use crate::{
    config::{Kernels, config},
    driver::Lease,
    stats::{Record, TallyMark},
    stream::Stream,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

/// What a thread that is bound by launching writes in about 5 ms.
pub(super) const CAPACITY: usize = 4_096;
/// The reader can be busy for 10 ms with one of CUPTI's buffers, and no thread should wait for that.
const TRACING_CAPACITY: usize = 4 * CAPACITY;

/// Two for each of this many nodes. Nodes that share theirs write a record as they take turns.
pub(super) const TALLIES: usize = 2 * 1_024;

/// Each journal, with the reading end of its ring until the reader has taken that.
pub(super) static JOURNALS: Mutex<Vec<Listed>> = Mutex::new(Vec::new());
type Listed = (&'static Journal, Option<Consumer<Entry>>);

pub(super) struct Entry {
    /// It is 0 for a record whose time does not matter.
    pub at_ns: u64,
    pub record: Record,
    /// With an exit, the call's two events.
    pub events: Option<Lease>,
}

/// What other threads may know of a journal's thread.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Journal {
    /// When the launch or the wait that it is in began, or 0. Its record comes only as it returns.
    pub in_call_since_ns: AtomicU64,
    /// Whether it is in a driver call that the fence counts.
    pub is_past_fence: AtomicBool,
    /// The node of its innermost span, for a trace that starts during that.
    pub innermost: AtomicU32,
    pub processor_clock: AtomicU32,
    pub tallies: Tallies,
    /// It is here so that a shutdown on any thread can take it away.
    pub default_stream: Mutex<Option<Stream>>,
}

/// Only its thread changes it, so that needs no atomic addition.
pub(super) struct Tally(AtomicU64);

impl Tally {
    #[inline(always)]
    pub fn mark(&self) -> TallyMark {
        TallyMark(self.0.load(Acquire))
    }

    #[inline(always)]
    pub fn add(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }

    pub fn restart(&self) {
        self.0.store(self.mark().restarted().0, Release);
    }
}

pub(super) struct Tallies(pub [Tally; TALLIES]);

impl Default for Tallies {
    fn default() -> Self {
        Self([const { Tally(AtomicU64::new(0)) }; TALLIES])
    }
}

pub(super) fn open() -> (&'static Journal, Producer<Entry>) {
    let capacity = if config().kernels == Kernels::Off { CAPACITY } else { TRACING_CAPACITY };
    let ((writing, reading), journal) = (RingBuffer::new(capacity), &*Box::leak(Box::default()));
    lock(&JOURNALS).push((journal, Some(reading)));
    (journal, writing)
}

/// In the order in which the reader numbers them.
pub(super) fn all() -> Vec<&'static Journal> {
    lock_within(&JOURNALS, LOCK_LIMIT).iter().flat_map(|all| all.iter().map(|it| it.0)).collect()
}
