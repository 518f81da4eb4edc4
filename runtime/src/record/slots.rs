//! What any thread may need of an open call: to close it, to see whether it is still open, to list it
//! in a report, or to take its events away at a shutdown. Only the last needs a lock.

use std::{
    mem::transmute,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::*},
};

use crate::{
    driver::{Lease, StreamId},
    report::{StreamChoice, Untimed},
    source::contexts::TrackedContext,
    stats::{CallId, CallPath, OpenCall, Watch},
    stream::StreamOwner,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

/// Leaked guards must not grow a thread's slots for ever.
const MAX_OPEN: usize = 32_768;
/// Slots are made this many at once. A thread that has closed others' calls keeps no more than the second.
const BATCH: usize = 16;
const MOST_KEPT: usize = 256;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { batches: Vec::new(), unused: Vec::new() });

struct Registry {
    batches: Vec<&'static [Slot]>,
    unused: Vec<&'static Slot>,
}

/// How far a guard can be trusted to end where it began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The attribute's guard, which the body cannot name, leak or reorder.
    Function,
    /// A guard in the program's hands.
    Free,
    /// A future's guard. It starts a stack of its own, which is the thread's during a poll.
    Task,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// Not counted. It only passes its path and its stream on to the calls inside.
    Filtered,
    LeftOut(Untimed),
    Measured,
    /// Measured, and its slot has a [`Running`].
    Running,
}

/// What the exit needs to know of a call, besides its path. Each field is one byte.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub choice: Option<StreamChoice>,
    pub state: State,
    pub is_function: bool,
    pub began_in_panic: bool,
}

impl Facts {
    #[inline(always)]
    const fn to_bits(self) -> u32 {
        // SAFETY: the four fields fill the four bytes.
        unsafe { transmute::<Self, u32>(self) }
    }
}

/// A call that is measured on a device.
pub(super) struct Running {
    pub context: &'static TrackedContext,
    pub stream: Result<StreamId, Untimed>,
    pub loan: Loan,
    /// Dropping the last share of a stream calls the driver.
    pub _owner: Option<StreamOwner>,
    /// The start has been recorded.
    pub events: Option<Lease>,
    pub watch: Option<Watch>,
    /// The call directly around it.
    pub parent: CallRef,
    /// If its cost is being measured, that of its entry and of the record in that.
    pub cost_ns: Option<(u64, u64)>,
    /// Under a budget, its place among the thread's known paths and the sampler's sum of chances.
    pub lottery: Option<(usize, f64)>,
}

/// Whose borrow keeps a call's stream alive.
#[derive(Clone, Copy)]
pub(super) enum Loan {
    /// There is none: a share of the stream does, or its context, or the promise made to `from_raw`.
    None,
    /// This call's guard has borrowed it.
    Own,
    /// An enclosing call's guard has, and lends it only while it is running on the same thread.
    From(CallRef),
    /// It is a raw stream in a `Parent`'s scope, and is trusted only while that parent is open.
    WhileOpen(CallRef),
}

impl Loan {
    #[inline]
    pub fn is_alive(self, on_thread: u32) -> bool {
        match self {
            Self::None | Self::Own => true,
            Self::From(lender) => {
                lender.slot.lent_to.load(Acquire) == on_thread && lender.is_open()
            }
            Self::WhileOpen(parent) => parent.is_open(),
        }
    }
}

/// It holds one call after another, and is never freed.
pub(super) struct Slot {
    /// Its count of uses is odd while a call is open. The other fields are written before it is.
    id: AtomicU64,
    pub path: AtomicU64,
    facts: AtomicU32,
    parent: AtomicU64,
    pub entered_ns: AtomicU64,
    pub thread: AtomicU32,
    /// The thread whose calls may use the stream that this call has borrowed, or 0.
    pub lent_to: AtomicU32,
    /// Held while the call's events are recorded, so that a shutdown waits for that.
    pub running: Mutex<Option<Running>>,
}

/// An open call, which any thread may close once.
#[derive(Clone, Copy)]
pub(crate) struct CallHandle(pub(super) &'static Slot);

impl CallHandle {
    /// A number that no other call has. Ask before the call is closed.
    #[inline]
    pub fn id(self) -> CallId {
        CallId(self.0.id.load(Relaxed))
    }
}

/// A call that may have ended.
#[derive(Clone, Copy)]
pub(super) struct CallRef {
    pub slot: &'static Slot,
    pub id: CallId,
}

impl Default for CallRef {
    /// What encloses an outermost call. It is always open.
    fn default() -> Self {
        static NONE: Slot = Slot::new(0);
        Self { slot: &NONE, id: CallId::NONE }
    }
}

impl CallRef {
    #[inline]
    pub fn is_open(self) -> bool {
        self.slot.id.load(Acquire) == self.id.0
    }
}

impl Slot {
    const fn new(index: u64) -> Self {
        let (choice, state) = (None, State::Filtered);
        let facts = Facts { choice, state, is_function: false, began_in_panic: false };
        let [path, parent, entered_ns] = [const { AtomicU64::new(0) }; 3];
        let [thread, lent_to] = [const { AtomicU32::new(0) }; 2];
        let (id, facts) = (AtomicU64::new(index), AtomicU32::new(facts.to_bits()));
        Self { id, path, facts, parent, entered_ns, thread, lent_to, running: Mutex::new(None) }
    }

    #[inline(always)]
    pub fn open(
        &'static self,
        path: CallPath,
        facts: Facts,
        parent: CallId,
        thread: u32,
        entered_ns: u64,
    ) -> CallRef {
        self.set(facts);
        self.path.store(path.0, Release);
        self.parent.store(parent.0, Release);
        self.thread.store(thread, Release);
        self.lent_to.store(if facts.is_function { thread } else { 0 }, Release);
        self.entered_ns.store(entered_ns, Release);
        CallRef { slot: self, id: self.count_use() }
    }

    #[inline(always)]
    fn count_use(&self) -> CallId {
        let id = self.id.load(Relaxed).wrapping_add(CallId::SLOTS);
        self.id.store(id, Release);
        CallId(id)
    }

    #[inline(always)]
    pub fn set(&self, facts: Facts) {
        self.facts.store(facts.to_bits(), Release);
    }

    #[inline(always)]
    pub fn facts(&self) -> Facts {
        // SAFETY: it holds nothing but what `to_bits` gave.
        unsafe { transmute::<u32, Facts>(self.facts.load(Acquire)) }
    }

    #[inline(always)]
    pub fn path(&self) -> CallPath {
        CallPath(self.path.load(Acquire))
    }

    fn open_call(&self) -> Option<OpenCall> {
        let id = Some(self.id.load(Acquire)).filter(|id| id / CallId::SLOTS % 2 == 1)?;
        let open = OpenCall {
            call: CallId(id),
            parent: CallId(self.parent.load(Acquire)),
            path: (self.facts().state != State::Filtered).then(|| self.path()),
            thread: self.thread.load(Acquire),
            entered_ns: self.entered_ns.load(Acquire),
        };
        (self.id.load(Acquire) == id).then_some(open)
    }
}

/// One thread's slots that hold no call.
#[derive(Default)]
pub(super) struct FreeSlots {
    free: Vec<&'static Slot>,
    made: usize,
}

impl FreeSlots {
    #[inline(always)]
    pub fn take(&mut self) -> Option<&'static Slot> {
        self.free.pop().or_else(|| self.find_more())
    }

    /// The one that [`take`](Self::take) will give, if that needs no search.
    #[inline(always)]
    pub fn at_hand(&self) -> Option<&'static Slot> {
        self.free.last().copied()
    }

    #[cold]
    fn find_more(&mut self) -> Option<&'static Slot> {
        let Registry { batches, unused } = &mut *lock(&REGISTRY);
        self.free.extend(unused.drain(unused.len().saturating_sub(BATCH)..));
        let first = (batches.len() * BATCH + 1) as u64;
        if self.free.is_empty() && self.made < MAX_OPEN && first + (BATCH as u64) < CallId::SLOTS {
            let batch: &[Slot] = Vec::from_iter((first..).take(BATCH).map(Slot::new)).leak();
            batches.push(batch);
            self.free.extend(batch.iter().rev());
            self.made += BATCH;
        }
        self.free.pop()
    }

    #[inline(always)]
    pub fn close(&mut self, slot: &'static Slot) {
        slot.count_use();
        self.free.push(slot);
        if self.free.len() > MOST_KEPT {
            self.share();
        }
    }

    /// The same only if that needs no allocation and no lock.
    #[inline(always)]
    pub fn close_if_room(&mut self, slot: &'static Slot) -> Option<()> {
        (self.free.len() != self.free.capacity() && self.free.len() < MOST_KEPT).then_some(())?;
        self.free.push(slot);
        slot.count_use();
        Some(())
    }

    #[cold]
    fn share(&mut self) {
        lock(&REGISTRY).unused.extend(self.free.drain(..MOST_KEPT / 2));
    }
}

pub(super) fn all() -> impl Iterator<Item = &'static Slot> {
    lock_within(&REGISTRY, LOCK_LIMIT / 10)
        .map(|it| it.batches.clone())
        .unwrap_or_default()
        .into_iter()
        .flatten()
}

pub(super) fn open_calls() -> Vec<OpenCall> {
    all().filter_map(Slot::open_call).collect()
}
