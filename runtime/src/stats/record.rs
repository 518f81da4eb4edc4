//! The plain records that threads and sources give the reader.

use std::num::NonZeroU64;

use super::tree::NodeId;
use crate::report::{StreamChoice, Untimed};

/// What a thread notes in its journal. Each comes with its time on the host's clock.
#[derive(Clone, Copy)]
pub(crate) enum Record {
    /// The journal's later records are of the thread with this number.
    Thread(u32),
    /// The calls that it enters from now on are on this stream.
    OnStream(Stream),
    Entered(Entry),
    Weighed(CallId, Weighing),
    Workload(CallId, Owner, Workload),
    /// This argument named another stream than the first did.
    OtherStream(CallPath, &'static str),
    /// The call has replaced its caller, as in `guard = span!(…)`, and has this path.
    Replaced(CallId, CallPath),
    Memory(CallId, MemoryUse),
    Exited(Exit),
    /// The journal's tally with this index stood at this mark, and counts these calls from now on.
    Tallied(u16, TallyMark, Tallied),
    /// A call that was left out has ended in a trace. It began at this time, unless that is 0.
    LeftOutInTrace(CallPath, u64),

    /// Whether a trace is going on from now.
    Tracing(bool),
    /// CUPTI makes no more records. A graph's next replay spoils those that it still has.
    RecordsStopped,
    /// Whether the program has recording on from now.
    Recording(bool),
    /// The thread's innermost span has changed, other than by an entry or an exit.
    Turned(NodeId),
    /// The innermost span of another journal's thread, as tracing starts.
    FoundIn {
        journal: usize,
        node: NodeId,
    },
    /// The thread has had a processor for this long in all.
    Ran(u64),
    /// Its time is that at which the driver call began.
    Launched(Launch),
    /// A driver call that queued no work took this long.
    Called(Owner, HostPart, u64),
    NodeCaptured(u64, NodeId),
    /// An executable graph runs clones of the captured nodes.
    NodeCloned {
        node: u64,
        original: u64,
    },
    Allocation(Change),
    DeviceRead(u32, Levels),
}

/// Names one call. The low bits are the index of its slot, and the rest count the slot's uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(pub u64);

impl CallId {
    pub const NONE: Self = Self(0);
    pub const SLOTS: u64 = 1 << 24;

    #[inline]
    pub fn slot(self) -> usize {
        (self.0 % Self::SLOTS) as usize
    }
}

/// Where a call is counted. It is one word, since copying fields that were just written one by one
/// stalls the processor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CallPath(pub u64);

impl CallPath {
    pub const MEASUREMENTS: u32 = 1 << 24;

    #[inline]
    pub fn new(node: NodeId, repeats_node: bool, resets: u16, measurement: u32) -> Self {
        let low = u64::from(node) << 1 | u64::from(repeats_node);
        Self(u64::from(measurement) << 40 | u64::from(resets) << 24 | low)
    }

    #[inline]
    pub fn node(self) -> NodeId {
        (self.0 as u32 & 0xff_ffff) >> 1
    }

    /// Whether its caller is on the same node, as when a function calls itself.
    #[inline]
    pub fn repeats_node(self) -> bool {
        self.0 & 1 == 1
    }

    /// The number of resets before it began. After another, it no longer counts.
    #[inline]
    pub fn resets(self) -> u16 {
        (self.0 >> 24) as u16
    }

    /// The number of the innermost [`measure`](crate::measure) around it, or 0.
    #[inline]
    pub fn measurement(self) -> u32 {
        (self.0 >> 40) as u32
    }

    /// For a path that is in none.
    #[inline]
    pub fn in_measurement(self, measurement: u32) -> Self {
        Self(u64::from(measurement) << 40 | self.0)
    }

    pub fn moved_to(self, node: NodeId, repeats_node: bool) -> Self {
        Self::new(node, repeats_node, self.resets(), self.measurement())
    }
}

/// The spans that a driver call's work belongs to. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Owner {
    pub node: NodeId,
    pub measurement: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub call: CallId,
    /// The nearest measured call around it.
    pub caller: CallId,
    pub path: CallPath,
    pub choice: Option<StreamChoice>,
    /// Where its GPU time will come from, or why it has none.
    pub timing: Result<Timing, Untimed>,
    /// Whether the reader is to work out its memory figures from the allocations.
    pub follows_memory: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    Events,
    Records,
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub call: CallId,
    /// The thread's innermost span from now on.
    pub back_in: NodeId,
    /// Why the call has no GPU time after all.
    pub untimed: Option<Untimed>,
    /// It was discarded or cancelled, and has no figures.
    pub is_dropped: bool,
    pub has_panicked: bool,
    /// It has run on more than one thread.
    pub has_moved: bool,
    /// Whether the call directly around it is still open, if that may be one that was left out.
    pub is_enclosed: bool,
}

/// The calls that one of a journal's tallies counts. They are too many and too alike for a record each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tallied {
    pub path: CallPath,
    pub choice: Option<StreamChoice>,
    pub stage: Stage,
}

impl Tallied {
    /// Two words that tell it from any other, and compare quickly.
    #[inline(always)]
    pub fn key(self) -> (u64, u16) {
        let stage = match self.stage {
            Stage::Ended(why, has_panicked) => why as u8 + 64 * u8::from(has_panicked),
            Stage::Began => 128,
            Stage::Moved => 129,
        };
        (self.path.0, u16::from_le_bytes([self.choice.map_or(5, |it| it as u8), stage]))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Stage {
    Began,
    /// It has begun again on another path.
    #[default]
    Moved,
    /// It was left out, and has ended, perhaps by a panic.
    Ended(Untimed, bool),
}

/// A tally's calls since it last started again, and in the high bits how often it has.
#[derive(Clone, Copy, Default)]
pub(crate) struct TallyMark(pub u64);

impl TallyMark {
    const CALLS: u64 = 1 << 48;

    #[inline]
    pub fn has_calls(self) -> bool {
        !self.0.is_multiple_of(Self::CALLS)
    }

    pub fn restarted(self) -> Self {
        Self((self.0 | (Self::CALLS - 1)).wrapping_add(1))
    }

    /// `None` unless it is the later mark, with no new start between them.
    pub fn calls_since(self, other: Self) -> Option<u64> {
        self.0.checked_sub(other.0).filter(|_| self.0 ^ other.0 < Self::CALLS)
    }
}

/// What a measured call counts for in an estimate, after Horvitz and Thompson.
#[derive(Clone, Copy)]
pub(crate) struct Weight {
    /// One over its chance of being timed: itself, and the calls that it stands for.
    pub calls: f32,
    /// Times the square of its duration, this is what it adds to the variance of a total.
    pub variance: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct Weighing {
    pub weight: Weight,
    /// If not, `every` picked the call.
    pub is_under_budget: bool,
    /// The node of the nearest call around it on its stream, measured or not, if that is known.
    pub outer_on_stream: Option<NodeId>,
}

/// The `flops` and `bytes` options. One that was not given is NaN.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub amounts: [f64; 2],
    /// Whether it also counts against the kernel time, and if so when.
    pub runs: Option<Runs>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Runs {
    Now,
    AtEachReplay,
}

/// A stream as an order of work, by the driver's handles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub stream: usize,
    pub context: usize,
    /// The thread, if the handle means another stream on each. Otherwise 0.
    pub thread: u32,
}

impl Queue {
    pub const LEGACY: usize = 1;
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stream {
    pub queue: Queue,
    /// While records are on: it, and a stream that it always waits for.
    pub traced: [TracedStream; 2],
}

/// CUPTI's numbers for a context, and for one of its streams.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TracedStream {
    pub context: u32,
    pub number: u32,
}

/// When a stream reached a call's entry, on the host's clock, and how long it took to reach the exit.
#[derive(Clone, Copy)]
pub(crate) struct StreamTime {
    pub start_ns: Option<u64>,
    /// If not, the start may be too early.
    pub is_start_sure: bool,
    pub ns: u64,
}

/// What spans cost, as measured so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct SpanCosts {
    /// What a span's events add to the time of a call around it, and how much more if the stream is behind.
    pub to_caller_ns: u64,
    pub more_if_behind_ns: u64,
    /// What they add to the call's own GPU time.
    pub to_itself_ns: u64,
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

/// A reading of a whole device's memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Levels {
    /// Unknown on a thread without one of the device's contexts.
    pub device_bytes: Option<NonZeroU64>,
    pub graph_bytes: u64,
    pub pool_used_bytes: u64,
    pub pool_reserved_bytes: u64,
}

/// What an allocator's driver call did.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// `key` is the address, or for [`Allocator::Mapped`] the handle.
    Allocated {
        key: u64,
        bytes: u64,
        device: u16,
        from: Allocator,
        node: NodeId,
    },
    Refused {
        bytes: u64,
        device: u16,
        node: NodeId,
    },
    /// Noted as the call begins, since another thread may be given the memory before it returns.
    Freeing(u64),
    /// The thread's last free failed, or was captured into a graph.
    NotFreed,
    /// What the device's current pool had in use after the thread's last free.
    PoolLeft {
        device: u16,
        bytes: u64,
    },
    Mapped {
        address: u64,
        handle: u64,
    },
    Unmapping {
        address: u64,
        bytes: u64,
    },
    Releasing(u64),
    /// The context with this [`Allocator::Context`] number has taken its allocations with it.
    ContextEnded(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Allocator {
    CurrentPool,
    OtherPool,
    /// `cuMemAlloc`, in the context with this number.
    Context(u32),
    /// `cuMemCreate`.
    Mapped,
}

/// A driver call that queued work.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    /// The id that the records of its work carry.
    pub id: u32,
    pub kind: LaunchKind,
    pub owner: Owner,
    /// False after a trace, and outside spans while recording is off.
    pub is_counted: bool,
    /// Whether its host time counts. That of a call inside another driver call does not.
    pub is_outermost: bool,
    pub returned_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaunchKind {
    Kernel,
    Graph,
    Copy,
    Fill,
}

/// What the host's time in a driver call counts as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostPart {
    Launching,
    Allocating,
    Loading,
    Copying,
    Synchronizing,
}

/// CUPTI's record of one kernel, copy or fill.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// The id of its launch. All the nodes of a graph's replay share one.
    pub launch: u32,
    pub kind: WorkKind,
    /// On CUPTI's clock. Both are 0 if it has no times.
    pub start_ns: u64,
    pub end_ns: u64,
    pub device: u16,
    pub stream: TracedStream,
    /// 0 unless it is a graph's node.
    pub graph_node: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum WorkKind {
    Kernel { name: NameId, communicates: bool, grid: [u32; 3], block: [u16; 3] },
    Transfer { transfer: Transfer, count: u32, bytes: u64, is_pageable: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transfer {
    ToDevice,
    ToHost,
    OnDevice,
    Fill,
}

/// The number of a kernel's name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NameId(pub u16);

impl NameId {
    /// Stands for the kernels that a table has no room for.
    pub const OTHERS: Self = Self(u16::MAX);
}
