//! Memory peaks. A device has one high-water mark, which all the calls that are open on it share.

mod peaks;
mod pool;
mod reader;

use std::{sync::Arc, time::Duration};

use peaks::Peaks;
pub(crate) use pool::PoolFacts;
use pool::PoolReader;
use reader::Reader;

use super::{
    incidents::noted,
    kernels::{self, allocations},
};
use crate::{
    config::{MemoryMode, config},
    driver::{Context, Relaxed},
    memory_source::MemorySource,
    report::accounts::{self, Accounts},
    stats::MemoryUse,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

struct Devices {
    all: Vec<&'static DeviceMemory>,
    custom: Option<Arc<dyn MemorySource>>,
}

static DEVICES: Mutex<Devices> = Mutex::new(Devices { all: Vec::new(), custom: None });

pub(crate) struct DeviceMemory {
    pub device: u32,
    /// Held across a reading, so that no other thread lowers the mark meanwhile.
    state: Mutex<State>,
}

struct State {
    /// Any of the device's contexts, since `cuMemGetInfo` needs one.
    context: Option<Arc<Context>>,
    reader: Reader,
    pool: PoolReader,
    peaks: Peaks,
    /// The entries that found an unrelated call open.
    overlaps: u32,
    /// The use at the end of the latest call.
    used_bytes: Option<u64>,
}

/// A call whose memory is being watched.
pub(crate) struct MemoryWatch {
    pub on: &'static DeviceMemory,
    /// The watched calls on this device that enclose it, and itself.
    pub depth: u32,
    entry: u64,
    used_at_entry: u64,
    overlaps_at_entry: u32,
}

impl DeviceMemory {
    /// For a call that began without a context, such as `main`. Only the kernels mode can read it.
    pub const ALL_DEVICES: u32 = u32::MAX;

    pub fn of(device: u32) -> &'static Self {
        let mut devices = lock(&DEVICES);
        if let Some(known) = devices.all.iter().find(|known| known.device == device) {
            return known;
        }
        let state = Mutex::new(State {
            context: None,
            reader: Reader::choose(devices.custom.clone()),
            pool: PoolReader::default(),
            peaks: Peaks::default(),
            overlaps: 0,
            used_bytes: None,
        });
        let new: &Self = Box::leak(Box::new(Self { device, state }));
        devices.all.push(new);
        new
    }

    pub(super) fn in_context(context: &Arc<Context>) -> &'static Self {
        let memory = Self::of(context.device());
        lock(&memory.state).context.get_or_insert_with(|| context.clone());
        memory
    }

    /// Starts to watch a call that `enclosing` watched calls on this device are around.
    #[inline]
    pub fn watch(&'static self, enclosing: u32) -> Option<MemoryWatch> {
        let State { context, reader, pool, peaks, overlaps, .. } = &mut *lock(&self.state);
        let reading = match reader {
            Reader::Pool => pool.read_and_restart(context.as_ref()?, || peaks.clear()),
            Reader::Allocations => {
                let of_pool =
                    context.as_ref().and_then(|it| pool.read_and_restart(it, || peaks.clear()));
                Some(allocations::read(context.as_ref().map(|it| it.device()), of_pool, true))
            }
            _ => reader.read(context.as_deref(), pool),
        }?;
        let overlaps_at_entry = *overlaps;
        *overlaps = overlaps.wrapping_add(u32::from(peaks.open_calls() > enclosing as usize));
        peaks.raise(reading.peak_bytes);
        Some(MemoryWatch {
            on: self,
            depth: enclosing + 1,
            entry: peaks.enter(reading.used_bytes),
            used_at_entry: reading.used_bytes,
            overlaps_at_entry,
        })
    }
}

impl MemoryWatch {
    /// Ends the watch. Gives `None` if the reading failed, or the pool or the source has changed.
    #[inline]
    pub fn finish(self) -> Option<MemoryUse> {
        let State { context, reader, pool, peaks, overlaps, used_bytes } =
            &mut *lock(&self.on.state);
        if !peaks.is_open(self.entry) {
            return None;
        }
        let reading = reader.read(context.as_deref(), pool);
        peaks.raise(reading.map_or(0, |reading| reading.peak_bytes));
        Some(MemoryUse {
            peak: peaks.exit(self.entry),
            at_entry: self.used_at_entry,
            at_exit: *used_bytes.insert(reading?.used_bytes),
            read_from: reader.reads_from(),
            overlapped: *overlaps != self.overlaps_at_entry,
        })
    }
}

/// Installs the application's source, and gives back what it replaces. That is the application's
/// code, so the caller drops it where no lock is held.
#[must_use]
pub(crate) fn replace_source(source: Arc<dyn MemorySource>) -> impl Sized {
    let mut devices = lock(&DEVICES);
    let replace = |memory: &&DeviceMemory| {
        let mut state = lock(&memory.state);
        state.peaks.clear();
        std::mem::replace(&mut state.reader, Reader::choose(Some(source.clone())))
    };
    let readers: Vec<Reader> = devices.all.iter().map(replace).collect();
    (readers, devices.custom.replace(source))
}

/// Once the kernels mode is on, the devices that the toolkit has already asked about follow it too.
pub(crate) fn choose_readers_again() {
    let devices = lock(&DEVICES);
    for memory in &devices.all {
        lock(&memory.state).reader = Reader::choose(devices.custom.clone());
    }
}

fn all_devices(limit: Duration) -> Vec<&'static DeviceMemory> {
    lock_within(&DEVICES, limit).map(|devices| devices.all.clone()).unwrap_or_default()
}

/// The facts of each device whose pool a span has asked about. With `look_again` each pool is
/// compared with its device first, which can take milliseconds.
pub(crate) fn pool_facts(look_again: bool, limit: Duration) -> Vec<(u32, PoolFacts)> {
    let facts_of = |memory: &DeviceMemory| {
        let state = lock_within(&memory.state, limit)?;
        state.pool.facts.exists.filter(|_| matches!(state.reader, Reader::Pool))?;
        let (mut pool, context) = (state.pool.clone(), state.context.clone());
        drop(state);
        if let Some(context) = context.filter(|_| look_again)
            && let Some(relaxed) = noted(Relaxed::new())
        {
            pool.compare_with_device(&context, &relaxed);
            let known = &mut lock_within(&memory.state, limit)?.pool.facts.unexplained;
            *known = pool.facts.unexplained.max(*known);
        }
        Some((memory.device, pool.facts))
    };
    all_devices(limit).into_iter().filter_map(facts_of).collect()
}

/// Each device's memory and its refusals, with the store's rows. A pool is read now if the report
/// `may_ask` the driver, and any other source only as calls end.
pub(crate) fn accounts(may_ask: bool, limit: Duration) -> Accounts {
    let level_of = |&DeviceMemory { device, ref state }: &DeviceMemory| {
        let State { context, reader, pool, used_bytes, .. } = &mut *lock_within(state, limit)?;
        let context = context.as_deref()?;
        let is_of_pool = matches!(reader, Reader::Pool | Reader::Allocations);
        let reserved_bytes = (may_ask && is_of_pool).then(|| pool.reserved(device)).flatten();
        let now = reserved_bytes.and_then(|_| reader.read(Some(context), pool));
        let in_use_bytes = now.map(|it| it.used_bytes).or(*used_bytes)?;
        (!is_of_pool || pool.facts.was_used).then(|| accounts::DeviceMemory {
            device,
            in_use_bytes,
            reserved_bytes,
            ..Default::default()
        })
    };
    let mut levels = Vec::from_iter(all_devices(limit).into_iter().filter_map(level_of));
    let mut accounts =
        kernels::is_on().then(|| allocations::accounts(limit)).flatten().unwrap_or_default();
    let has_own_source =
        lock_within(&DEVICES, limit).is_none_or(|devices| devices.custom.is_some());
    if has_own_source || config().memory != MemoryMode::Pool {
        accounts.memory.clear();
    }
    for memory in &mut accounts.memory {
        let pool = levels.extract_if(.., |it| it.device == memory.device).next();
        let pooled = pool.map_or(Some(0), |it| it.reserved_bytes);
        let reserved = memory.reserved_bytes.zip(pooled).map(|(direct, pooled)| direct + pooled);
        memory.reserved_bytes = reserved.filter(|&bytes| bytes >= memory.in_use_bytes);
    }
    accounts.memory.extend(levels);
    accounts.memory.sort();
    accounts
}

/// Lets go of every context, and ends every watch without a figure.
pub(crate) fn release_all() {
    for memory in all_devices(LOCK_LIMIT) {
        let _released_outside_the_lock = lock_within(&memory.state, LOCK_LIMIT).map(|mut state| {
            state.pool.release();
            state.peaks.clear();
            state.context.take()
        });
    }
}

/// The pool's own peak, for the toolkit, which spans would otherwise hide from it.
#[cfg(feature = "toolkit")]
pub(crate) mod pool_peak {
    use super::{DeviceMemory, Reader, Relaxed, State, lock};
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
        State { reader, pool, peaks, .. }: &mut State,
        device: u32,
        current: Pool,
        relaxed: &Relaxed,
    ) -> Result<u64, DriverError> {
        let mark = current.used_high(relaxed)?;
        let highest = mark.max(pool.lowered_by_others(device));
        if matches!(reader, Reader::Pool) && pool.pool == Some(current) {
            peaks.raise(highest);
        }
        Ok(mark)
    }
}
