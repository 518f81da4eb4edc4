//! The part of the data model that only the kernels mode fills.

use super::{Deserialize, Serialize, estimated::Histogram};

/// The work that some calls gave the GPU, on any stream, and their waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Launched {
    /// The kernels that ran, each replay of a graph's node among them.
    pub kernels: u64,
    /// The sum of their lengths. Kernels that ran at the same time each count in full.
    pub kernel_ns: u64,
    /// The copies from the host to a device.
    pub h2d_count: u64,
    /// Their size.
    pub h2d_bytes: u64,
    /// Their time on the device.
    pub h2d_ns: u64,
    /// The copies from a device to the host.
    pub d2h_count: u64,
    /// Their size.
    pub d2h_bytes: u64,
    /// Their time on the device.
    pub d2h_ns: u64,
    /// The copies within a device, or between two.
    pub d2d_count: u64,
    /// Their size.
    pub d2d_bytes: u64,
    /// Their time on the device.
    pub d2d_ns: u64,
    /// The fills of device memory.
    pub memset_count: u64,
    /// Their size.
    pub memset_bytes: u64,
    /// Their time on the device.
    pub memset_ns: u64,
    /// The calls that synchronise a context, a stream or an event.
    pub syncs: u64,
    /// The host's time in those calls, and in the calls that copy.
    pub blocked_ns: u64,
    /// The host's time in launches.
    pub launch_ns: u64,
    /// The host's time in allocations and frees.
    pub allocate_ns: u64,
    /// The host's time in loading modules and functions. Each moment is in one of these four times.
    pub load_ns: u64,
    /// The bytes that were copied to or from pageable memory.
    pub pageable_bytes: u64,
}

/// The runs of one kernel whose innermost span was one row's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Kernel {
    /// Its name, demangled.
    pub name: String,
    /// An index into [`Report::functions`](super::Report::functions), or `None` outside spans.
    pub function: Option<usize>,
    /// How often it ran.
    pub count: u64,
    /// The sum of its lengths.
    pub total_ns: u64,
    /// Its longest run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ns: Option<u64>,
    /// The median, within 1%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50_ns: Option<u64>,
    /// The 95th percentile, within 1%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p95_ns: Option<u64>,
    /// The blocks of its longest run, in x, y and z.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grid: Option<[u32; 3]>,
    /// The threads in each of those blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) histogram: Histogram,
}

/// The work that the figures lack, since CUPTI has given no record of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Unrecorded {
    /// The launches whose records are lost for good, or came without times.
    pub missing: u64,
    /// The launches whose records may still come, for a later report.
    pub late: u64,
    /// The records that were set aside, since their times were impossible.
    #[serde(skip_serializing_if = "super::is_default")]
    pub bad: u64,
    /// Whether CUPTI has stopped with an error. The launches since then are not even counted.
    pub has_failed: bool,
}

/// The calls that a row's launched work is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Traced {
    /// Those that ran their work at once: not captured, and not left to their callers as warm-up.
    pub calls: u64,
    /// The time that the busy time is a part of.
    pub elapsed_ns: u64,
    /// The time that the host's time in launches and the like is a part of.
    pub host_ns: u64,
}
