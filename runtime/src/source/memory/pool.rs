//! Reads the device's current memory pool, whose one high-water mark is lowered at each entry.

use crate::{
    driver::{DriverError, Pool, Relaxed},
    memory_source::MemoryReading,
    os::copies,
    source::incidents::{self, noted},
};

/// The default pool is taken to be still current for this many entries, or until a pause this long.
const REFRESH_ENTRIES: u64 = 32;
const REFRESH_NS: u64 = 10_000_000;
/// What the report's notes need to know about a device's pool.
#[derive(Clone, Copy, Default)]
pub(crate) struct PoolFacts {
    /// Unknown until a span has asked.
    pub exists: Option<bool>,
    pub was_used: bool,
}

#[derive(Default)]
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
        device: u32,
        now: u64,
        on_change: impl FnOnce(),
    ) -> Option<MemoryReading> {
        if self.facts.exists == Some(false) {
            return None;
        }
        let relaxed = noted(Relaxed::new())?;
        self.entries += 1;
        let is_fresh = self.pool_lasts()
            && !self.entries.is_multiple_of(REFRESH_ENTRIES)
            && now.saturating_sub(self.refreshed_ns) < REFRESH_NS;
        if !is_fresh && noted(self.refresh(device, now, &relaxed))? {
            on_change();
        }
        let pool = self.pool?;
        let mut reading = self.read_counters(pool, &relaxed)?;
        if reading.peak_bytes > reading.used_bytes {
            self.lowered_from = self.lowered_from.max(reading.peak_bytes);
            copies::announce_mark(device, reading.peak_bytes);
            noted(pool.restart_used_high(&relaxed))?;
        }
        reading.peak_bytes = reading.peak_bytes.max(self.lowered_by_others(device));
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
    fn refresh(&mut self, device: u32, now: u64, relaxed: &Relaxed) -> Result<bool, DriverError> {
        if self.facts.exists.is_none() && !*self.facts.exists.insert(Pool::exists_on(device)?) {
            return Ok(false);
        }
        self.default_pool.get_or_insert_with(|| Pool::default_of(device, relaxed).ok());
        let before = self.pool.replace(Pool::current(device, relaxed)?);
        self.refreshed_ns = now;
        let has_changed = before.is_some() && before != self.pool;
        if has_changed {
            self.lowered_from = 0;
            note_change();
        }
        Ok(has_changed)
    }

    /// The current pool, if spans have read one. It notes a change of pool that no entry saw.
    pub fn current(&self, device: u32, relaxed: &Relaxed) -> Option<Pool> {
        self.pool?;
        let current = noted(Pool::current(device, relaxed))?;
        if self.pool != Some(current) && self.pool_lasts() {
            note_change();
        }
        Some(current)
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
