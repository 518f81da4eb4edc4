//! One recorder's open calls, and how they nest.
//!
//! The calls of a thread form a stack, and so do those of each task. A call that ends out of order,
//! or on another thread, is unlinked from its stack.

use std::num::NonZeroU64;

use super::target::{CallKey, Target};
use crate::{
    driver::StreamId,
    report::Untimed,
    source::{events::EventTimer, kernels::Stack, memory::MemoryWatch},
    stats::{CallPath, Queue, ThreadId},
    stream::StreamOwner,
};

/// Leaked guards must not grow a recorder for ever.
const MAX_OPEN: usize = 32_768;
/// The most enclosing calls that a search looks at, so that depth does not add to a call's cost.
const MAX_SEARCH: usize = 300;
/// A key is a slot's index, below the number of times that the slot was used.
const INDEX_BITS: u32 = 20;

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

pub(super) struct OpenCall {
    pub kind: Kind,
    pub thread: ThreadId,
    /// For a call that is filtered out, its parent's.
    pub path: CallPath,
    /// In the kernels mode, the spans that its launches belong to.
    pub stack: Stack,
    pub target: Target,
    pub state: State,
    pub skips: Skips,
    /// The thread on which the calls inside may use this call's lent stream, for now.
    pub lends_to: Option<ThreadId>,
    pub inner_host_ns: u64,
    /// Whether the store counts it as open.
    pub was_seen_open: bool,
    pub began_in_panic: bool,
}

impl OpenCall {
    fn blank() -> Self {
        Self {
            kind: Kind::Free,
            thread: ThreadId(NonZeroU64::MAX),
            path: CallPath::ROOT,
            stack: Stack::default(),
            target: Target::NO_DEVICE,
            state: State::Filtered,
            skips: Skips::default(),
            lends_to: None,
            inner_host_ns: 0,
            was_seen_open: false,
            began_in_panic: false,
        }
    }
}

pub(super) enum State {
    /// Not counted. It only passes its path and its stream on to the calls inside.
    Filtered,
    /// Counted, and not measured.
    Skipped(Untimed),
    /// Timed on the host's clock alone, for this reason.
    HostOnly { started_ns: u64, why: Untimed, memory: Option<MemoryWatch> },
    /// Its start event is in its stream.
    OnStream {
        started_ns: u64,
        stream: StreamId,
        timer: Box<EventTimer>,
        memory: Option<MemoryWatch>,
        /// Whether a call inside it was timed on the same stream.
        has_inner: bool,
    },
}

impl State {
    pub fn memory(&self) -> Option<&MemoryWatch> {
        match self {
            Self::HostOnly { memory, .. } | Self::OnStream { memory, .. } => memory.as_ref(),
            Self::Filtered | Self::Skipped(_) => None,
        }
    }
}

/// Why the calls inside a call go unmeasured: warm-up or sampling.
#[derive(Clone, Copy, Default)]
pub(super) struct Skips {
    pub inherited: Option<Untimed>,
    pub own: Option<Untimed>,
}

impl Skips {
    #[inline]
    pub fn reason(self) -> Option<Untimed> {
        self.inherited.or(self.own)
    }
}

/// What lies on a call in its stack.
#[derive(Clone, Copy, PartialEq)]
enum Above {
    /// Nothing, and its thread or task points to it.
    Top,
    /// Nothing, and nothing points to it: its guard outlived the function that made it.
    Abandoned,
    Call(CallKey),
}

struct Slot {
    key: CallKey,
    parent: Option<CallKey>,
    above: Above,
    /// False in a free slot. False too if the call ended elsewhere while it was on top: its thread or
    /// task still points here, and needs `parent`.
    is_open: bool,
    call: OpenCall,
}

/// What is left of a call that was taken out of its stack.
pub(super) struct Closed {
    pub owner: Option<StreamOwner>,
    pub parent: Option<CallKey>,
    /// The call that lay on it, and now lies on its parent.
    pub child: Option<CallKey>,
    /// Whether this thread's innermost call is now the parent.
    pub returns_to_parent: bool,
}

#[derive(Default)]
pub(super) struct OpenCalls {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

impl OpenCalls {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.slots.len() - self.free.len() >= MAX_OPEN
    }

    #[inline]
    pub fn get(&self, key: Option<CallKey>) -> Option<&OpenCall> {
        self.slot(key?).filter(|slot| slot.is_open).map(|slot| &slot.call)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Option<CallKey>) -> Option<&mut OpenCall> {
        self.slot_mut(key?).filter(|slot| slot.is_open).map(|slot| &mut slot.call)
    }

    #[inline]
    pub fn parent_of(&self, key: CallKey) -> Option<CallKey> {
        self.slot(key)?.parent
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut OpenCall> {
        self.slots.iter_mut().filter(|slot| slot.is_open).map(|slot| &mut slot.call)
    }

    /// The open calls from `innermost` outwards.
    #[inline]
    pub fn outwards(
        &self,
        innermost: Option<CallKey>,
    ) -> impl Iterator<Item = (CallKey, &OpenCall)> {
        let mut next = innermost;
        let calls = std::iter::from_fn(move || {
            let slot = self.slot(next?)?;
            next = slot.parent;
            slot.is_open.then_some((slot.key, &slot.call))
        });
        calls.take(MAX_SEARCH)
    }

    /// Finds the nearest call from `innermost` outwards that is timed on `queue`, and notes that it
    /// has a timed call inside.
    #[inline]
    pub fn add_timed_inner_call(
        &mut self,
        innermost: Option<CallKey>,
        queue: Queue,
    ) -> Option<CallKey> {
        let is_on_queue = |(_, call): &(CallKey, &OpenCall)| matches!(call.state, State::OnStream { stream, .. } if Queue::new(stream, call.thread) == queue);
        let outer = self.outwards(innermost).find(is_on_queue).map(|(key, _)| key);
        if let State::OnStream { has_inner, .. } = &mut self.get_mut(outer)?.state {
            *has_inner = true;
        }
        outer
    }

    /// Gives the innermost open call of the stack whose top is `top`.
    #[inline]
    pub fn innermost(&self, top: Option<CallKey>) -> Option<CallKey> {
        let slot = self.slot(top?)?;
        if slot.is_open { top } else { slot.parent }
    }

    /// Opens a call inside the stack whose top is `top`. Unless it is a task's, it is the new top.
    ///
    /// The caller fills the call in where it lies. Moving it there costs a fifth of an entry.
    #[inline]
    pub fn open(&mut self, top: Option<CallKey>, kind: Kind) -> (CallKey, &mut OpenCall) {
        let parent = self.innermost(top);
        let index = self.free.pop().map_or_else(|| self.grow(), |index| index as usize);
        let slot = &mut self.slots[index];
        slot.parent = parent;
        slot.above = Above::Top;
        let key = slot.key;
        if kind != Kind::Task {
            if let Some(ended) = top.filter(|&top| Some(top) != parent && self.slot(top).is_some())
            {
                self.release(ended);
            }
            self.set_above(parent, Above::Call(key));
        }
        let slot = &mut self.slots[index];
        slot.is_open = true;
        (key, &mut slot.call)
    }

    /// Takes an open call out of its stack, and adds its time to its parent's inner time. Its state
    /// must hold nothing by now. `is_top_here` says that this thread points to it.
    #[inline(always)]
    pub fn close(&mut self, key: CallKey, host_ns: Option<u64>, is_top_here: bool) -> Closed {
        let slot = &mut self.slots[index_of(key)];
        slot.is_open = false;
        let (parent, above, kind) = (slot.parent, slot.above, slot.call.kind);
        // A call without a time of its own hands on the time of the calls inside it.
        let covered_ns = host_ns.unwrap_or(slot.call.inner_host_ns);
        let returns_to_parent = kind == Kind::Function || kind == Kind::Free && is_top_here;
        let mut closed =
            Closed { owner: slot.call.target.owner.take(), parent, child: None, returns_to_parent };
        // Its thread or task still points to the slot, and will free it.
        let is_left_on_top = kind == Kind::Free && above == Above::Top && !is_top_here;
        if let Some(parent) = parent.and_then(|parent| self.slot_mut(parent)) {
            parent.call.inner_host_ns = parent.call.inner_host_ns.saturating_add(covered_ns);
            if kind != Kind::Task && !is_left_on_top {
                parent.above = if returns_to_parent { Above::Top } else { above };
            }
        }
        match (kind, above) {
            _ if is_left_on_top => return closed,
            (Kind::Free, Above::Call(inner)) => {
                closed.child = Some(inner);
                self.slots[index_of(inner)].parent = parent;
            }
            (_, Above::Call(inner)) => self.abandon(inner),
            _ => {}
        }
        self.release(key);
        closed
    }

    /// Notes that nothing points to the stack that `key` is in any more.
    #[cold]
    pub fn abandon(&mut self, mut key: CallKey) {
        while let Some(&Slot { above: Above::Call(inner), .. }) = self.slot(key) {
            key = inner;
        }
        match self.slot(key) {
            Some(&Slot { is_open: false, parent, .. }) => {
                self.release(key);
                self.set_above(parent, Above::Abandoned);
            }
            _ => self.set_above(Some(key), Above::Abandoned),
        }
    }

    #[inline]
    fn set_above(&mut self, key: Option<CallKey>, above: Above) {
        if let Some(slot) = key.and_then(|key| self.slot_mut(key)) {
            slot.above = above;
        }
    }

    #[inline]
    fn slot(&self, key: CallKey) -> Option<&Slot> {
        self.slots.get(index_of(key)).filter(|slot| slot.key == key)
    }

    #[inline]
    fn slot_mut(&mut self, key: CallKey) -> Option<&mut Slot> {
        self.slots.get_mut(index_of(key)).filter(|slot| slot.key == key)
    }

    /// Frees an empty slot, and gives it a new key so that the old one finds nothing.
    #[inline]
    fn release(&mut self, key: CallKey) {
        let index = index_of(key);
        let next = NonZeroU64::new(key.0.get().wrapping_add(1 << INDEX_BITS));
        self.slots[index].key = next.map_or(first_key(index), CallKey);
        self.free.push(index as u32);
    }

    #[cold]
    fn grow(&mut self) -> usize {
        let index = self.slots.len();
        self.slots.push(Slot {
            key: first_key(index),
            parent: None,
            above: Above::Top,
            is_open: false,
            call: OpenCall::blank(),
        });
        self.free.reserve(self.slots.capacity());
        index
    }
}

#[inline]
fn index_of(key: CallKey) -> usize {
    key.0.get() as usize & ((1 << INDEX_BITS) - 1)
}

#[inline]
fn first_key(index: usize) -> CallKey {
    const FIRST_USE: NonZeroU64 = NonZeroU64::new(1 << INDEX_BITS).unwrap();
    CallKey(FIRST_USE | index as u64)
}
