//! Device memory: allocating it, freeing it, and how much of it is left.

use std::{collections::BTreeMap, ffi::c_void};

use crate::{
    call::entry_points,
    ffi::Out,
    state::State,
    status::{INVALID_VALUE, OUT_OF_MEMORY, Status, require},
    stream::{LEGACY, Work},
    table::Handle,
    thread::Thread,
};

const CONTEXT_BYTES: u64 = 384 << 20;
/// `cuMemAlloc` takes whole pages from the device.
const PAGE_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Context(Handle),
    Pool(Handle),
    /// Allocated under capture, which bypasses the pool.
    Graph,
}

pub struct Allocation {
    device: usize,
    owner: Owner,
    bytes: u64,
    /// What was copied in. Past its end every byte is `fill`, so a big buffer needs no room.
    pub contents: Vec<u8>,
    pub fill: u8,
}

pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    next_address: u64,
}

impl Memory {
    pub const fn new() -> Self {
        Self { allocations: BTreeMap::new(), next_address: 1 << 44 }
    }

    fn insert(&mut self, device: usize, owner: Owner, bytes: u64) -> u64 {
        let address = self.next_address;
        self.next_address += (bytes + 1).next_multiple_of(512);
        let allocation = Allocation { device, owner, bytes, contents: Vec::new(), fill: 0 };
        self.allocations.insert(address, allocation);
        address
    }

    /// The allocation that holds this range, the range's offset, and whether it is all of it.
    pub fn locate(&mut self, address: u64, len: usize) -> Status<(&mut Allocation, usize, bool)> {
        let (start, found) =
            self.allocations.range_mut(..=address).next_back().ok_or(INVALID_VALUE)?;
        let (offset, whole) = (address - start, len as u64 == found.bytes);
        require(offset.saturating_add(len as u64) <= found.bytes, INVALID_VALUE)?;
        Ok((found, offset as usize, whole))
    }

    pub fn free_context(&mut self, context: Handle) {
        self.allocations.retain(|_, allocation| allocation.owner != Owner::Context(context));
    }
}

impl State {
    pub fn free_bytes(&mut self, device: usize) -> u64 {
        let contexts = self.contexts.values().filter(|each| each.active && each.device == device);
        let pools = self.pools.values().filter(|pool| pool.device == device);
        let unpooled = (self.memory.allocations.values())
            .filter(|each| each.device == device && !matches!(each.owner, Owner::Pool(_)));
        let taken = self.settings.foreign_bytes
            + contexts.count() as u64 * CONTEXT_BYTES
            + pools.map(|pool| pool.reserved).sum::<u64>()
            + unpooled.map(|each| each.bytes.next_multiple_of(PAGE_BYTES)).sum::<u64>();
        self.settings.device_bytes.saturating_sub(taken)
    }

    fn allocate_unpooled(&mut self, device: usize, owner: Owner, bytes: u64) -> Status<u64> {
        require(bytes <= self.free_bytes(device), OUT_OF_MEMORY)?;
        Ok(self.memory.insert(device, owner, bytes))
    }

    fn allocate_async(
        &mut self,
        thread: &Thread,
        stream: Handle,
        pool: Option<Handle>,
        bytes: u64,
    ) -> Status<u64> {
        self.require_pools()?;
        let stream = self.resolve(thread, stream)?;
        let device = self.contexts.get(self.streams.get(stream).context).device;
        if bytes == 0 {
            return Ok(0);
        }
        if self.capture_work(stream, Work::default())? {
            return self.allocate_unpooled(device, Owner::Graph, bytes);
        }
        let pool = pool.unwrap_or(self.devices[device].current_pool);
        self.allocate_from(pool, stream, bytes)?;
        Ok(self.memory.insert(device, Owner::Pool(pool), bytes))
    }

    fn free_on(&mut self, stream: Handle, address: u64) -> Status {
        let freed = self.memory.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        // A pool may be destroyed before its last allocation is freed.
        if let Owner::Pool(pool) = freed.owner
            && let Some(pool) = self.pools.find(pool)
        {
            pool.free(self.streams.get(stream).context, stream, freed.bytes);
        }
        Ok(())
    }
}

impl State {
    fn allocate_on_host(&mut self, thread: &Thread, bytes: usize) -> Status<*mut c_void> {
        self.current(thread)?;
        self.check_capture_mode(thread)?;
        // SAFETY: any size is valid.
        let block = unsafe { libc::calloc(bytes.max(1), 1) };
        require(!block.is_null(), OUT_OF_MEMORY).map(|()| block)
    }
}

entry_points! {
    |state, thread|

    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        let context = state.current(thread)?;
        state.check_capture_mode(thread)?;
        let device = state.contexts.get(context).device;
        free.set(state.free_bytes(device))?;
        total.set(state.settings.device_bytes)
    }

    fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) {
        let context = state.current(thread)?;
        state.check_capture_mode(thread)?;
        require(bytes > 0, INVALID_VALUE)?;
        let device = state.contexts.get(context).device;
        address.set(state.allocate_unpooled(device, Owner::Context(context), bytes)?)
    }

    fn cuMemFree_v2(address: u64) {
        let context = state.current(thread)?;
        state.check_capture_mode(thread)?;
        state.wait_for_context(context)?;
        let stream = state.resolve(thread, LEGACY)?;
        if address == 0 { Ok(()) } else { state.free_on(stream, address) }
    }

    fn cuMemAllocAsync(address: Out<u64>, bytes: u64, stream: Handle) {
        address.set(state.allocate_async(thread, stream, None, bytes)?)
    }

    fn cuMemAllocFromPoolAsync(address: Out<u64>, bytes: u64, pool: Handle, stream: Handle) {
        address.set(state.allocate_async(thread, stream, Some(pool), bytes)?)
    }

    fn cuMemFreeAsync(address: u64, stream: Handle) {
        state.require_pools()?;
        let stream = state.resolve(thread, stream)?;
        if address == 0 {
            return Ok(());
        }
        if state.capture_of(stream)?.is_some() {
            // A graph can free only what a graph allocated.
            require(state.memory.locate(address, 0)?.0.owner == Owner::Graph, INVALID_VALUE)?;
            state.capture_work(stream, Work::default())?;
        }
        state.free_on(stream, address)
    }

    fn cuMemAllocHost_v2(pointer: Out<*mut c_void>, bytes: usize) {
        pointer.set(state.allocate_on_host(thread, bytes)?)
    }

    fn cuMemHostAlloc(pointer: Out<*mut c_void>, bytes: usize, _flags: u32) {
        pointer.set(state.allocate_on_host(thread, bytes)?)
    }

    fn cuMemFreeHost(pointer: *mut c_void) {
        // SAFETY: the caller passes what one of those two gave it.
        unsafe { libc::free(pointer) };
        Ok(())
    }
}
