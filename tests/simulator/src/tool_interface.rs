//! What passes between the simulator and a tracing tool, as between the driver and CUPTI.
//!
//! The CUPTI stand-in includes this file. Both are built by one compiler, so they share Rust types.

use std::ffi::CStr;

/// The tool's functions. They run on the thread of the driver call, with no lock held.
pub struct Tool {
    pub entered: fn(&ApiCall),
    pub exited: fn(&ApiCall, result: i32),
    pub notice: fn(&Notice),
}

/// The simulator's functions, which `cuSimTools` returns.
pub struct Driver {
    /// Fails unless CUDA has started.
    pub attach: fn(&'static Tool) -> bool,
    pub call_names: fn() -> &'static [&'static str],
    pub device_of: fn(context: u64) -> Option<u32>,
    /// The GPU's clock, or `None` once the driver has shut down.
    pub now_ns: fn() -> Option<u64>,
    /// Where a moment lies on that clock, or `None` while a stall holds it up.
    pub resolve: fn(Moment) -> Option<u64>,
    /// Sets whether this thread is in a callback, where it may not call CUDA. Gives the old value.
    pub set_in_callback: fn(bool) -> bool,
    pub violation: fn(&str) -> !,
}

pub struct ApiCall {
    /// An index into [`Driver::call_names`].
    pub index: usize,
    /// The arguments, as a C struct.
    pub parameters: *const u8,
    pub context: u64,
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
    },
    Upload {
        bytes: u64,
    },
    Download {
        bytes: u64,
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
