//! The things that are learnt about a call, on their way to the store.

use super::{path::CallPath, weight::Weight};
use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed, Waits},
};

/// Samples in the order in which they were taken, each with the call that it is of.
pub(crate) type Samples = Vec<(CallPath, Sample)>;

/// A call is in one `Skipped`, or gives one `Exited`. Then, unless that has a reason, it gives one
/// `Timed` or `Untimed`. Until it has, it counts as unfinished.
#[repr(u8)]
pub(crate) enum Sample {
    /// A report found the call open.
    SeenOpen(Option<StreamChoice>),
    /// Takes back a `SeenOpen`.
    NoLongerOpen,
    /// Calls that were not measured, which are cheap enough to be worth adding up on the way.
    Skipped {
        choice: Option<StreamChoice>,
        why: Untimed,
        calls: u64,
    },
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
    /// Follows the `Timed` or the `Exited` of a call that has a weight, with the time of each of the
    /// calls that it stands for.
    StandsFor(Weights, Clock, u64),
    Waited(Waits),
    /// The calls inside it on its stream overlapped, and their times add up to this much more than its own.
    Overlap(u64),
    /// A panic that began inside the call unwound it.
    Panicked,
    /// This argument named another stream than the first did.
    OtherStream(&'static str),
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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    Gpu,
    Host,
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

/// What has to be remembered about a call until its events are read.
pub(crate) struct TimedCall {
    pub key: CallKey,
    pub queue: Queue,
    pub workload: Workload,
    /// Whether a call inside it has it as its `outer`.
    pub has_inner: bool,
    /// This and the rest are set as the call ends.
    pub weights: Weights,
    pub path: CallPath,
    /// The nearest enclosing call that is timed on the same queue.
    pub outer: Option<CallKey>,
    /// The number of calls that its recorder had queued before it.
    pub order: u64,
    pub entered_ns: u64,
    pub host_ns: u64,
    pub gpu_time: GpuTime,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GpuTime {
    /// The end was not recorded. The call only hands the time of its inner calls outwards.
    NoEnd,
    Unread,
    Read(Result<u64, Untimed>),
}

impl TimedCall {
    pub const BLANK: Self = Self {
        key: CallKey::ROOT,
        queue: Queue { stream: StreamId { stream: 0, context: 0 }, thread: None },
        workload: Workload { flops: None, bytes: None },
        weights: Weights::NONE,
        has_inner: false,
        path: CallPath::ROOT,
        outer: None,
        order: 0,
        entered_ns: 0,
        host_ns: 0,
        gpu_time: GpuTime::NoEnd,
    };

    /// Compares the host's time in the call with when the stream reached its start. The stream can
    /// have waited for this thread only from then until the host left.
    pub fn waits(&self, reached_ns: u64, gpu_ns: u64) -> Waits {
        let before_ns = reached_ns.saturating_sub(self.entered_ns);
        let weighted = |ns: u64| (ns as f64 * f64::from(self.weights.in_waits)) as u64;
        Waits {
            gpu_ns: weighted(gpu_ns),
            idle_bound_ns: weighted(self.host_ns.saturating_sub(before_ns).min(gpu_ns)),
            host_ns: weighted(self.host_ns),
            host_waited_ns: weighted(if before_ns <= self.host_ns { before_ns } else { 0 }),
        }
    }
}

/// How many calls a measured one stands for.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(crate) struct Weights {
    /// A call that `every` picked has one even without a budget, in case one follows.
    pub weight: Weight,
    /// In the sample that tells who waited for whom, the calls that it stands for. Otherwise 0.
    pub in_waits: f32,
    /// The node of the nearest enclosing call on the same stream, if it is weighed.
    pub outer_node: u16,
    pub is_weighed: bool,
    pub is_under_budget: bool,
}

impl Weights {
    pub const NONE: Self = Self {
        weight: Weight { calls: 1.0, variance: 0.0 },
        in_waits: 0.0,
        outer_node: 0,
        is_weighed: false,
        is_under_budget: false,
    };

    /// Its weight in the sums of which only ratios are shown.
    pub fn in_rates(&self) -> f32 {
        if self.is_under_budget { self.weight.calls } else { 1.0 }
    }
}

/// The `flops` and `bytes` options.
#[derive(Clone, Copy)]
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
    pub read_from: ReadFrom,
    pub overlapped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadFrom {
    Pool,
    Allocations,
    Device,
    Custom,
}

impl MemoryUse {
    pub fn growth(self) -> u64 {
        self.peak.saturating_sub(self.at_entry)
    }

    pub fn retained(self) -> i64 {
        self.at_exit.wrapping_sub(self.at_entry) as i64
    }
}

/// Names a call in one recorder, and no later call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallKey(pub u64);

impl CallKey {
    /// What encloses an outermost call.
    pub const ROOT: Self = Self(0);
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
