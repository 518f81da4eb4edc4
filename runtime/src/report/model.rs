//! The report's data model. Its field names are those of JSON version 1.

use std::{collections::BTreeMap, sync::Arc};

use super::accounts::{Accounts, DeviceMemory, FailedAllocation, Gpu, OpenCall};
use super::estimated::{Estimated, EstimatedSums, Histogram, LeftOut};
use super::launched::{Kernel, Launched, Traced, Unrecorded};
use super::{Deserialize, Serialize, timeline::Timeline};

/// Everything that a process measured. [`snapshot`](crate::snapshot) returns one.
///
/// ```
/// for row in gpu_timed::snapshot().functions {
///     println!("{}: {} calls, {:?} ns", row.name, row.calls, row.gpu.map(|gpu| gpu.total_ns));
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    #[serde(default)]
    pub tree: Vec<TreeNode>,
    /// What a reader must know to trust the figures.
    #[serde(default)]
    pub notes: Vec<Note>,
    /// In the kernels mode, the work that was launched in no span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outside_spans: Option<Launched>,
    /// In the kernels mode, each kernel under each innermost row, the longest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<Kernel>>,
    /// In the kernels mode, the work that its figures lack, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unrecorded: Option<Unrecorded>,
    /// In the kernels mode, where each device's time went.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) memory: Vec<DeviceMemory>,
    /// In the kernels mode, the places at which a device refused memory, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_allocations: Vec<FailedAllocation>,
    /// Each thread's or task's innermost call that has not returned, by path, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_calls: Vec<OpenCall>,
    /// The processes behind a merged report, by rank. Empty in one process's own report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) processes: Vec<Member>,
    /// The index of the one that the others waited for in their collectives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) late_process: Option<usize>,
    /// The number of the device that this process's others waited for in their collectives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_device: Option<u32>,
    #[serde(skip)]
    pub(crate) timeline: Option<Arc<Timeline>>,
}

impl Report {
    pub(crate) const FORMAT: &str = "gpu-timed";
    pub(crate) const VERSION: u32 = 1;

    /// The row with this whole name, or whose name ends in `::` and this. It is `None` unless
    /// exactly one row that ran matches, so a site with several labels or devices needs
    /// [`functions`](Self::functions).
    ///
    /// ```
    /// if let Some(row) = gpu_timed::snapshot().function("Model::forward") {
    ///     println!("{} calls", row.calls);
    /// }
    /// ```
    #[must_use]
    pub fn function(&self, name: &str) -> Option<&Function> {
        let is_match = |row: &&Function| {
            let start = row.name.strip_suffix(name);
            row.calls > 0 && start.is_some_and(|start| start.is_empty() || start.ends_with("::"))
        };
        let mut matches = self.functions.iter().filter(is_match);
        matches.next().filter(|_| matches.next().is_none())
    }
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
            outside_spans: None,
            kernels: None,
            unrecorded: None,
            gpus: Vec::new(),
            memory: Vec::new(),
            failed_allocations: Vec::new(),
            open_calls: Vec::new(),
            processes: Vec::new(),
            late_process: None,
            late_device: None,
            timeline: None,
        }
    }
}

/// The process of a [`Report`]. Its arguments stay out, since they can hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    /// When that time began, unless it was at the first annotated call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) began_ns: Option<u64>,
    /// The part of `wall_ns` in which kernels were traced, if they were not traced throughout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) traced_ns: Option<u64>,
    /// The time from each stream's first call to its last, summed. The time in spans cannot be more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) streams_ns: Option<u64>,
    /// In a file that is rewritten at intervals, the time until the next. The last has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next_in_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) copy: Option<RuntimeCopy>,
}

/// Which of a process's copies of the runtime made a report. Each annotated library has its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuntimeCopy {
    /// Random, and the same for all copies in the process.
    pub process_id: String,
    pub number: u32,
}

/// A description of a machine. What could not be read is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    /// The most that its memory can move: twice the clock times the width of the bus.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes_per_s: Option<u64>,
}

/// One row of a [`Report`]: the calls of one site, with one label, on one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// The header of the `impl` around the site, such as `Dense<f32>`, which the name shortens.
    #[serde(rename = "impl", default, skip_serializing_if = "Option::is_none")]
    pub(crate) in_impl: Option<String>,
    /// How many labels were rolled up into this row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) merged_labels: Option<usize>,
    /// The one of them that stands out, and its total over the median label's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) slowest_label: Option<(String, f64)>,
    /// The device's number, if the calls had a device.
    pub device: Option<u32>,
    /// The weakest way in which a call's stream was chosen.
    pub stream: Option<StreamChoice>,
    /// Every call: `gpu.count` plus the sum of `untimed`.
    pub calls: u64,
    /// The calls that have no GPU time, by reason.
    #[serde(default)]
    pub untimed: BTreeMap<String, u64>,
    /// The timed calls during which an unrelated call began or ended on their stream.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub(crate) shared_calls: u64,
    /// The time on the stream, from entry to exit.
    pub gpu: Option<Times>,
    /// The time on the host's clock, from entry to exit.
    pub host: Option<Times>,
    /// The device memory in use during the calls.
    pub memory: Option<Memory>,
    /// The `flops` option's work over its GPU time, or in the kernels mode over its kernels' time.
    pub flops_per_s: Option<f64>,
    /// The same for the `bytes` option.
    pub bytes_per_s: Option<f64>,
    /// In the kernels mode, the work launched in the calls and their callees. A recursion counts once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launched: Option<Launched>,
    /// The part of `launched` whose innermost span is this row's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub self_launched: Option<Launched>,
    /// The time for which at least one kernel, copy or fill of `launched` was running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_ns: Option<u64>,
    /// Whether its calls overlapped each other in time, so that `busy_ns` is no share of their sum.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) concurrent: bool,
    /// The launches of graphs that ran work which was captured in its calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replays: Option<u64>,
    /// In the kernels mode, the bytes allocated while it was the innermost span, and not yet freed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_bytes: Option<u64>,
    /// The same, at the moment when the device's use was highest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_at_peak_bytes: Option<u64>,
    /// If `held_bytes` keeps rising, by how much for each outermost call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growing_bytes: Option<u64>,
    /// The calls that `launched` covers, if only some processes or a part of the run was traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) traced: Option<Traced>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) flops: Option<Work>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bytes: Option<Work>,
    /// The amounts that belong to `launched`, with the replays of captured calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) launched_flops: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) launched_bytes: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) waits: Option<Waits>,
    /// Where the stream was guessed: the types of the arguments, none of which named one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) argument_types: Vec<String>,
    /// An argument that named another stream than the one that was timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) other_stream: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) by_process: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) slowest: Option<Straggler>,
}

/// Who waited for whom in a row's timed calls. Under a budget each is weighted by
/// the calls that it stands for, so only the ratios of these sums mean anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Waits {
    pub gpu_ns: u64,
    /// The part of `gpu_ns` before the host left the call. Only then can the stream have been idle.
    pub idle_bound_ns: u64,
    pub host_ns: u64,
    /// The part of `host_ns` before the stream reached the call, in the calls that were still open
    /// when it did.
    pub host_waited_ns: u64,
}

/// One of the processes behind a merged report.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Member {
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub program: String,
    pub wall_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traced_ns: Option<u64>,
    /// Whether so many records are missing that its devices' accounts mean nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_records: bool,
    #[serde(flatten)]
    pub accounts: Accounts,
}

/// One process's part of a merged row. Its times are those that its own table shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Part {
    /// An index into [`Report::processes`].
    pub process: usize,
    pub calls: u64,
    pub gpu_ns: Option<u64>,
    pub host_ns: Option<u64>,
    pub peak_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_self_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_self_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub gpu_error_ns: u64,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub host_error_ns: u64,
}

/// The process that spent longest in a merged row, worked out for programs that read the JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Straggler {
    pub rank: Option<u32>,
    pub pid: u32,
    /// Its total over the median process's.
    pub ratio: Option<f64>,
}

/// The two sums behind a rate, which merge where the rate does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    pub amount: f64,
    pub ns: u64,
}

/// How a call's stream was chosen, from the surest way to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// The one stream that the thread had named, or else the thread's own default stream.
    Guessed,
}

/// The durations of a row's measured calls, on one clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    /// The part of `total_ns` by which first calls, here or in callees, took longer than later ones.
    #[serde(skip_serializing_if = "super::is_default")]
    pub startup_ns: u64,
    /// The part of `total_ns` that the events of the spans inside added.
    #[serde(skip_serializing_if = "super::is_default")]
    pub overhead_ns: u64,
    /// The parts of those two that are in `self_ns`.
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) self_startup_ns: u64,
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) self_overhead_ns: u64,
    /// The calls of `histogram` that hold start-up.
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) startup_histogram: Histogram,
    /// If calls were sampled, the figures as they would be had every call been timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated: Option<Estimated>,
}

/// The device memory in use during a row's calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// `"pool"`, `"allocations"` or `"custom"`, whose peaks are exact, or `"device"`, whose peaks
    /// are lower bounds.
    pub source: String,
    /// The calls that were measured.
    pub count: u64,
    /// The highest use during any one call.
    pub peak_bytes: u64,
    /// The highest rise above the use at entry.
    pub growth_bytes: u64,
    /// The use as the body ends minus the use at entry, summed over the calls.
    pub retained_bytes: i64,
    /// The use at the latest call's entry minus that at the first's. Older reports lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) drift_bytes: Option<i64>,
    /// Whether another thread's or task's span was open on the device during a call.
    #[serde(default)]
    pub overlapped: bool,
}

/// The calls of one row that came by one call path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    /// Their GPU time, less that in which calls inside them were on the same stream.
    pub gpu_self_ns: Option<u64>,
    /// The sum of those calls less the time that they cover, where they ran side by side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_overlap_ns: Option<u64>,
    /// Of calls that no call on their stream encloses, the time that another such call had covered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_shared_ns: Option<u64>,
    /// The calls that have a host time.
    pub host_count: u64,
    /// Their host time.
    pub host_total_ns: Option<u64>,
    /// Their host time, less the calls inside them.
    pub host_self_ns: Option<u64>,
    /// The highest memory use during a call in which the use rose.
    pub peak_bytes: Option<u64>,
    /// The memory use as the calls ended minus that at their entry, summed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_bytes: Option<i64>,
    /// The calls that are open or waiting for the GPU, if any are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unfinished: Option<u64>,
    /// The calls that a panic unwound, if any did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub panicked: Option<u64>,
    /// In the kernels mode, the time of the kernels launched in the calls and their callees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_ns: Option<u64>,
    /// The part of `kernel_ns` whose innermost span is on this path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_kernel_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_estimated: Option<EstimatedSums>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host_estimated: Option<EstimatedSums>,
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) gpu_left_out: LeftOut,
    #[serde(skip_serializing_if = "super::is_default")]
    pub(crate) host_left_out: LeftOut,
}

/// Something that a reader must know about the figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// A stable key, such as `"guessed_stream"`.
    pub kind: String,
    /// The note, for a person.
    pub text: String,
}
