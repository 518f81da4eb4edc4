//! The state of one call, from its entry until its GPU time has been read.

use std::sync::Arc;

use super::{
    anchors::Anchor,
    events::{Pair, PoolId},
    paths::Path,
    watermark::Ticket,
};
use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed},
    stream::Stream,
};

slotmap::new_key_type! {
    /// Names a slot of one recorder. It never names a later call that reuses the slot.
    pub(crate) struct SlotKey;
}

/// A number for a thread, never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(pub u64);

pub(crate) struct Slot {
    pub parent: Option<SlotKey>,
    pub place: Place,
    pub thread: ThreadId,
    /// Why neither this call nor those inside it are measured: warm-up or sampling.
    pub skipped: Option<Untimed>,
    /// The thread on which the calls inside may use this call's lent stream, for now.
    pub lending_to: Option<ThreadId>,
    /// False for a call that is filtered out or was forgotten: it only passes things on.
    pub(super) counted: bool,
    pub(super) is_open: bool,
    pub(super) path: Path,
    /// Set as soon as it is known that the call will have no GPU time.
    pub(super) untimed: Option<Untimed>,
    pub(super) started_ns: u64,
    pub(super) inner_host_ns: u64,
    pub(super) ticket: Option<Ticket>,
    /// Present once the start event is in the stream.
    pub(super) timing: Option<Timing>,
}

/// Where a call's work goes.
pub(crate) struct Place {
    pub choice: Option<StreamChoice>,
    pub pool: Option<PoolId>,
    pub target: Result<Target, Untimed>,
    /// The call's values are not on a GPU, so the calls inside it make no guess either.
    pub stays_on_host: bool,
    /// The stream was guessed, and a call inside has since named another.
    pub is_refuted: bool,
}

impl Place {
    #[inline]
    pub fn new(
        choice: StreamChoice,
        pool: Option<PoolId>,
        target: Result<Target, Untimed>,
    ) -> Self {
        Self { choice: Some(choice), pool, target, stays_on_host: false, is_refuted: false }
    }

    #[inline]
    pub fn nowhere(reason: Untimed) -> Self {
        Self {
            choice: None,
            pool: None,
            target: Err(reason),
            stays_on_host: false,
            is_refuted: false,
        }
    }

    #[inline]
    pub fn is_named(&self) -> bool {
        self.choice.is_some_and(|choice| choice != StreamChoice::Guessed)
    }

    #[inline]
    pub fn stream_id(&self) -> Option<StreamId> {
        Some(self.target.as_ref().ok()?.stream.handles.id())
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    pub stream: Stream,
    pub tenure: Tenure,
}

/// What keeps a target's stream alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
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

impl LaneId {
    #[inline]
    pub fn new(stream: StreamId, thread: ThreadId) -> Self {
        Self { stream, thread: stream.is_per_thread().then_some(thread) }
    }
}

pub(super) struct Timing {
    pub lane: LaneId,
    /// Absent while the closing thread records the end.
    pub pair: Option<Pair>,
    pub work: Work,
    pub inner_ns: u64,
    /// The nearest enclosing call on the same lane, found at exit.
    pub outer: Option<SlotKey>,
    pub anchor: Option<Arc<Anchor>>,
}

/// The `flops` and `bytes` options.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
}
