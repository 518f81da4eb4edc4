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
    /// The time for which a collective's kernel ran.
    pub communication_ns: u64,
    /// The part of that in which nothing computed.
    pub exposed_communication_ns: u64,
    /// The time for which only copies and fills ran.
    pub exposed_copy_ns: u64,
    /// The rest of the window.
    pub idle_ns: u64,
    /// The traced time before the window and after it. An older report lacks this and the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused_ns: Option<u64>,
    /// The part of `idle_ns` in which the work that ended the gap had already been launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_ns: Option<u64>,
    /// The number of such gaps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_gaps: Option<u64>,
    /// The rest of `idle_ns` and `unused_ns`, where the host was in no span.
    pub idle_outside_ns: u64,
    /// That rest by the row that the host was in, the longest first. Each moment counts once. In an
    /// older report, a row has all the idle time in which it was any thread's innermost span.
    pub idle_during: Vec<IdleDuring>,
    /// How long before the report the account ends, because records had not come.
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) behind_ns: u64,
}

impl Gpu {
    /// The start of an account by cause: `Gpu { device, window_ns, …, ..Gpu::with_causes(…) }`.
    #[cfg_attr(not(recording), expect(dead_code, reason = "only the recorder makes accounts"))]
    pub(crate) fn with_causes(unused_ns: u64, queued_ns: u64, queued_gaps: u64) -> Self {
        let [unused_ns, queued_ns, queued_gaps] = [unused_ns, queued_ns, queued_gaps].map(Some);
        Self { unused_ns, queued_ns, queued_gaps, ..Self::default() }
    }
}

/// The time for which a device had no work while the host was in one row.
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
    #[serde(flatten)]
    pub now: MemoryLevel,
    /// As read at or soon after the highest use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_peak: Option<MemoryLevel>,
    /// The highest use. Only the kernels mode has this and the holders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    /// Bytes that no holder accounts for were allocated before the first annotated call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub growing: Vec<Growth>,
}

/// A device's memory at one moment, as in the fields of [`FailedAllocation`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MemoryLevel {
    pub in_use_bytes: u64,
    pub reserved_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapped_bytes: Option<u64>,
}

/// A rise in memory that went on through the later half of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Growth {
    /// The row that allocated it. With none, it is the device's use as a whole.
    pub function: Option<usize>,
    /// The row whose calls it rose with, and their number.
    pub step: usize,
    pub calls: u64,
    /// The rise for each of those calls.
    pub bytes: u64,
}

/// What was allocated on one device while a row was the innermost span, or in no span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub function: Option<usize>,
    pub held_bytes: u64,
    pub held_at_peak_bytes: u64,
}

/// The allocations that a device refused at one place. The sizes are those of the latest.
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
    /// All that was in use on the device, by any process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_bytes: Option<u64>,
    /// What graphs had reserved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_bytes: Option<u64>,
    /// What `cuMemCreate` had taken. It is a part of `in_use_bytes` and of `reserved_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapped_bytes: Option<u64>,
    /// How many were refused.
    pub count: u64,
    /// Whether this entry stands for all the places that there was no room to list.
    #[serde(skip_serializing_if = "super::is_default")]
    pub is_rest: bool,
}

/// The calls by one path that have not returned, and have no open call inside them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpenCall {
    /// Their row and those of their callers, the outermost first.
    pub path: Vec<usize>,
    /// The number of the thread that the oldest began on.
    pub thread: u64,
    /// The time since the oldest began.
    pub age_ns: u64,
    /// How many there are. It is 0 in an older report, which lists single calls, outer ones too.
    #[serde(skip_serializing_if = "super::is_default")]
    pub count: u64,
}

/// One process's lists of the above. A merged report keeps each process's apart.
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
