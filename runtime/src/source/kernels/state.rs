//! What the program's threads share with the mode. The totals have a lock of their own, so that a
//! launch never waits while records are summed. That one is taken first, and then the calls' or that
//! of the buffers' loans. None is held during a call into CUPTI.

use std::sync::{LazyLock, OnceLock};

use super::{
    launches::Launch,
    stacks::{Place, Stack, Stacks},
};
use crate::{driver::cupti::Session, sync::Mutex};

/// What a driver callback needs from the layers above. None of these functions may call CUDA.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    /// The spans open on this thread or task, or `None` while recording is off.
    pub place: fn() -> Option<Place>,
    pub thread: fn() -> u32,
    /// Runs a callback with spans off, since the program's allocator may be annotated. It passes
    /// `false` if the thread was inside the runtime already, or if recording has halted.
    pub without_spans: fn(&mut dyn FnMut(bool)),
    /// Called once work has been launched. By then CUDA and CUPTI have installed their exit handlers.
    pub after_first_launch: fn(),
}

pub(super) static SESSION: OnceLock<Result<Session, String>> = OnceLock::new();
pub(super) static CALLER: OnceLock<Caller> = OnceLock::new();
pub(super) static CALLS: LazyLock<Mutex<Calls>> = LazyLock::new(Mutex::default);

/// What the program's own threads write. It shares no cache line with what CUPTI's thread reads.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Calls {
    pub stacks: Stacks,
    /// A driver call only appends here. Every look-up is left to the thread that reads the records,
    /// which keeps the tables out of the launching core's cache, and out of this lock.
    pub log: Vec<Change>,
}

/// A launch is known by its correlation id.
#[derive(Clone, Copy)]
pub(super) enum Change {
    /// Logged at the entry, since a record can come before the call returns.
    Began(Launch),
    Returned {
        id: u32,
        buffers_lent: u32,
    },
    /// The call failed or was captured, and so queued nothing.
    Cancelled(u32),
    Waited {
        place: Place,
        syncs: u32,
        blocked_ns: u64,
    },
    /// A thread has another innermost span.
    Turned {
        thread: u32,
        to: Stack,
        at_ns: u64,
    },
    /// A call has begun, with a hash of the queue that it is timed on.
    Opened(Stack, Option<u64>),
    Closed(Stack),
    NodeCaptured(u64, Stack),
    /// An executable graph runs clones of the captured nodes.
    NodeCloned {
        node: u64,
        original: u64,
    },
}
