//! What passes between the simulator and a tracing tool, as between the driver and CUPTI.
//!
//! The CUPTI stand-in includes this file. Both are built by one compiler, so they share Rust types.

use std::{ffi::CStr, time::Duration};

/// The tool's functions. They run on the thread of the driver call, with no lock held.
pub struct Tool {
    pub entered: fn(&mut ApiCall),
    pub notice: fn(&ApiCall, &Notice),
    pub exited: fn(&mut ApiCall, result: i32),
}

/// The simulator's functions, which `cuSimTools` returns.
pub struct Driver {
    /// Fails unless CUDA has started.
    pub attach: fn(&'static Tool) -> bool,
    pub set_tracing: fn(Tracing),
    /// Waits this long, and names a call that overlapped the wait: one on a graph or a capture, or
    /// a launch that began after records were first on.
    pub overlapping_call: fn(Duration) -> Option<&'static str>,
    pub call_names: fn() -> &'static [&'static str],
    /// A context's device, and the id that its records carry.
    pub device_and_id: fn(context: u64) -> Option<(u32, u32)>,
    /// The id that a stream's records carry. The context may be 0.
    pub stream_id: fn(context: u64, stream: u64) -> Option<u32>,
    /// The GPU's clock, or `None` once the driver has shut down.
    pub now_ns: fn() -> Option<u64>,
    /// Where a moment lies on that clock, or `None` while a stall holds it up.
    pub resolve: fn(Moment) -> Option<u64>,
    /// Sets which callback this thread is in, and gives the old value.
    pub set_callback: fn(Option<Callback>) -> Option<Callback>,
    pub violation: fn(&str) -> !,
}

/// How far the tool has gone, which decides what it costs.
#[derive(Clone, Copy, PartialEq)]
pub enum Tracing {
    Never,
    Subscribed,
    Recording,
    HasRecorded,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Callback {
    /// After a driver call. It may make the driver's queries.
    Exit,
    /// It may not call CUDA at all.
    Other,
}

pub struct ApiCall {
    /// An index into [`Driver::call_names`].
    pub index: usize,
    /// The arguments, as a C struct.
    pub parameters: *const u8,
    /// The thread's current context, or 0, whichever context the call works in.
    pub context: u64,
    pub kept: Kept,
}

/// What the tool keeps from a call's entry to its exit.
#[derive(Default)]
pub struct Kept {
    pub correlation: u32,
    /// The subscriber's own.
    pub correlation_data: u64,
    pub has_callbacks: bool,
    /// A bit for each kind of record that was on as the call began.
    pub kinds: u64,
}

#[derive(Clone, Copy)]
pub struct Moment {
    pub ns: u64,
    /// How many stalls had ended when the work was queued.
    pub stalls: usize,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Kernel {
        name: &'static CStr,
        grid: [u32; 3],
        block: [u32; 3],
    },
    Upload {
        bytes: u64,
        is_pinned: bool,
    },
    Download {
        bytes: u64,
        is_pinned: bool,
    },
    Copy {
        bytes: u64,
    },
    /// Several copies within a device, which the driver has made one piece of work.
    Batch {
        bytes: u64,
        copies: u64,
    },
    PeerCopy {
        bytes: u64,
    },
    Fill {
        bytes: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Queued {
    pub operation: Operation,
    pub start: Moment,
    pub end: Moment,
    /// By how much its record's times are too early.
    pub early_ns: u64,
    pub device: u32,
    pub context: u32,
    pub stream: u32,
    /// 0 outside a graph.
    pub node: u64,
}

/// Something that a driver call did.
#[derive(Clone, Copy)]
pub enum Notice {
    Queued(Queued),
    NodeCreated(u64),
    NodeCloned { node: u64, original: u64 },
    NodeDestroyed(u64),
    ContextDestroyed(u64),
}
