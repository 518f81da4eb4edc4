//! Steers and observes the simulator, from inside a process that runs on it.

use std::{
    collections::BTreeMap,
    ffi::{CString, c_char},
    fmt,
    ops::{Index, Sub},
    sync::LazyLock,
    time::Duration,
};

use libloading::Library;
use serde::{Deserialize, Serialize};

#[path = "../simulator/src/device_memory.rs"]
mod device_memory;
pub use device_memory::DeviceMemory;

/// How long an injected failure lasts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lasting {
    Once,
    /// Every use of that call from then on.
    Always,
    /// Every call on every context that exists, as after a kernel's fault.
    Sticky,
}

/// A way for the simulator to break CUDA's rules, so that a self-check has something to find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// Elapsed times are half of the truth.
    SlowClock,
    /// Elapsed times are negative, as they can be under Confidential Computing.
    BackwardsClock,
    /// A pool's high mark is only its current use.
    NoHighMark,
    /// The relaxed capture mode protects nothing.
    NoRelaxedMode,
    /// The driver shuts down with the thread that called `cuInit`, before any exit handler runs.
    EarlyShutdown,
}

/// One of the settings in `docs/contributing/simulator.md`.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    /// Only before `cuInit`.
    Devices(usize),
    DeviceBytes(u64),
    /// What other processes hold on each device.
    ForeignBytes(u64),
    Pools(bool),
    /// Whether an asynchronous free counts as used until the host has waited for it.
    LateFree(bool),
    /// What `cuDriverGetVersion` gives, such as 12080.
    Version(u32),
    /// The compute capability, such as 90.
    Capability(u32),
    /// The memory's clock and the width of its bus, which change no copy's length.
    MemoryBus {
        khz: u32,
        bits: u32,
    },
    /// Whether the devices say that they share the host's memory.
    Integrated(bool),
    /// The length of each stream's queue, or `None` for no limit.
    Queue(Option<usize>),
    /// The time that an event's record takes on the device.
    RecordTime(Duration),
    ReuseHandles(bool),
    /// The time between a kernel and the work before it.
    KernelGap(Duration),
    /// The least time from the end of a call to the start of its work.
    Latency(Duration),
    /// Whether calls take the time that they take on an H100, on the host and on the device. It
    /// replaces the three times above.
    Costs(bool),
    /// Multiplies the host's part of those costs.
    HostScale(f64),
    /// The host's time for loading a module, with or without costs.
    LoadTime(Duration),
    /// Another process has this device for so long, from the end of the work that is queued on it
    /// now. What is queued later waits.
    Occupy(usize, Duration),
    /// CUPTI's record of the next kernel, copy or fill has both its times this much too early.
    StampEarly(Duration),
    Flaw(Flaw),
    /// While on, no new work starts on any device.
    Stall(bool),
    /// Moves the GPU's clock ahead of the host's.
    Jump(Duration),
    /// The length of the calling thread's later kernels (but for `spin`), copies and fills.
    WorkTime(Option<Duration>),
    /// The `nth` use from now (the next is 1) of `call`, or of any call for `"*"`, gives `code`.
    Fail {
        call: String,
        nth: u64,
        code: i32,
        lasting: Lasting,
    },
    /// SIGALRM interrupts the next use of this call on a thread that takes signals, while the driver holds its lock.
    SignalIn(String),
    /// The next use of this call returns this much later.
    Delay(String, Duration),
    /// Forgets every `Fail`.
    NoFailures,
}

impl Setting {
    pub fn fail(call: &str, nth: u64, code: i32, lasting: Lasting) -> Self {
        Self::Fail { call: call.to_owned(), nth, code, lasting }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switch = |on: &bool| if *on { "on" } else { "off" };
        match self {
            Self::Devices(count) => write!(f, "devices={count}"),
            Self::DeviceBytes(bytes) => write!(f, "device_bytes={bytes}"),
            Self::ForeignBytes(bytes) => write!(f, "foreign_bytes={bytes}"),
            Self::Pools(on) => write!(f, "pools={}", switch(on)),
            Self::LateFree(on) => write!(f, "late_free={}", switch(on)),
            Self::Version(version) => write!(f, "version={version}"),
            Self::Capability(number) => write!(f, "capability={number}"),
            Self::MemoryBus { khz, bits } => write!(f, "memory_khz={khz},bus_bits={bits}"),
            Self::Queue(Some(length)) => write!(f, "queue={length}"),
            Self::Queue(None) => write!(f, "queue=unlimited"),
            Self::RecordTime(time) => write!(f, "record_ns={}", time.as_nanos()),
            Self::KernelGap(time) => write!(f, "gap_ns={}", time.as_nanos()),
            Self::Latency(time) => write!(f, "latency_ns={}", time.as_nanos()),
            Self::Integrated(on) => write!(f, "integrated={}", switch(on)),
            Self::HostScale(factor) => write!(f, "host_scale={factor}"),
            Self::LoadTime(time) => write!(f, "load_ns={}", time.as_nanos()),
            Self::Occupy(device, time) => write!(f, "occupy={device}:{}", time.as_nanos()),
            Self::StampEarly(time) => write!(f, "early_ns={}", time.as_nanos()),
            Self::ReuseHandles(on) => write!(f, "reuse_handles={}", switch(on)),
            Self::Costs(on) => write!(f, "costs={}", switch(on)),
            Self::Flaw(Flaw::SlowClock) => write!(f, "flaw=slow_clock"),
            Self::Flaw(Flaw::BackwardsClock) => write!(f, "flaw=backwards_clock"),
            Self::Flaw(Flaw::NoHighMark) => write!(f, "flaw=no_high_mark"),
            Self::Flaw(Flaw::NoRelaxedMode) => write!(f, "flaw=no_relaxed_mode"),
            Self::Flaw(Flaw::EarlyShutdown) => write!(f, "flaw=early_shutdown"),
            Self::Stall(on) => write!(f, "stall={}", switch(on)),
            Self::Jump(time) => write!(f, "jump_ns={}", time.as_nanos()),
            Self::WorkTime(Some(time)) => write!(f, "work_ns={}", time.as_nanos()),
            Self::WorkTime(None) => write!(f, "work_ns=modelled"),
            Self::Fail { call, nth, code, lasting } => {
                write!(f, "fail={call}:{nth}:{code}:{}", format!("{lasting:?}").to_lowercase())
            }
            Self::SignalIn(call) => write!(f, "signal_in={call}"),
            Self::Delay(call, time) => write!(f, "delay={call}:{}", time.as_millis()),
            Self::NoFailures => write!(f, "fail=none"),
        }
    }
}

/// The simulator's counters, indexed by a driver call's name or by a total's: `calls`,
/// `synchronisations`, `full_queue_waits`, `stuck_threads`, `waits_for_stuck_threads`,
/// `live_events`, `peak_events`, `live_streams`, `live_contexts`, `contexts_created`,
/// `captured_timing_events`, `broken_captures` and `injected_failures`.
/// Subtract two readings for what happened between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters(BTreeMap<String, i64>);

impl Counters {
    pub(crate) fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let (name, count) = line.split_once(' ')?;
            Some((name.to_owned(), count.parse().ok()?))
        };
        Self(text.lines().map(|line| entry(line).expect("a name and a count")).collect())
    }

    /// The driver calls that were made, and how often.
    pub fn calls(&self) -> BTreeMap<&str, i64> {
        let made = self.0.iter().filter(|(name, count)| name.starts_with("cu") && **count != 0);
        made.map(|(name, count)| (name.as_str(), *count)).collect()
    }
}

impl Index<&str> for Counters {
    type Output = i64;

    fn index(&self, name: &str) -> &i64 {
        self.0.get(name).unwrap_or_else(|| panic!("the simulator has no counter `{name}`"))
    }
}

impl Sub for Counters {
    type Output = Self;

    fn sub(mut self, earlier: Self) -> Self {
        self.0.iter_mut().for_each(|(name, count)| *count -= earlier[name]);
        self
    }
}

struct Controls {
    set: unsafe extern "C" fn(*const c_char) -> bool,
    counters: unsafe extern "C" fn(*mut u8, usize) -> usize,
    device_memory: extern "C" fn(usize) -> DeviceMemory,
    shield: extern "C" fn(bool) -> bool,
    context_depth: extern "C" fn() -> usize,
}

// SAFETY: the signatures are those of the simulator's `control.rs`, and it is never unloaded.
static CONTROLS: LazyLock<Option<Controls>> = LazyLock::new(|| unsafe {
    let library = Box::leak(Box::new(Library::new("libcuda.so.1").ok()?));
    Some(Controls {
        set: *library.get("cuSimSet").ok()?,
        counters: *library.get("cuSimCounters").ok()?,
        device_memory: *library.get("cuSimDeviceMemory").ok()?,
        shield: *library.get("cuSimShield").ok()?,
        context_depth: *library.get("cuSimContextDepth").ok()?,
    })
});

fn controls() -> &'static Controls {
    CONTROLS.as_ref().expect("this scenario needs the simulator: call `simulated()` on it")
}

/// Whether this process's driver is the simulator.
pub fn is_present() -> bool {
    CONTROLS.is_some()
}

pub fn set(setting: Setting) {
    let text = CString::new(setting.to_string()).expect("a setting has no NUL");
    // SAFETY: `text` is a C string.
    assert!(unsafe { (controls().set)(text.as_ptr()) }, "the simulator refused `{setting}`");
}

/// The GPU's clock, but for any [`Setting::Jump`].
pub fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn counters() -> Counters {
    let mut buffer = vec![0; 16 << 10];
    // SAFETY: the buffer has the length that goes with it.
    let len = unsafe { (controls().counters)(buffer.as_mut_ptr(), buffer.len()) };
    Counters::parse(std::str::from_utf8(&buffer[..len]).expect("counters are text"))
}

/// Returns once a counter has reached `count`, as `stuck_threads` does when a thread blocks.
pub fn wait_for(counter: &str, count: i64) {
    while counters()[counter] < count {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// The truth about a device's memory.
pub fn device_memory(device: usize) -> DeviceMemory {
    (controls().device_memory)(device)
}

/// What the counters rose by during `work`.
pub fn count(work: impl FnOnce()) -> Counters {
    let before = counters();
    work();
    counters() - before
}

/// Runs `work` with this thread's calls spared from injected failures, and left out of their
/// counts. It keeps a failure that is meant for a span away from the program's own calls.
pub fn shielded<T>(work: impl FnOnce() -> T) -> T {
    let before = (controls().shield)(true);
    let result = work();
    (controls().shield)(before);
    result
}

/// The number of contexts on this thread's stack.
pub fn context_depth() -> usize {
    (controls().context_depth)()
}
