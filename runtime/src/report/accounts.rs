//! The part of the data model that is about one process's devices and threads, and not about a row.

use super::{Deserialize, Serialize};

/// Where a device's time went. Computing, the two exposed parts and idle add up to the window.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// The device's number in its process.
    pub device: u32,
    /// From the start of the device's first work to the end of its last.
    pub window_ns: u64,
    /// The time for which a kernel ran that is not communication.
    pub compute_ns: u64,
    /// The time for which a kernel ran whose name starts with `nccl`.
    pub communication_ns: u64,
    /// The part of that in which nothing computed.
    pub exposed_communication_ns: u64,
    /// The time for which only copies and fills ran.
    pub exposed_copy_ns: u64,
    /// The rest of the window.
    pub idle_ns: u64,
    /// The idle time in which no thread was in a span.
    pub idle_outside_ns: u64,
    /// The idle time by row, the longest first. Threads overlap, so it can add up to more than `idle_ns`.
    pub idle_during: Vec<IdleDuring>,
}

/// The time for which a device was idle while a row was the innermost span of at least one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IdleDuring {
    /// An index into [`Report::functions`](super::Report::functions).
    pub function: usize,
    /// The idle time.
    pub ns: u64,
}

/// A device's memory at the time of the report.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceMemory {
    pub device: u32,
    pub in_use_bytes: u64,
    /// What the allocator has taken from the device, if it tells.
    pub reserved_bytes: Option<u64>,
    /// The highest use. Only the kernels mode has this and the holders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    /// What they leave of the use and of the peak was allocated before the first annotated call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
}

/// What was allocated on one device while a row was the innermost span, or in no span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub function: Option<usize>,
    pub held_bytes: u64,
    pub held_at_peak_bytes: u64,
}

/// The allocations that a device refused at one place. The sizes are those of the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailedAllocation {
    /// The innermost row, as an index into [`Report::functions`](super::Report::functions).
    pub function: Option<usize>,
    /// The rows of all the spans that were open, the outermost first.
    pub path: Vec<usize>,
    /// The device's number.
    pub device: u32,
    /// The size that was asked for.
    pub bytes: u64,
    /// What the process had in use on the device.
    pub in_use_bytes: u64,
    /// What it had reserved there, if that is known.
    pub reserved_bytes: Option<u64>,
    /// How many were refused.
    pub count: u64,
}

/// A call that has not returned.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpenCall {
    /// Its row and those of its callers, the outermost first.
    pub path: Vec<usize>,
    /// The number of the thread that it began on.
    pub thread: u64,
    /// The time since it began.
    pub age_ns: u64,
}

/// These lists of one process, which a merged report keeps apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Accounts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<DeviceMemory>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_allocations: Vec<FailedAllocation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open_calls: Vec<OpenCall>,
}
