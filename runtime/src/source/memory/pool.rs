//! Reads the device's current memory pool, whose one high-water mark is lowered at each entry.

use crate::{
    driver::{Context, DriverError, Pool, Relaxed},
    memory_source::MemoryReading,
    os::copies,
    source::{
        clock,
        incidents::{self, noted},
    },
};

/// The default pool is taken to be still current for this many entries, or until a pause this long.
const REFRESH_ENTRIES: u64 = 32;
const REFRESH_NS: u64 = 10_000_000;
/// More than a context with its modules takes.
const MUCH_OUTSIDE_POOL: u64 = 3 << 29;

/// What the report's notes need to know about a device's pool.
#[derive(Clone, Copy, Default)]
pub(crate) struct PoolFacts {
    /// Unknown until a span has asked.
    pub exists: Option<bool>,
    pub was_used: bool,
    /// The bytes in use on the device and those that the pool held, when they were far apart.
    pub unexplained: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct PoolReader {
    pub facts: PoolFacts,
    /// The highest that the pool's mark stood when we lowered it.
    pub lowered_from: u64,
    /// The pool that the last entry read.
    pub pool: Option<Pool>,
    /// Looked up once: a failure is for want of address space, which does not come back.
    default_pool: Option<Option<Pool>>,
    entries: u64,
    refreshed_ns: u64,
}

impl PoolReader {
    /// Reads for an entry, and lowers the mark. `on_change` runs first if the application has put
    /// another pool in the place of the one that earlier readings were of.
    #[inline]
    pub fn read_and_restart(
        &mut self,
        context: &Context,
        on_change: impl FnOnce(),
    ) -> Option<MemoryReading> {
        if self.facts.exists == Some(false) {
            return None;
        }
        let relaxed = noted(Relaxed::new())?;
        self.entries += 1;
        let now = clock::now();
        let is_fresh = self.pool_lasts()
            && !self.entries.is_multiple_of(REFRESH_ENTRIES)
            && now.saturating_sub(self.refreshed_ns) < REFRESH_NS;
        if !is_fresh && noted(self.refresh(context, now, &relaxed))? {
            on_change();
        }
        let pool = self.pool?;
        let mut reading = self.read_counters(pool, &relaxed)?;
        if reading.peak_bytes > reading.used_bytes {
            self.lowered_from = self.lowered_from.max(reading.peak_bytes);
            copies::announce_mark(context.device(), reading.peak_bytes);
            noted(pool.restart_used_high(&relaxed))?;
        }
        reading.peak_bytes = reading.peak_bytes.max(self.lowered_by_others(context.device()));
        Some(reading)
    }

    /// Takes the highest mark that another copy of the runtime has lowered since the last reading.
    #[inline]
    pub fn lowered_by_others(&mut self, device: u32) -> u64 {
        let mark = copies::take_announced_mark(device);
        self.lowered_from = self.lowered_from.max(mark);
        self.facts.was_used |= mark > 0;
        mark
    }

    /// Reads for an exit. The mark can stay up, since every call that is open now was open at the
    /// last entry.
    #[inline]
    pub fn read(&mut self, device: u32) -> Option<MemoryReading> {
        let (pool, relaxed) = (self.pool?, noted(Relaxed::new())?);
        if !self.pool_lasts() && noted(Pool::current(device, &relaxed))? != pool {
            note_change();
            return None;
        }
        let reading = self.read_counters(pool, &relaxed)?;
        let peak_bytes = reading.peak_bytes.max(self.lowered_by_others(device));
        Some(MemoryReading::new(reading.used_bytes, peak_bytes))
    }

    /// What the pool has taken from the device, unless it is no longer the one that we read.
    pub fn reserved(&self, device: u32) -> Option<u64> {
        let (pool, relaxed) = (self.pool?, noted(Relaxed::new())?);
        let is_alive = self.pool_lasts() || noted(Pool::current(device, &relaxed))? == pool;
        is_alive.then(|| noted(pool.reserved(&relaxed)))?
    }

    #[inline]
    fn read_counters(&mut self, pool: Pool, relaxed: &Relaxed) -> Option<MemoryReading> {
        let peak = noted(pool.used_high(relaxed))?;
        let reading = MemoryReading::new(noted(pool.used(relaxed))?, peak);
        self.facts.was_used |= reading.peak_bytes > 0;
        Some(reading)
    }

    /// Whether the pool that we are reading is one that the application cannot destroy.
    #[inline]
    fn pool_lasts(&self) -> bool {
        self.pool.is_some() && Some(self.pool) == self.default_pool
    }

    /// Asks which pool is current, and gives whether that has changed.
    #[cold]
    fn refresh(&mut self, on: &Context, now: u64, relaxed: &Relaxed) -> Result<bool, DriverError> {
        let device = on.device();
        if self.facts.exists.is_none() && !*self.facts.exists.insert(Pool::exists_on(device)?) {
            return Ok(false);
        }
        self.default_pool.get_or_insert_with(|| Pool::default_of(device, relaxed).ok());
        // The comparison is slow, so it is made at entries 1, 32, 1,024 and so on. It comes before
        // the pool is asked for, since another thread has time to destroy one meanwhile.
        if self.entries.is_power_of_two() && self.entries.ilog2().is_multiple_of(5) {
            self.compare_with_device(on, relaxed);
        }
        let before = self.pool.replace(Pool::current(device, relaxed)?);
        self.refreshed_ns = now;
        let has_changed = before.is_some() && before != self.pool;
        if has_changed {
            self.lowered_from = 0;
            note_change();
        }
        Ok(has_changed)
    }

    /// Looks for memory that the pool does not explain, and for a change of pool that no entry saw.
    pub fn compare_with_device(&mut self, context: &Context, relaxed: &Relaxed) -> Option<()> {
        // After a release, or on a device without pools, there is nothing to ask.
        self.default_pool?;
        let current = noted(Pool::current(context.device(), relaxed))?;
        let reserved = noted(current.reserved(relaxed))?;
        if self.pool != Some(current) && self.pool_lasts() {
            note_change();
        }
        let used = device_used(context, relaxed)?;
        if used.saturating_sub(reserved) > MUCH_OUTSIDE_POOL.max(reserved) {
            self.facts.unexplained = self.facts.unexplained.max(Some((used, reserved)));
        }
        Some(())
    }

    /// Forgets the handles, which a device reset may invalidate.
    pub fn release(&mut self) {
        self.pool = None;
        self.default_pool = None;
    }
}

fn note_change() {
    incidents::update(|incidents| incidents.pool_changed = true);
}

/// The bytes in use on the whole device, by every process.
pub(super) fn device_used(context: &Context, relaxed: &Relaxed) -> Option<u64> {
    noted(context.memory_info(relaxed)).map(|(free, total)| total.saturating_sub(free))
}
