//! Memory pools: their use, the chunks that they reserve, and the high marks of both.

use crate::{
    call::entry_points,
    costs::{FIRST_ALLOCATION_NS, resizing_ns},
    ffi::{In, Out},
    settings::Flaw,
    state::State,
    status::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Status, require},
    table::Handle,
    thread::Thread,
};

const CHUNK_BYTES: u64 = 32 << 20;
/// The most that one allocation can add to a pool of the host's memory.
const HOST_BYTES: u64 = 64 << 30;

const RELEASE_THRESHOLD: i32 = 4;
const RESERVED: i32 = 5;
const RESERVED_HIGH: i32 = 6;
const USED: i32 = 7;
const USED_HIGH: i32 = 8;

/// Bytes freed on a stream that the host has not waited for since. No trim can release them.
pub struct Unsettled {
    pub context: Handle,
    pub stream: Handle,
    bytes: u64,
}

#[derive(Default)]
pub struct Pool {
    /// `None` for a pool of the host's memory.
    pub device: Option<usize>,
    pub reserved: u64,
    reserved_high: u64,
    pub used: u64,
    used_high: u64,
    release_threshold: u64,
    has_allocated: bool,
    unsettled: Vec<Unsettled>,
}

impl Pool {
    pub fn new(device: Option<usize>) -> Self {
        Self { device, ..Self::default() }
    }

    fn unsettled_bytes(&self) -> u64 {
        self.unsettled.iter().map(|free| free.bytes).sum()
    }

    fn reported_use(&self, late_free: bool) -> u64 {
        self.used + if late_free { self.unsettled_bytes() } else { 0 }
    }

    /// Gives the time that this takes on an H100.
    fn trim_to(&mut self, keep: u64) -> u64 {
        let keep = keep.min(self.reserved).max(self.used + self.unsettled_bytes());
        let released = self.reserved.saturating_sub(keep.next_multiple_of(CHUNK_BYTES));
        self.reserved -= released;
        if released > 0 { resizing_ns(released) } else { 0 }
    }

    pub fn free(&mut self, context: Handle, stream: Handle, bytes: u64) {
        self.used -= bytes;
        match self.unsettled.iter_mut().find(|free| free.stream == stream) {
            Some(free) => free.bytes += bytes,
            None => self.unsettled.push(Unsettled { context, stream, bytes }),
        }
    }
}

impl State {
    pub fn allocate_from(&mut self, pool: Handle, stream: Handle, bytes: u64) -> Status {
        let &mut Pool { device, reserved, used, has_allocated, .. } = self.pools.get(pool);
        if let lacking @ 1.. = bytes.saturating_sub(reserved - used) {
            let available = device.map_or(HOST_BYTES, |device| self.free_bytes(device));
            require(lacking <= available, OUT_OF_MEMORY)?;
            self.charge(resizing_ns(lacking.next_multiple_of(CHUNK_BYTES)));
            self.charge(if has_allocated { 0 } else { FIRST_ALLOCATION_NS });
        }
        let pool = self.pools.get(pool);
        pool.has_allocated = true;
        // A stream reuses what it has freed without waiting.
        if let Some(free) = pool.unsettled.iter_mut().find(|free| free.stream == stream) {
            free.bytes = free.bytes.saturating_sub(bytes);
        }
        pool.used += bytes;
        pool.used_high = pool.used_high.max(pool.reported_use(self.settings.late_free));
        pool.reserved = pool.reserved.max(pool.used.next_multiple_of(CHUNK_BYTES));
        pool.reserved_high = pool.reserved_high.max(pool.reserved);
        Ok(())
    }

    /// The host has waited for these frees, so the pools give back what is over their thresholds.
    pub fn settle_frees(&mut self, waited_for: impl Fn(&Unsettled) -> bool) {
        let mut trimming_ns: u64 = 0;
        for pool in self.pools.values() {
            pool.unsettled.retain(|free| !waited_for(free));
            trimming_ns += pool.trim_to(pool.release_threshold);
        }
        self.charge(trimming_ns);
    }

    pub fn require_pools(&self) -> Status {
        require(self.settings.pools, NOT_SUPPORTED)
    }

    #[inline(always)]
    fn pool_for_attribute(&mut self, thread: &Thread, pool: Handle) -> Status<&mut Pool> {
        require(pool != 0, INVALID_VALUE)?;
        self.check_capture_mode(thread)?;
        thread.context().map_or(Ok(()), |context| self.check_fault(context))?;
        Ok(self.pools.get(pool))
    }
}

entry_points! {
    |state, thread|

    fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: i32) {
        state.require_pools()?;
        pool.set(state.device(device)?.default_pool)
    }

    fn cuDeviceGetMemPool(pool: Out<Handle>, device: i32) {
        state.require_pools()?;
        pool.set(state.device(device)?.current_pool)
    }

    fn cuDeviceSetMemPool(device: i32, pool: Handle) {
        state.require_pools()?;
        require(pool != 0 && state.pools.get(pool).device == Some(device as usize), INVALID_VALUE)?;
        state.device(device)?.current_pool = pool;
        Ok(())
    }

    fn cuMemPoolCreate(pool: Out<Handle>, properties: In<[i32; 4]>) {
        state.require_pools()?;
        let device = state.location(properties.get()?)?;
        pool.set(state.pools.insert(Pool::new(device)))
    }

    fn cuMemPoolDestroy(pool: Handle) {
        require(state.devices.iter().all(|device| device.default_pool != pool), INVALID_VALUE)?;
        for device in state.devices.iter_mut().filter(|device| device.current_pool == pool) {
            device.current_pool = device.default_pool;
        }
        state.pools.remove(pool, false);
        Ok(())
    }

    fn cuMemPoolGetAttribute(pool: Handle, attribute: i32, value: Out<u64>) {
        let (late_free, flaw) = (state.settings.late_free, state.settings.flaw);
        let pool = state.pool_for_attribute(thread, pool)?;
        value.set(match attribute {
            RELEASE_THRESHOLD => pool.release_threshold,
            RESERVED => pool.reserved,
            RESERVED_HIGH => pool.reserved_high,
            USED_HIGH if flaw != Some(Flaw::NoHighMark) => pool.used_high,
            USED | USED_HIGH => pool.reported_use(late_free),
            _ => return Err(INVALID_VALUE),
        })
    }

    fn cuMemPoolSetAttribute(pool: Handle, attribute: i32, value: In<u64>) {
        let late_free = state.settings.late_free;
        let pool = state.pool_for_attribute(thread, pool)?;
        require((RELEASE_THRESHOLD..=USED_HIGH).contains(&attribute), INVALID_VALUE)?;
        match (attribute, value.get()?) {
            (RELEASE_THRESHOLD, bytes) => pool.release_threshold = bytes,
            (RESERVED_HIGH, 0) => pool.reserved_high = pool.reserved,
            (USED_HIGH, 0) => pool.used_high = pool.reported_use(late_free),
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    fn cuMemPoolTrimTo(pool: Handle, keep: u64) {
        let trimming_ns = state.pool_for_attribute(thread, pool)?.trim_to(keep);
        state.charge(trimming_ns);
        Ok(())
    }
}
