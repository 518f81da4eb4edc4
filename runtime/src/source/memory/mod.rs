//! Reads a device's memory at a span's entry and exit. A device has one high-water mark, which all the
//! calls that are open on it share. While every allocation is traced, the reader does this job instead.

mod pool;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed as Unordered},
    },
    time::Duration,
};

pub(crate) use pool::PoolFacts;
use pool::PoolReader;

use super::{
    clock,
    incidents::{self, noted},
};
use crate::{
    config::{MemoryMode, config},
    driver::{Context, EventPool, Pool, Relaxed, levels},
    memory_source::{MemoryReading, MemorySource},
    stats::{Levels, MemoryUse, Peaks, ReadFrom, Watch},
    sync::{LOCK_LIMIT, Mutex, lock, lock_within, try_lock},
};

/// The whole device is read this often, and when the use passes its highest by one part in this many.
const LEVELS_EVERY_NS: u64 = 100_000_000;
const NEW_PEAK_PART: u64 = 32;

struct Devices {
    all: Vec<&'static DeviceMemory>,
    custom: Option<Arc<dyn MemorySource>>,
}

static DEVICES: Mutex<Devices> = Mutex::new(Devices { all: Vec::new(), custom: None });
static HAS_CUSTOM: AtomicBool = AtomicBool::new(false);

/// Whether the figures are of the driver's own allocators.
#[inline]
pub(crate) fn has_default_source() -> bool {
    config().memory == MemoryMode::Pool && !HAS_CUSTOM.load(Unordered)
}

pub(crate) struct DeviceMemory {
    pub device: u32,
    /// Held across a reading, so that no other thread lowers the mark meanwhile.
    state: Mutex<State>,
}

struct State {
    source: Source,
    pool: PoolReader,
    peaks: Peaks,
    /// The whole device is next read at this time, or at this use.
    levels_due: (u64, u64),
}

enum Source {
    Pool,
    WholeDevice,
    Custom { source: Arc<dyn MemorySource>, has_panicked: bool },
}

impl Source {
    fn choose(custom: Option<Arc<dyn MemorySource>>) -> Self {
        match (config().memory, custom) {
            (MemoryMode::Device, _) => Self::WholeDevice,
            (_, Some(source)) => Self::Custom { source, has_panicked: false },
            (_, None) => Self::Pool,
        }
    }
}

impl State {
    /// Reads the use now, and the peak since the last entry or later. `pool` is of one of its contexts.
    #[inline]
    fn read(&mut self, device: u32, pool: &EventPool) -> Option<(MemoryReading, ReadFrom)> {
        match &mut self.source {
            Source::Pool => Some((self.pool.read(device)?, ReadFrom::Pool)),
            Source::WholeDevice => {
                let (free, total) = noted(pool.context()?.memory_info(&noted(Relaxed::new())?))?;
                let used = total.saturating_sub(free);
                Some((MemoryReading::new(used, used), ReadFrom::Device))
            }
            Source::Custom { has_panicked: true, .. } => None,
            Source::Custom { source, has_panicked } => {
                let read = catch_unwind(AssertUnwindSafe(|| source.read(device)));
                if read.is_err() {
                    incidents::update(|incidents| incidents.source_panicked = true);
                    *has_panicked = true;
                }
                Some((read.ok()??, ReadFrom::Custom))
            }
        }
    }

    /// Whether the whole device is to be read now.
    #[inline]
    fn are_levels_due(&mut self, used: u64, now_ns: u64) -> bool {
        let (due_ns, due_bytes) = self.levels_due;
        let is_due = now_ns >= due_ns || used > due_bytes;
        if is_due {
            self.levels_due =
                (now_ns + LEVELS_EVERY_NS, due_bytes.max(used + used / NEW_PEAK_PART));
        }
        is_due && matches!(self.source, Source::Pool)
    }
}

impl DeviceMemory {
    pub fn of(device: u32) -> &'static Self {
        let mut devices = lock(&DEVICES);
        if let Some(known) = devices.all.iter().find(|known| known.device == device) {
            return known;
        }
        let (source, (pool, peaks, levels_due)) =
            (Source::choose(devices.custom.clone()), Default::default());
        let new: &Self = Box::leak(Box::new(Self {
            device,
            state: Mutex::new(State { source, pool, peaks, levels_due }),
        }));
        devices.all.push(new);
        new
    }

    /// Starts to watch a call that `enclosing` watched calls on this device are around. It also says
    /// whether the [`levels`](Self::levels) are worth reading now.
    #[inline]
    pub fn watch(&self, enclosing: u32, context: &EventPool, now_ns: u64) -> (Option<Watch>, bool) {
        let state = &mut *lock(&self.state);
        let reading = match state.source {
            Source::Pool => {
                state.pool.read_and_restart(self.device, now_ns, || state.peaks.clear())
            }
            _ => state.read(self.device, context).map(|it| it.0),
        };
        let watch = reading.map(|reading| {
            state.peaks.raise(reading.peak_bytes);
            state.peaks.enter(reading.used_bytes, enclosing)
        });
        (watch, state.are_levels_due(reading.map_or(0, |it| it.used_bytes), now_ns))
    }

    /// Ends a watch. It has no figures if the reading failed, or the pool or the source has changed.
    /// Beside other calls they come with the reading's time, since growth is judged by their order.
    #[inline]
    pub fn finish(
        &self,
        watch: Watch,
        context: &EventPool,
        now_ns: u64,
    ) -> (Option<(u64, MemoryUse)>, bool) {
        let state = &mut *lock(&self.state);
        if !state.peaks.is_open(&watch) {
            return (None, false);
        }
        let read = state.read(self.device, context);
        let (reading, from) = read.unwrap_or((MemoryReading::new(0, 0), ReadFrom::Pool));
        state.peaks.raise(reading.peak_bytes);
        let used = state.peaks.exit(watch, reading.used_bytes, from);
        let at_ns = if used.overlapped { clock::now() } else { 0 };
        (read.map(|_| (at_ns, used)), state.are_levels_due(reading.used_bytes, now_ns))
    }

    /// The same question, for a span that takes no reading of its own.
    pub fn are_levels_due(&self, now_ns: u64) -> bool {
        config().memory != MemoryMode::Off
            && try_lock(&self.state).is_some_and(|mut it| it.are_levels_due(0, now_ns))
    }

    /// Reads the whole device, in one of its contexts.
    #[cold]
    pub fn levels(&self, context: &Context, is_traced: bool) -> Option<Levels> {
        let (relaxed, _current) = (noted(Relaxed::new())?, context.enter().ok()?);
        let pool = || {
            let state = lock_within(&self.state, Duration::from_millis(100));
            // A pool that spans have only forgotten may still hold memory.
            let is_asked =
                is_traced || state.as_ref().is_none_or(|state| state.pool.facts.was_used);
            let read_by_spans = state.and_then(|state| state.pool.current(self.device, &relaxed));
            read_by_spans.or_else(|| is_asked.then(|| current_pool(self.device, &relaxed))?)
        };
        noted(levels::read(self.device, pool, &relaxed))
    }

    /// Forgets the handles, which the end of a context may invalidate.
    pub(super) fn forget_pools(&self) {
        lock_within(&self.state, LOCK_LIMIT).into_iter().for_each(|mut state| state.pool.release());
    }
}

/// The first look-up of a pool can fail for want of address space, and is then not tried again.
pub(crate) fn current_pool(device: u32, relaxed: &Relaxed) -> Option<Pool> {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    (!HAS_FAILED.load(Unordered) && Pool::exists_on(device) == Ok(true)).then_some(())?;
    Pool::current(device, relaxed).inspect_err(|_| HAS_FAILED.store(true, Unordered)).ok()
}

/// Installs the application's source, and gives back what it replaces. That is the application's
/// code, so the caller drops it where no lock is held.
#[must_use]
pub(crate) fn replace_source(source: Arc<dyn MemorySource>) -> impl Sized {
    let mut devices = lock(&DEVICES);
    HAS_CUSTOM.store(true, Unordered);
    let replace = |memory: &&DeviceMemory| {
        let mut state = lock(&memory.state);
        state.peaks.clear();
        std::mem::replace(&mut state.source, Source::choose(Some(source.clone())))
    };
    let sources: Vec<Source> = devices.all.iter().map(replace).collect();
    (sources, devices.custom.replace(source))
}

fn all_devices(limit: Duration) -> Vec<&'static DeviceMemory> {
    lock_within(&DEVICES, limit).map(|devices| devices.all.clone()).unwrap_or_default()
}

/// The facts of each device whose pool a span has asked about.
pub(crate) fn pool_facts(limit: Duration) -> Vec<(u32, PoolFacts)> {
    let facts_of = |memory: &DeviceMemory| {
        let state = lock_within(&memory.state, limit)?;
        state.pool.facts.exists.filter(|_| matches!(state.source, Source::Pool))?;
        Some((memory.device, state.pool.facts))
    };
    all_devices(limit).into_iter().filter_map(facts_of).collect()
}

/// Has each device read at its next span, as after a reset. With `ends_watches`, open calls get no figures.
pub(crate) fn restart(ends_watches: bool) {
    for mut state in
        all_devices(LOCK_LIMIT).into_iter().filter_map(|it| lock_within(&it.state, LOCK_LIMIT))
    {
        state.levels_due = (0, 0);
        if ends_watches {
            state.peaks.clear();
        }
    }
}

/// The pool's own peak, for the toolkit, which spans would otherwise hide from it.
#[cfg(feature = "toolkit")]
pub(crate) mod pool_peak {
    use super::{DeviceMemory, Relaxed, Source, State, lock};
    use crate::{
        driver::{DriverError, Pool},
        os::copies,
    };

    /// Reads the high mark as it would stand had no span lowered it.
    pub fn read(device: u32, current: Pool, relaxed: &Relaxed) -> Result<u64, DriverError> {
        let state = &mut *lock(&DeviceMemory::of(device).state);
        let mark = mark(state, device, current, relaxed)?;
        let is_of_current = state.pool.pool.is_none_or(|pool| pool == current);
        Ok(mark.max(if is_of_current { state.pool.lowered_from } else { 0 }))
    }

    /// Restarts that peak. The calls that are open keep the peak that they have seen.
    pub fn restart(device: u32, current: Pool, relaxed: &Relaxed) -> Result<(), DriverError> {
        let state = &mut *lock(&DeviceMemory::of(device).state);
        copies::announce_mark(device, mark(state, device, current, relaxed)?);
        current.restart_used_high(relaxed)?;
        state.pool.lowered_from = 0;
        Ok(())
    }

    /// Reads the pool's mark. The open calls get it, with any that another copy has lowered.
    fn mark(
        State { source, pool, peaks, .. }: &mut State,
        device: u32,
        current: Pool,
        relaxed: &Relaxed,
    ) -> Result<u64, DriverError> {
        let mark = current.used_high(relaxed)?;
        let highest = mark.max(pool.lowered_by_others(device));
        if matches!(source, Source::Pool) && pool.pool == Some(current) {
            peaks.raise(highest);
        }
        Ok(mark)
    }
}
