//! The things that are learnt about a call, on their way to the store.

use super::path::CallPath;
use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed},
};

/// Samples in the order in which they were taken, each with the call that it is of.
pub(crate) type Samples = Vec<(CallPath, Sample)>;

/// A call gives one `Exited`. Then, unless that has a reason, it gives one `Timed` or `Untimed`.
/// Until it has, it counts as unfinished.
pub(crate) enum Sample {
    /// A report found the call open.
    SeenOpen(Option<StreamChoice>),
    /// Takes back a `SeenOpen`.
    NoLongerOpen,
    Exited {
        choice: Option<StreamChoice>,
        host: Option<Durations>,
        untimed: Option<Untimed>,
    },
    Timed(Durations),
    Untimed(Untimed),
    /// The call's `flops` and `bytes`, and the GPU time that they took.
    Worked(Workload, u64),
    Memory(MemoryUse),
    /// For the timeline, and so are the rest.
    RanOnHost {
        thread: ThreadId,
        start_ns: u64,
        duration_ns: u64,
    },
    MemoryAt {
        device: u32,
        at_ns: u64,
        used_bytes: u64,
    },
    /// The start is unknown if it could not be put on the host's clock.
    RanOnDevice {
        queue: Queue,
        device: u32,
        start_ns: Option<u64>,
        duration_ns: u64,
    },
}

/// One call's time on one clock.
#[derive(Clone, Copy)]
pub(crate) struct Durations {
    pub total_ns: u64,
    pub self_ns: u64,
}

impl Durations {
    /// Calls inside can overlap each other, and clocks round, so `inner_ns` may be the larger.
    #[inline]
    pub fn new(total_ns: u64, inner_ns: u64) -> Self {
        Self { total_ns, self_ns: total_ns.saturating_sub(inner_ns) }
    }
}

/// The `flops` and `bytes` options.
#[derive(Clone, Copy, Default)]
pub(crate) struct Workload {
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
}

/// The bytes in use on a device during one call.
#[derive(Clone, Copy)]
pub(crate) struct MemoryUse {
    pub at_entry: u64,
    pub at_exit: u64,
    pub peak: u64,
    /// The report's name for where the readings came from.
    pub source: &'static str,
    pub overlapped: bool,
}

impl MemoryUse {
    pub fn growth(self) -> u64 {
        self.peak.saturating_sub(self.at_entry)
    }

    pub fn retained(self) -> i64 {
        self.at_exit.wrapping_sub(self.at_entry) as i64
    }
}

/// A number for a thread, never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ThreadId(pub std::num::NonZeroU64);

/// A stream as an order of work: the per-thread handle is another queue on each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub stream: StreamId,
    pub thread: Option<ThreadId>,
}

impl Queue {
    #[inline]
    pub fn new(stream: StreamId, thread: ThreadId) -> Self {
        Self { stream, thread: stream.is_per_thread().then_some(thread) }
    }
}
