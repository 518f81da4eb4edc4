//! The most recent calls one by one, on one clock: nanoseconds since the first annotated call.

use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Timeline {
    pub tracks: Vec<Track>,
    /// In no particular order. A slice may stick out of its parent by the clocks' error, and the
    /// slices of concurrent tasks may overlap on one track without nesting.
    pub slices: Vec<Slice>,
    pub memory: Vec<MemorySample>,
    /// In the kernels mode, the kernels, copies and fills, in no particular order.
    pub work: Vec<DeviceWork>,
    /// The older slices and samples that made room for these.
    pub dropped_slices: u64,
    pub dropped_samples: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Track {
    Thread { id: u64, name: String },
    Stream { device: u32, name: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slice {
    /// An index into the report's rows.
    pub function: usize,
    /// An index into [`Timeline::tracks`].
    pub track: usize,
    pub start_ns: u64,
    pub duration_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MemorySample {
    pub device: u32,
    pub at_ns: u64,
    pub used_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceWork {
    pub name: Arc<str>,
    /// The size of a copy or a fill. A kernel has none.
    pub bytes: Option<u64>,
    pub device: u32,
    /// CUPTI's number for the stream.
    pub stream: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// Its innermost row: for a graph's node, the one that it was captured in.
    pub function: Option<usize>,
    pub launch: Option<LaunchPoint>,
}

/// The driver call that queued some work, if it was made in a span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LaunchPoint {
    pub function: usize,
    pub thread: u64,
    pub at_ns: u64,
}
