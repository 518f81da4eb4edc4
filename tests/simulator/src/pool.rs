//! Memory pools: their use, the chunks that they reserve, and the high marks of both.

use crate::{
    call::entry_points,
    ffi::{In, Out},
    settings::Flaw,
    state::State,
    status::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Status, require},
    table::Handle,
    thread::Thread,
};

const CHUNK_BYTES: u64 = 32 << 20;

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
    pub device: usize,
    pub reserved: u64,
    reserved_high: u64,
    used: u64,
    used_high: u64,
    release_threshold: u64,
    unsettled: Vec<Unsettled>,
}

impl Pool {
    pub fn new(device: usize) -> Self {
        Self { device, ..Self::default() }
    }

    fn unsettled_bytes(&self) -> u64 {
        self.unsettled.iter().map(|free| free.bytes).sum()
    }

    fn reported_use(&self, late_free: bool) -> u64 {
        self.used + if late_free { self.unsettled_bytes() } else { 0 }
    }

    fn trim_to(&mut self, keep: u64) {
        let keep = keep.min(self.reserved).max(self.used + self.unsettled_bytes());
        self.reserved = self.reserved.min(keep.next_multiple_of(CHUNK_BYTES));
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
        let device = self.pools.get(pool).device;
        let available = self.free_bytes(device);
        let pool = self.pools.get(pool);
        require(bytes <= available + pool.reserved - pool.used, OUT_OF_MEMORY)?;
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
        for pool in self.pools.values() {
            pool.unsettled.retain(|free| !waited_for(free));
            pool.trim_to(pool.release_threshold);
        }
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
        require(pool != 0 && state.pools.get(pool).device == device as usize, INVALID_VALUE)?;
        state.device(device)?.current_pool = pool;
        Ok(())
    }

    // `CUmemPoolProps` starts with the allocation's type, the handle types and the location.
    fn cuMemPoolCreate(pool: Out<Handle>, properties: In<[i32; 4]>) {
        state.require_pools()?;
        let [1, _, 1, device] = properties.get()? else { return Err(INVALID_VALUE) };
        state.device(device)?;
        pool.set(state.pools.insert(Pool::new(device as usize)))
    }

    fn cuMemPoolDestroy(pool: Handle) {
        let device = &mut state.devices[state.pools.get(pool).device];
        require(device.default_pool != pool, INVALID_VALUE)?;
        if device.current_pool == pool {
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
        state.pool_for_attribute(thread, pool).map(|pool| pool.trim_to(keep))
    }
}
