//! The contexts that spans have used, each kept alive until shutdown.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use super::{events::TimerPool, memory::DeviceMemory};
use crate::{
    driver::{Context, DriverError},
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

static TRACKED: Mutex<Vec<&'static TrackedContext>> = Mutex::new(Vec::new());
static EVER_TRACKED: AtomicU64 = AtomicU64::new(0);

/// A context and what spans keep in it. This record is never freed, so that a call can point to it
/// with no count to keep. A shutdown empties it.
pub(crate) struct TrackedContext {
    pub raw: usize,
    pub device: u32,
    /// Whether it would outlive its owner's attempt to destroy it.
    pub is_held: bool,
    pub memory: &'static DeviceMemory,
    pub timers: TimerPool,
    is_released: AtomicBool,
}

impl TrackedContext {
    #[inline]
    pub fn is_released(&self) -> bool {
        self.is_released.load(Relaxed)
    }
}

/// Finds the context with this handle. If it is new, `adopt` is asked to keep it alive, and may
/// decline.
pub(crate) fn find_or_track(
    raw: usize,
    adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
) -> Result<Option<&'static TrackedContext>, DriverError> {
    let mut tracked = lock(&TRACKED);
    if let Some(known) = tracked.iter().find(|known| known.raw == raw) {
        return Ok(Some(known));
    }
    let Some(context) = adopt()?.map(Arc::new) else { return Ok(None) };
    let new: &TrackedContext = Box::leak(Box::new(TrackedContext {
        raw: context.raw(),
        device: context.device(),
        is_held: context.is_held(),
        memory: DeviceMemory::in_context(&context),
        timers: TimerPool::new(context),
        is_released: AtomicBool::new(false),
    }));
    tracked.push(new);
    EVER_TRACKED.fetch_add(1, Relaxed);
    Ok(Some(new))
}

#[inline]
pub(crate) fn ever_tracked() -> u64 {
    EVER_TRACKED.load(Relaxed)
}

/// Lets go of every context. One lives on for as long as a stuck thread has an event of it.
pub(crate) fn release_all() {
    let all = lock_within(&TRACKED, LOCK_LIMIT).map(|mut all| std::mem::take(&mut *all));
    for tracked in all.unwrap_or_default() {
        tracked.is_released.store(true, Relaxed);
        tracked.timers.close();
    }
}
