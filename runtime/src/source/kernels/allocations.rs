//! Follows each allocation of device memory, from a pool or not, so that their sum has an exact peak.
//!
//! A pool's own high mark cannot give that: the peak of a sum is not the sum of the peaks.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{holders::Holders, stacks::Stack, state::CALLS};
use crate::{
    driver::cupti::{self, Allocation},
    memory_source::MemoryReading,
    report::{FailedAllocation, accounts::Accounts},
    stats::grown_to,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

static LIVE: LazyLock<Mutex<Live>> = LazyLock::new(Mutex::default);
/// The device of the latest refusal, until its pool has been asked what it has reserved.
static JUST_REFUSED: AtomicU32 = AtomicU32::new(u32::MAX);
const MOST_REFUSALS: usize = 16;

/// An allocation, with the spans that it was made in.
pub(super) type Held = (Allocation, Stack);

#[derive(Default)]
struct Live {
    by_address: FxHashMap<u64, Held>,
    devices: Vec<(Usage, Holders)>,
    on_all_devices: Usage,
    /// Each with the spans that it was in, and the device's [`Usage::direct`] at that time.
    refusals: Vec<(Stack, u64, FailedAllocation)>,
}

/// The bytes of the allocations that we have seen made on one device.
#[derive(Clone, Copy, Default)]
struct Usage {
    pooled: u64,
    /// Those that are not from a pool.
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
    fn device(&mut self, device: u32) -> &mut (Usage, Holders) {
        grown_to(&mut self.devices, device as usize)
    }

    fn change(&mut self, (allocation, stack): &Held, apply: fn(u64, u64) -> u64) {
        let (usage, holders) = self.device(allocation.device);
        holders.change(*stack, |held| apply(held, allocation.bytes));
        usage.change(allocation, apply);
        self.on_all_devices.change(allocation, apply);
    }
}

pub(super) fn allocated(allocation: Held) {
    let mut live = lock(&LIVE);
    // The address was freed in some way that we do not see.
    if let Some(stale) = live.by_address.insert(allocation.0.address, allocation) {
        live.change(&stale, u64::saturating_sub);
    }
    live.change(&allocation, u64::saturating_add);
}

pub(super) fn refused(device: u32, bytes: u64, stack: Stack) {
    let mut live = lock(&LIVE);
    let (usage, holders) = live.device(device);
    let (direct, in_use_bytes) = (usage.direct, holders.in_use());
    let refusals = &mut live.refusals;
    if let Some((.., known)) = refusals.iter_mut().find(|it| (it.0, it.2.device) == (stack, device))
    {
        known.count += 1;
    } else if refusals.len() < MOST_REFUSALS {
        let new = FailedAllocation { device, bytes, in_use_bytes, count: 1, ..Default::default() };
        refusals.push((stack, direct, new));
        JUST_REFUSED.store(device, Relaxed);
    }
}

/// A callback may not ask the pool what it has reserved, so the end of the next span does.
#[inline]
pub(crate) fn complete_refusals(device: u32, reserved: impl FnOnce() -> Option<u64>) {
    if JUST_REFUSED.load(Relaxed) == device {
        JUST_REFUSED.store(u32::MAX, Relaxed);
        let reserved = reserved().unwrap_or(0);
        for (_, direct, it) in lock(&LIVE).refusals.iter_mut().filter(|it| it.2.device == device) {
            it.reserved_bytes.get_or_insert(it.in_use_bytes.max(*direct + reserved));
        }
    }
}

/// Takes the address off the list before the driver frees it, since another thread may be given it
/// before this one returns. `None` for an allocation that we did not see.
pub(super) fn begin_free(address: u64) -> Option<Held> {
    lock(&LIVE).by_address.remove(&address)
}

pub(super) fn end_free(allocation: Option<Held>, is_freed: bool) {
    let mut live = lock(&LIVE);
    match (allocation, is_freed) {
        (Some(allocation), true) => live.change(&allocation, u64::saturating_sub),
        (Some(allocation), false) => _ = live.by_address.insert(allocation.0.address, allocation),
        (None, true) => live.devices.iter_mut().for_each(|(_, it)| it.knows_earlier = false),
        (None, false) => {}
    }
}

pub(super) fn context_destroyed(context: usize) {
    // An exit that has interrupted this thread may be what destroys it.
    let Some(mut live) = lock_within(&LIVE, LOCK_LIMIT) else { return };
    let owned =
        live.by_address.extract_if(|_, (allocation, _)| allocation.context == Some(context));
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
    let usage = match device {
        Some(device) => &mut live.device(device).0,
        None => &mut live.on_all_devices,
    };
    // Once CUPTI has failed, only the pool knows what it holds.
    if cupti::failure().is_some() && pool.is_some() {
        usage.pooled = 0;
        usage.restart();
    }
    let reading = usage.read(pool.unwrap_or(MemoryReading::new(0, 0)));
    if restart {
        usage.restart();
    }
    if let Some((device, unseen)) = device.zip(usage.unseen).filter(|_| pool.is_some()) {
        live.device(device).1.read_earlier(unseen);
    }
    reading
}

pub(super) fn reset() {
    let Some(mut live) = lock_within(&LIVE, LOCK_LIMIT) else { return };
    live.refusals.clear();
    live.devices.iter_mut().for_each(|(_, holders)| holders.raise_peak(0));
}

/// The holders and the refusals, with the store's rows. The caller must add what each pool has
/// reserved to its device's `reserved_bytes`.
pub(crate) fn accounts(limit: Duration) -> Option<Accounts> {
    let live = lock_within(&LIVE, limit)?;
    let (devices, refusals) = (live.devices.clone(), live.refusals.clone());
    drop(live);
    let frames = lock_within(&CALLS, limit)?.stacks.frames.clone();
    let mut accounts = Accounts::default();
    // Once CUPTI has failed, frees are no longer seen.
    for (device, (usage, holders)) in (0..).zip(devices).filter(|_| cupti::failure().is_none()) {
        let Some(mut memory) = holders.export(device, &frames) else { continue };
        memory.reserved_bytes = Some(usage.direct);
        accounts.memory.push(memory);
    }
    for (stack, _, mut refusal) in refusals {
        refusal.path = frames.walk(stack).map(|frame| frame.row as usize).collect();
        refusal.path.reverse();
        refusal.function = refusal.path.last().copied();
        accounts.failed_allocations.push(refusal);
    }
    Some(accounts)
}
