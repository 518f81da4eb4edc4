//! Reads one device's memory use, from its pool, from the device, or from the application.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{
    clock,
    incidents::{self, noted},
};
use crate::{
    MemoryReading, MemorySource,
    config::{MemoryMode, config},
    driver::{Context, DriverError, Pool, Relaxed},
};

/// The default pool is taken to be still current for this many entries, or until a pause this long.
const REFRESH_ENTRIES: u64 = 32;
const REFRESH_NS: u64 = 10_000_000;
/// More than a context with its modules takes.
const MUCH_OUTSIDE_POOL: u64 = 3 << 29;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Pool,
    Device,
    Custom,
}

impl Source {
    #[inline]
    pub fn name(self) -> &'static str {
        match self {
            Self::Pool => "pool",
            Self::Device => "device",
            Self::Custom => "custom",
        }
    }
}

/// What the report's notes need to know about a device's pool.
#[derive(Clone, Copy, Default)]
pub(super) struct PoolFacts {
    pub was_asked: bool,
    pub exists: Option<bool>,
    pub was_used: bool,
    /// The bytes in use on the device and those that the pool held, when they were far apart.
    pub unexplained: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Gauge {
    pub device: u32,
    /// Any of the device's contexts, since `cuMemGetInfo` needs one.
    pub context: Option<Arc<Context>>,
    pub custom: Option<Arc<dyn MemorySource>>,
    pub facts: PoolFacts,
    /// The highest that the pool's mark stood when we lowered it.
    pub lowered_from: u64,
    pool: Option<Pool>,
    default_pool: Option<Pool>,
    entries: u64,
    refreshed_ns: u64,
}

impl Gauge {
    #[inline]
    pub fn source(&self) -> Source {
        match (config().memory, &self.custom) {
            (MemoryMode::Device, _) => Source::Device,
            (_, Some(_)) => Source::Custom,
            (_, None) => Source::Pool,
        }
    }

    /// Reads for an entry, after which the peak starts again. `lost` learns of each peak that the
    /// source is about to forget, or with `None` that earlier readings were of another pool.
    #[inline]
    pub fn read_and_restart(&mut self, mut lost: impl FnMut(Option<u64>)) -> Option<u64> {
        if self.source() != Source::Pool {
            let reading = self.read()?;
            lost(Some(reading.peak_bytes));
            return Some(reading.used_bytes);
        }
        self.facts.was_asked = true;
        if self.facts.exists == Some(false) {
            return None;
        }
        let relaxed = noted(Relaxed::new())?;
        if noted(self.refresh_pool(&relaxed))? {
            lost(None);
        }
        let pool = self.pool?;
        let reading = noted(self.read_pool(pool, &relaxed))?;
        lost(Some(reading.peak_bytes));
        if reading.peak_bytes > reading.used_bytes {
            self.lowered_from = self.lowered_from.max(reading.peak_bytes);
            noted(pool.restart_used_high(&relaxed))?;
        }
        Some(reading.used_bytes)
    }

    /// The peak is that since the last entry. The pool's mark can stay up, since every span that is
    /// open now was open at that entry.
    #[inline]
    pub fn read(&mut self) -> Option<MemoryReading> {
        match self.source() {
            Source::Pool => {
                let (pool, relaxed) = (self.pool?, noted(Relaxed::new())?);
                if !self.pool_lasts() && noted(Pool::current(self.device, &relaxed))? != pool {
                    incidents::update(|incidents| incidents.pool_changed = true);
                    return None;
                }
                noted(self.read_pool(pool, &relaxed))
            }
            Source::Device => {
                let used = noted(self.device_used(&noted(Relaxed::new())?)?)?;
                Some(MemoryReading::new(used, used))
            }
            Source::Custom => {
                let custom = self.custom.as_ref()?;
                catch_unwind(AssertUnwindSafe(|| custom.read(self.device))).unwrap_or_else(|_| {
                    incidents::update(|incidents| incidents.source_panicked = true);
                    self.custom = Some(Arc::new(Silent));
                    None
                })
            }
        }
    }

    #[inline]
    fn read_pool(&mut self, pool: Pool, relaxed: &Relaxed) -> Result<MemoryReading, DriverError> {
        let peak = pool.used_high(relaxed)?;
        let reading = MemoryReading::new(pool.used(relaxed)?, peak);
        self.facts.was_used |= reading.peak_bytes > 0;
        Ok(reading)
    }

    /// Whether the pool that we are reading is one that the application cannot destroy.
    #[inline]
    fn pool_lasts(&self) -> bool {
        self.pool.is_some() && self.pool == self.default_pool
    }

    /// Whether the application has put another pool in the place of the one that we were reading.
    #[inline]
    fn refresh_pool(&mut self, relaxed: &Relaxed) -> Result<bool, DriverError> {
        let now = clock::now();
        self.entries += 1;
        if self.pool_lasts()
            && !self.entries.is_multiple_of(REFRESH_ENTRIES)
            && now.saturating_sub(self.refreshed_ns) < REFRESH_NS
        {
            return Ok(false);
        }
        if self.facts.exists.is_none() && !*self.facts.exists.insert(Pool::exists_on(self.device)?)
        {
            return Ok(false);
        }
        if self.default_pool.is_none() {
            self.default_pool = Some(Pool::default_of(self.device, relaxed)?);
        }
        let before = self.pool.replace(Pool::current(self.device, relaxed)?);
        self.refreshed_ns = now;
        // The call is slow, so it is made ever more rarely.
        if self.entries.is_power_of_two() && self.entries.ilog2().is_multiple_of(5) {
            self.compare_with_device(relaxed);
        }
        let changed = before.is_some() && before != self.pool;
        if changed {
            self.lowered_from = 0;
            incidents::update(|incidents| incidents.pool_changed = true);
        }
        Ok(changed)
    }

    /// Looks for memory that the pool does not explain, and for a change of pool that no entry saw.
    pub fn compare_with_device(&mut self, relaxed: &Relaxed) -> Option<()> {
        let (known, current) = (self.pool?, noted(Pool::current(self.device, relaxed))?);
        if known != current && self.pool_lasts() {
            incidents::update(|incidents| incidents.pool_changed = true);
        }
        let used = noted(self.device_used(relaxed)?)?;
        let reserved = noted(current.reserved(relaxed))?;
        if used.saturating_sub(reserved) > MUCH_OUTSIDE_POOL.max(reserved) {
            self.facts.unexplained = self.facts.unexplained.max(Some((used, reserved)));
        }
        Some(())
    }

    fn device_used(&self, relaxed: &Relaxed) -> Option<Result<u64, DriverError>> {
        let info = self.context.as_ref()?.memory_info(relaxed);
        Some(info.map(|(free, total)| total.saturating_sub(free)))
    }

    /// Whether the readings so far are of another pool, which the application has replaced.
    #[cfg(feature = "toolkit")]
    pub fn is_behind(&self, current: Pool) -> bool {
        self.pool.is_some_and(|pool| pool != current)
    }

    pub fn release(&mut self) {
        (self.context, self.pool, self.default_pool) = (None, None, None);
    }
}

/// Takes the place of a source that panicked.
struct Silent;

impl MemorySource for Silent {
    fn read(&self, _: u32) -> Option<MemoryReading> {
        None
    }
}
