//! Everything that the simulated driver knows, behind one lock that no wait or charge holds.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::{
    call::{Call, Stuck},
    capture::Capture,
    clock::{AFTER_STALL, Clock, NEVER},
    context::Context,
    device::Device,
    event::Event,
    failure::Failure,
    graph::Graph,
    kernel::{Function, Module},
    mapping::Block,
    memory::Memory,
    pool::Pool,
    settings::Settings,
    stream::Stream,
    table::{Kind, Table},
    tool_interface::{Moment, Tracing},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Loaded,
    Running,
    ShutDown,
}

pub struct Counters {
    pub calls: [u64; Call::ALL.len()],
    pub peak_events: u64,
    pub contexts_created: u64,
    pub captured_timing_events: u64,
    pub broken_captures: u64,
    pub injected_failures: u64,
    pub full_queue_waits: u64,
    pub waits_for_stuck_threads: u64,
}

pub struct State {
    pub phase: Phase,
    pub settings: Settings,
    pub failures: Vec<Failure>,
    pub counters: Counters,
    pub clock: Clock,
    pub stuck: Stuck,
    pub tracing: Tracing,
    pub streams_made: u64,
    /// For each stall that has ended, when the work queued during it started.
    pub releases: Vec<u64>,
    pub devices: Vec<Device>,
    pub memory: Memory,
    pub contexts: Table<Context>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub pools: Table<Pool>,
    pub blocks: Table<Block>,
    pub modules: Table<Module>,
    pub functions: Table<Function>,
    pub captures: Table<Capture>,
    pub graphs: Table<Graph>,
    pub executables: Table<Graph>,
}

pub type Locked = SpinMutexGuard<'static, State>;

static STATE: SpinMutex<State> = SpinMutex::new(State {
    phase: Phase::Loaded,
    settings: Settings::DEFAULT,
    failures: Vec::new(),
    counters: Counters {
        calls: [0; Call::ALL.len()],
        peak_events: 0,
        contexts_created: 0,
        captured_timing_events: 0,
        broken_captures: 0,
        injected_failures: 0,
        full_queue_waits: 0,
        waits_for_stuck_threads: 0,
    },
    clock: Clock::new(),
    stuck: Stuck { threads: 0, times_clear: 0 },
    tracing: Tracing::Never,
    streams_made: 0,
    releases: Vec::new(),
    devices: Vec::new(),
    memory: Memory::new(),
    contexts: Table::new(Kind::Context),
    streams: Table::new(Kind::Stream),
    events: Table::new(Kind::Event),
    pools: Table::new(Kind::Pool),
    blocks: Table::new(Kind::Block),
    modules: Table::new(Kind::Module),
    functions: Table::new(Kind::Function),
    captures: Table::new(Kind::Capture),
    graphs: Table::new(Kind::Graph),
    executables: Table::new(Kind::GraphExec),
});

/// A spin lock costs one atomic operation where a mutex costs two, and is held for nanoseconds.
#[inline]
pub fn lock() -> Locked {
    let mut state = STATE.try_lock().unwrap_or_else(lock_contended);
    state.clock.host_ns = None;
    state
}

/// For exit handlers: a signal handler may have called `exit` in the middle of a driver call.
pub fn lock_unless_stuck() -> Option<Locked> {
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let start = Instant::now();
    while !IS_STUCK.load(Relaxed) && start.elapsed() < Duration::from_secs(2) {
        if let Some(state) = STATE.try_lock() {
            return Some(state);
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    IS_STUCK.store(true, Relaxed);
    None
}

#[cold]
fn lock_contended() -> Locked {
    let start = Instant::now();
    loop {
        for _ in 0..200 {
            if let Some(state) = (!STATE.is_locked()).then(|| STATE.try_lock()).flatten() {
                return state;
            }
            std::hint::spin_loop();
        }
        // The holder has lost its core, or a signal handler has taken its thread for good.
        if start.elapsed() < Duration::from_millis(100) {
            std::thread::yield_now();
        } else {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl State {
    /// Ends a stall: what was queued during it starts once the work from before it is done.
    pub fn release(&mut self) {
        let mut start = self.clock.now();
        self.for_each_end(|end| start = start.max(if *end < AFTER_STALL { *end } else { 0 }));
        self.for_each_end(|end| {
            if (AFTER_STALL..NEVER).contains(end) {
                *end = *end - AFTER_STALL + start;
            }
        });
        self.releases.push(start);
        self.clock.stalled = false;
    }

    /// A time on the GPU's clock, in a form that outlasts the end of a stall.
    pub fn moment(&self, ns: u64) -> Moment {
        Moment { ns, stalls: self.releases.len() }
    }

    pub fn time_of(&self, Moment { ns, stalls }: Moment) -> u64 {
        match self.releases.get(stalls) {
            Some(release) if (AFTER_STALL..NEVER).contains(&ns) => ns - AFTER_STALL + release,
            _ => ns,
        }
    }

    fn for_each_end(&mut self, mut visit: impl FnMut(&mut u64)) {
        self.streams.values().flat_map(Stream::times).for_each(&mut visit);
        self.contexts.values().flat_map(Context::times).for_each(&mut visit);
        self.devices.iter_mut().flat_map(Device::times).for_each(&mut visit);
        self.events.values().filter_map(Event::time).for_each(&mut visit);
    }
}
