//! Follows each allocation of device memory, from a pool or not, so that their sum has an exact peak.
//!
//! A pool's own high mark cannot give that: the peak of a sum is not the sum of the peaks.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::{
    driver::cupti::{self, Allocation},
    memory_source::MemoryReading,
    stats::grown_to,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

static LIVE: LazyLock<Mutex<Live>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Live {
    by_address: FxHashMap<u64, Allocation>,
    by_device: Vec<Usage>,
    on_all_devices: Usage,
}

/// The bytes of the allocations that we have seen made on one device.
#[derive(Clone, Copy, Default)]
struct Usage {
    pooled: u64,
    direct: u64,
    /// The highest sum of the two, and the lowest `direct`, since the last restart.
    peak: u64,
    lowest_direct: u64,
    /// What the pool held beyond `pooled` at the last reading: allocations from before we listened.
    unseen: Option<u64>,
}

impl Usage {
    fn change(&mut self, allocation: &Allocation, apply: fn(u64, u64) -> u64) {
        let bytes = if allocation.context.is_some() { &mut self.direct } else { &mut self.pooled };
        *bytes = apply(*bytes, allocation.bytes);
        self.peak = self.peak.max(self.pooled + self.direct);
        self.lowest_direct = self.lowest_direct.min(self.direct);
    }

    fn read(&mut self, pool: MemoryReading) -> MemoryReading {
        let unseen = pool.used_bytes.saturating_sub(self.pooled);
        let unseen_throughout = self.unseen.replace(unseen).map_or(unseen, |it| it.min(unseen));
        let used = self.direct + self.pooled + unseen;
        // Each is a lower bound. The first is exact unless an unseen allocation was freed meanwhile.
        let peak = (self.peak + unseen_throughout).max(pool.peak_bytes + self.lowest_direct);
        MemoryReading::new(used, peak.max(used))
    }

    fn restart(&mut self) {
        self.peak = self.pooled + self.direct;
        self.lowest_direct = self.direct;
    }
}

impl Live {
    fn usage(&mut self, device: Option<u32>) -> &mut Usage {
        match device {
            Some(device) => grown_to(&mut self.by_device, device as usize),
            None => &mut self.on_all_devices,
        }
    }

    fn change(&mut self, allocation: &Allocation, apply: fn(u64, u64) -> u64) {
        self.usage(Some(allocation.device)).change(allocation, apply);
        self.usage(None).change(allocation, apply);
    }
}

pub(super) fn allocated(allocation: Option<Allocation>) {
    let Some(allocation) = allocation else { return };
    let mut live = lock(&LIVE);
    // The address was freed in some way that we do not see.
    if let Some(stale) = live.by_address.insert(allocation.address, allocation) {
        live.change(&stale, u64::saturating_sub);
    }
    live.change(&allocation, u64::saturating_add);
}

/// Takes the address off the list before the driver frees it, since another thread may be given it
/// before this one returns. `None` for an allocation that we did not see.
pub(super) fn begin_free(address: u64) -> Option<Allocation> {
    lock(&LIVE).by_address.remove(&address)
}

pub(super) fn end_free(allocation: Option<Allocation>, is_freed: bool) {
    let Some(allocation) = allocation else { return };
    let mut live = lock(&LIVE);
    if is_freed {
        live.change(&allocation, u64::saturating_sub);
    } else {
        live.by_address.insert(allocation.address, allocation);
    }
}

pub(super) fn context_destroyed(context: usize) {
    // An exit that has interrupted this thread may be what destroys it.
    let Some(mut live) = lock_within(&LIVE, LOCK_LIMIT) else { return };
    let owned = live.by_address.extract_if(|_, allocation| allocation.context == Some(context));
    for (_, allocation) in Vec::from_iter(owned) {
        live.change(&allocation, u64::saturating_sub);
    }
}

/// All the memory in use on a device, given its pool's figures, or with `None` on all devices. With
/// `restart`, the peak then starts again, as the caller makes the pool's do.
pub(crate) fn read(
    device: Option<u32>,
    pool: Option<MemoryReading>,
    restart: bool,
) -> MemoryReading {
    let mut live = lock(&LIVE);
    let usage = live.usage(device);
    // Once CUPTI has failed, only the pool knows what it holds.
    if cupti::failure().is_some() && pool.is_some() {
        usage.pooled = 0;
        usage.restart();
    }
    let reading = usage.read(pool.unwrap_or(MemoryReading::new(0, 0)));
    if restart {
        usage.restart();
    }
    reading
}
