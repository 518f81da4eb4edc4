//! The report's data model. Its field names are those of JSON version 1.

use std::collections::BTreeMap;

use super::{Histogram, timeline::Timeline};

/// Everything that a process measured. [`snapshot`](crate::snapshot) returns one.
///
/// ```
/// for row in gpu_timed::snapshot().functions {
///     println!("{}: {} calls, {:?} ns", row.name, row.calls, row.gpu.map(|gpu| gpu.total_ns));
/// }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Report {
    /// Always `"gpu-timed"`.
    pub format: String,
    /// The version of the format.
    pub version: u32,
    /// The process that was measured.
    pub process: Process,
    /// The machine that it ran on.
    pub machine: Machine,
    /// One row for each site, label and device.
    pub functions: Vec<Function>,
    /// The call paths, each after its parent.
    #[cfg_attr(feature = "_output", serde(default))]
    pub tree: Vec<TreeNode>,
    /// What a reader must know to trust the figures.
    #[cfg_attr(feature = "_output", serde(default))]
    pub notes: Vec<Note>,
    /// The processes behind a merged report, by rank. Empty in one process's own report.
    #[cfg_attr(feature = "_output", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub(crate) processes: Vec<Member>,
    #[cfg_attr(feature = "_output", serde(skip))]
    pub(crate) timeline: Option<Timeline>,
}

impl Report {
    pub(crate) const FORMAT: &str = "gpu-timed";
    pub(crate) const VERSION: u32 = 1;
}

impl Default for Report {
    fn default() -> Self {
        Self {
            format: Self::FORMAT.to_owned(),
            version: Self::VERSION,
            process: Process::default(),
            machine: Machine::default(),
            functions: Vec::new(),
            tree: Vec::new(),
            notes: Vec::new(),
            processes: Vec::new(),
            timeline: None,
        }
    }
}

/// The process of a [`Report`]. Its arguments stay out, since they can hold secrets.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "_output", serde(default))]
#[non_exhaustive]
pub struct Process {
    /// The process id.
    pub pid: u32,
    /// The rank in an MPI, Slurm or torchrun job.
    pub rank: Option<u32>,
    /// The executable's file name.
    pub program: String,
    /// The time since the first annotated call, or since the last [`reset`](crate::reset).
    pub wall_ns: u64,
}

/// A description of a machine. What could not be read is absent.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "_output", serde(default))]
#[non_exhaustive]
pub struct Machine {
    /// The host name.
    pub host: String,
    /// The operating system and its version.
    pub os: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// The version of the compiler that built the program.
    pub rustc: Option<String>,
    /// The version of this crate.
    pub gpu_timed: Option<String>,
    /// The CUDA version that the driver implements, such as `"12.8"`.
    pub driver: Option<String>,
    /// The visible devices.
    pub devices: Vec<Device>,
    /// The value of `CUDA_VISIBLE_DEVICES`.
    pub cuda_visible_devices: Option<String>,
}

/// One GPU of a [`Machine`].
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "_output", serde(default))]
#[non_exhaustive]
pub struct Device {
    /// The device's number in this process.
    pub index: u32,
    /// The name that the driver gives it.
    pub name: String,
    /// The major and minor compute capability.
    pub compute_capability: (u32, u32),
    /// The size of its memory.
    pub total_bytes: u64,
}

/// One row of a [`Report`]: the calls of one site, with one label, on one device.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Function {
    /// `module::[Type::]function`, or the `name` option.
    pub name: String,
    /// The text of the `label` option.
    pub label: Option<String>,
    /// The source file of the site.
    pub file: String,
    /// The line of the site.
    pub line: u32,
    /// The device's number, if the calls had a device.
    pub device: Option<u32>,
    /// The weakest way in which a call's stream was chosen.
    pub stream: Option<StreamChoice>,
    /// Every call: `gpu.count` plus the sum of `untimed`.
    pub calls: u64,
    /// The calls that have no GPU time, by reason.
    #[cfg_attr(feature = "_output", serde(default))]
    pub untimed: BTreeMap<String, u64>,
    /// The time on the stream, from entry to exit.
    pub gpu: Option<Times>,
    /// The time on the host's clock, from entry to exit.
    pub host: Option<Times>,
    /// The device memory in use during the calls.
    pub memory: Option<Memory>,
    /// The `flops` option's work over the GPU time that it took.
    pub flops_per_s: Option<f64>,
    /// The `bytes` option's work over the GPU time that it took.
    pub bytes_per_s: Option<f64>,
    #[cfg_attr(feature = "_output", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) flops: Option<Work>,
    #[cfg_attr(feature = "_output", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) bytes: Option<Work>,
    #[cfg_attr(feature = "_output", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub(crate) by_process: Vec<Part>,
    #[cfg_attr(feature = "_output", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) slowest: Option<Straggler>,
}

/// One of the processes behind a merged report.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Member {
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub program: String,
    pub wall_ns: u64,
}

/// One process's part of a merged row. Its times are scaled up for sampling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Part {
    /// An index into [`Report::processes`].
    pub process: usize,
    pub calls: u64,
    pub gpu_ns: Option<u64>,
    pub host_ns: Option<u64>,
    pub peak_bytes: Option<u64>,
}

/// The process that spent longest in a merged row, worked out for programs that read the JSON.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Straggler {
    pub rank: Option<u32>,
    pub pid: u32,
    /// Its total over the median process's.
    pub ratio: Option<f64>,
}

/// The two sums behind a rate, which merge where the rate does not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Work {
    pub amount: f64,
    pub ns: u64,
}

impl Work {
    pub fn per_second(self) -> Option<f64> {
        Some(self.amount * 1e9 / self.ns as f64).filter(|rate| rate.is_finite())
    }
}

/// How a call's stream was chosen, from the surest way to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "_output", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum StreamChoice {
    /// The `stream` option.
    Explicit,
    /// One of the function's arguments.
    Argument,
    /// The enclosing span.
    Inherited,
    /// [`set_default_stream`](crate::set_default_stream).
    Default,
    /// The one stream that the thread had named, or else the legacy stream.
    Guessed,
}

/// Why a call has no GPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Untimed {
    NoDevice,
    NoStream,
    Unsupported,
    Captured,
    SampledOut,
    Warmup,
    Discarded,
    Cancelled,
    Migrated,
    Overflow,
    Unfinished,
    Error,
}

impl Untimed {
    pub const ALL: [Self; 12] = [
        Self::NoDevice,
        Self::NoStream,
        Self::Unsupported,
        Self::Captured,
        Self::SampledOut,
        Self::Warmup,
        Self::Discarded,
        Self::Cancelled,
        Self::Migrated,
        Self::Overflow,
        Self::Unfinished,
        Self::Error,
    ];

    /// The key in [`Function::untimed`].
    pub fn key(self) -> &'static str {
        match self {
            Self::NoDevice => "no_device",
            Self::NoStream => "no_stream",
            Self::Unsupported => "unsupported",
            Self::Captured => "captured",
            Self::SampledOut => "sampled_out",
            Self::Warmup => "warmup",
            Self::Discarded => "discarded",
            Self::Cancelled => "cancelled",
            Self::Migrated => "migrated",
            Self::Overflow => "overflow",
            Self::Unfinished => "unfinished",
            Self::Error => "error",
        }
    }
}

/// The durations of a row's measured calls, on one clock.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "_output", serde(default))]
#[non_exhaustive]
pub struct Times {
    /// The calls that were measured.
    pub count: u64,
    /// Their sum, in which a recursive call counts once.
    pub total_ns: u64,
    /// Their sum, less the calls inside them (for GPU time, those on the same stream).
    pub self_ns: u64,
    /// The mean of every call.
    pub mean_ns: u64,
    /// The shortest call.
    pub min_ns: u64,
    /// The longest call.
    pub max_ns: u64,
    /// The median, within 1%.
    pub p50_ns: u64,
    /// The 95th percentile, within 1%.
    pub p95_ns: u64,
    /// The 99th percentile, within 1%.
    pub p99_ns: u64,
    /// The sum of every call, recursive ones too: the mean's numerator.
    pub(crate) sum_ns: u64,
    pub(crate) histogram: Histogram,
}

impl Times {
    /// Sets the mean and the percentiles from the fields that add up.
    pub(crate) fn derive(&mut self) {
        self.mean_ns = self.sum_ns.checked_div(self.count).unwrap_or(0);
        [self.p50_ns, self.p95_ns, self.p99_ns] = [50, 95, 99].map(|percent| {
            let estimate = self.histogram.percentile(percent).unwrap_or(self.mean_ns);
            estimate.max(self.min_ns).min(self.max_ns)
        });
    }
}

/// The device memory in use during a row's calls.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Memory {
    /// `"pool"` or `"custom"`, whose peaks are exact, or `"device"`, whose peaks are lower bounds.
    pub source: String,
    /// The calls that were measured.
    pub count: u64,
    /// The highest use during any one call.
    pub peak_bytes: u64,
    /// The highest rise above the use at entry.
    pub growth_bytes: u64,
    /// The use as the body ends minus the use at entry, summed over the calls.
    pub retained_bytes: i64,
    /// Whether another thread's or task's span was open on the device during a call.
    #[cfg_attr(feature = "_output", serde(default))]
    pub overlapped: bool,
}

/// The calls of one row that came by one call path.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "_output", serde(default))]
#[non_exhaustive]
pub struct TreeNode {
    /// An index into [`Report::functions`].
    pub function: usize,
    /// An index into [`Report::tree`].
    pub parent: Option<usize>,
    /// Every call, timed or not.
    pub calls: u64,
    /// The calls that sampling left out.
    pub sampled_out: u64,
    /// The calls that have a GPU time.
    pub gpu_count: u64,
    /// Their GPU time.
    pub gpu_total_ns: Option<u64>,
    /// Their GPU time, less the calls inside them on the same stream.
    pub gpu_self_ns: Option<u64>,
    /// The calls that have a host time.
    pub host_count: u64,
    /// Their host time.
    pub host_total_ns: Option<u64>,
    /// Their host time, less the calls inside them.
    pub host_self_ns: Option<u64>,
    /// The highest memory use during a call in which the use rose.
    pub peak_bytes: Option<u64>,
}

/// Something that a reader must know about the figures.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "_output", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Note {
    /// A stable key, such as `"guessed_stream"`.
    pub kind: String,
    /// The note, for a person.
    pub text: String,
}
