//! The state of one call, from its entry until its GPU time has been read.

use std::{
    num::NonZeroU64,
    ops::{Index, IndexMut},
    sync::Arc,
};

use super::{
    anchors::Anchor,
    events::{BoxedPair, PoolId},
    paths::Path,
    watermark::Ticket,
};
use crate::{
    driver::StreamId,
    registry::{LabelId, Site},
    report::{StreamChoice, Untimed},
    stream::Share,
};

/// Names a call in one recorder: its slot's index, under the number of calls that the slot has held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SlotKey(NonZeroU64);

impl SlotKey {
    const INDEX_BITS: u32 = 20;

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize & ((1 << Self::INDEX_BITS) - 1)
    }
}

/// A number for a thread, never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(pub u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Free,
    Open,
    /// Closed, with its events not yet read.
    Queued,
}

pub(crate) struct Slot {
    key: SlotKey,
    pub(super) phase: Phase,
    pub parent: Option<SlotKey>,
    pub thread: ThreadId,
    pub place: Place,
    /// Keeps the place's stream alive, if its tenure is `Owned` and it has an owner.
    pub owner: Option<Share>,
    /// The thread on which the calls inside may use this call's lent stream, for now.
    pub lending_to: Option<ThreadId>,
    /// Why this call is not measured: the warm-up or sampling of this call, or of one around it.
    pub skipped: Option<Untimed>,
    pub(super) own_skip: Option<Untimed>,
    /// The same for the calls inside. It differs from `skipped` only after a handover.
    pub skips_inner: Option<Untimed>,
    pub(super) row: Option<(&'static Site, LabelId)>,
    /// False for a call that is filtered out or was forgotten: it only passes things on.
    pub(super) counted: bool,
    pub(super) path: Path,
    /// Set as soon as it is known that the call will have no GPU time.
    pub(super) untimed: Option<Untimed>,
    pub(super) started_ns: u64,
    pub(super) inner_host_ns: u64,
    pub(super) ticket: Option<Ticket>,

    /// Whether the start event was recorded. Only then do the fields below mean anything.
    pub(super) is_in_stream: bool,
    pub(super) pair: Option<BoxedPair>,
    pub(super) inner_gpu_ns: u64,
    /// The nearest enclosing call on the same lane, found at exit.
    pub(super) outer: Option<SlotKey>,
    pub(super) work: Work,
    pub(super) anchor: Option<Arc<Anchor>>,
}

impl Slot {
    /// Leaves this call, and those inside it, unmeasured.
    #[inline]
    pub fn skip(&mut self, reason: Untimed) {
        self.own_skip = Some(reason);
        self.skipped = self.skipped.or(self.own_skip);
        self.skips_inner = self.skipped;
    }

    /// Whether a call around it has the same row.
    #[inline]
    pub fn is_recursive(&self) -> bool {
        self.path.repeats_row
    }

    #[inline]
    pub(super) fn lane(&self) -> LaneId {
        let stream = self.place.stream;
        LaneId { stream, thread: stream.is_per_thread().then_some(self.thread) }
    }
}

/// Where a call's work goes.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub choice: Option<StreamChoice>,
    pub pool: Option<PoolId>,
    /// Why there is no stream to time on. The next two fields mean nothing then.
    pub missing: Option<Untimed>,
    pub stream: StreamId,
    pub tenure: Tenure,
    /// The call's values are not on a GPU, so the calls inside it make no guess either.
    pub stays_on_host: bool,
    /// The stream was guessed, and a call inside has since named another.
    pub is_refuted: bool,
}

impl Place {
    pub const NOWHERE: Self = Self {
        choice: None,
        pool: None,
        missing: Some(Untimed::NoDevice),
        stream: StreamId { stream: 0, context: 0 },
        tenure: Tenure::Owned,
        stays_on_host: false,
        is_refuted: false,
    };

    #[inline]
    pub fn is_named(&self) -> bool {
        self.choice.is_some_and(|choice| choice != StreamChoice::Guessed)
    }

    #[inline]
    pub fn stream_id(&self) -> Option<StreamId> {
        self.missing.is_none().then_some(self.stream)
    }
}

/// What keeps a place's stream alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// The slot's owner, the context itself, or the promise made to `Stream::from_raw`.
    Owned,
    /// The borrow that this call's guard holds.
    Lent,
    /// The borrow that an enclosing call's guard holds.
    LentBy(SlotKey),
}

/// A stream as an order of work: the per-thread handle is another one on each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LaneId {
    pub stream: StreamId,
    pub thread: Option<ThreadId>,
}

/// The `flops` and `bytes` options.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
}

/// Slots that are reused where they lie. A general slot map moves each value in and out, and for
/// values this large that was a third of a span's own cost.
#[derive(Default)]
pub(crate) struct Slots {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

impl Slots {
    /// An open call that is nowhere, and is not yet counted.
    #[inline(always)]
    pub(super) fn claim(&mut self, parent: Option<SlotKey>, thread: ThreadId) -> SlotKey {
        let index = self.free.pop().map_or_else(|| self.grow(), |index| index as usize);
        let slot = &mut self.slots[index];
        slot.key = SlotKey(
            NonZeroU64::new(slot.key.0.get().wrapping_add(1 << SlotKey::INDEX_BITS))
                .unwrap_or(first_key(index).0),
        );
        (slot.phase, slot.parent, slot.thread) = (Phase::Open, parent, thread);
        (slot.place, slot.lending_to, slot.own_skip) = (Place::NOWHERE, None, None);
        (slot.counted, slot.inner_host_ns, slot.is_in_stream) = (false, 0, false);
        slot.key
    }

    /// The slot must hold no owner, ticket, pair or anchor.
    #[inline]
    pub(super) fn release(&mut self, key: SlotKey) {
        self[key].phase = Phase::Free;
        self.free.push(key.index() as u32);
    }

    #[cold]
    fn grow(&mut self) -> usize {
        let index = self.slots.len();
        self.slots.push(Slot {
            key: first_key(index),
            phase: Phase::Free,
            parent: None,
            thread: ThreadId(0),
            place: Place::NOWHERE,
            owner: None,
            lending_to: None,
            skipped: None,
            own_skip: None,
            skips_inner: None,
            row: None,
            counted: false,
            path: Path::ROOT,
            untimed: None,
            started_ns: 0,
            inner_host_ns: 0,
            ticket: None,
            is_in_stream: false,
            pair: None,
            inner_gpu_ns: 0,
            outer: None,
            work: Work::default(),
            anchor: None,
        });
        self.free.reserve(self.slots.capacity());
        index
    }

    #[inline]
    pub fn open(&self, key: SlotKey) -> Option<&Slot> {
        self.slots.get(key.index()).filter(|slot| slot.key == key && slot.phase == Phase::Open)
    }

    #[inline]
    pub fn open_mut(&mut self, key: SlotKey) -> Option<&mut Slot> {
        self.held_mut(key).filter(|slot| slot.phase == Phase::Open)
    }

    /// A call that is open or queued.
    #[inline]
    pub(super) fn held_mut(&mut self, key: SlotKey) -> Option<&mut Slot> {
        self.slots.get_mut(key.index()).filter(|slot| slot.key == key && slot.phase != Phase::Free)
    }

    pub(super) fn all_held(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut().filter(|slot| slot.phase != Phase::Free)
    }

    /// The open calls from `innermost` outwards.
    #[inline]
    pub fn chain(&self, innermost: Option<SlotKey>) -> impl Iterator<Item = (SlotKey, &Slot)> {
        let mut next = innermost;
        std::iter::from_fn(move || {
            let slot = self.open(next?)?;
            next = slot.parent;
            Some((slot.key, slot))
        })
    }
}

#[inline]
fn first_key(index: usize) -> SlotKey {
    const FIRST_USE: NonZeroU64 = NonZeroU64::new(1 << SlotKey::INDEX_BITS).unwrap();
    SlotKey(FIRST_USE | index as u64)
}

/// For a call that is known to be held.
impl Index<SlotKey> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, key: SlotKey) -> &Slot {
        &self.slots[key.index()]
    }
}

impl IndexMut<SlotKey> for Slots {
    #[inline]
    fn index_mut(&mut self, key: SlotKey) -> &mut Slot {
        &mut self.slots[key.index()]
    }
}
