//! Memory: allocating it, freeing it, whose it is, and how much of a device's is left.

use std::{collections::BTreeMap, ffi::c_void};

use crate::{
    call::entry_points,
    device_memory::DeviceMemory,
    ffi::Out,
    graph_memory::MemoryNode,
    state::State,
    status::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Status, require},
    stream::{Content, LEGACY, Work},
    table::Handle,
    thread::Thread,
};

/// Above all of the host's addresses.
const FIRST_ADDRESS: u64 = 1 << 57;
const CONTEXT_BYTES: u64 = 526 << 20;
/// All but the pools take whole pages from the device.
pub const PAGE_BYTES: u64 = 2 << 20;

const POINTER_CONTEXT: i32 = 1;
const POINTER_MEMORY_TYPE: i32 = 2;
const POINTER_DEVICE: i32 = 9;
const POINTER_RANGE_START: i32 = 11;
const POINTER_RANGE_SIZE: i32 = 12;
const POINTER_POOL: i32 = 17;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Context(Handle),
    Pool(Handle),
    /// Allocated under capture, which bypasses the pool.
    Graph,
    /// A mapping of what `cuMemCreate` made.
    Block(Handle),
}

pub struct Allocation {
    /// For the host's memory, the device that it was asked of.
    device: usize,
    pub owner: Owner,
    pub bytes: u64,
    /// Whether it is pinned memory of the host's, from the C library.
    is_pinned: bool,
    /// What was copied in. Past its end every byte is `fill`, so a big buffer needs no room.
    pub contents: Vec<u8>,
    pub fill: u8,
}

pub struct Memory {
    pub allocations: BTreeMap<u64, Allocation>,
    /// The sizes of what `cuMemAddressReserve` gave, by address.
    pub reserved_ranges: BTreeMap<u64, u64>,
    next_address: u64,
    /// The address and size of the last free, which the next allocation of that size takes.
    last_freed: Option<(u64, u64)>,
}

impl Memory {
    pub const fn new() -> Self {
        Self {
            allocations: BTreeMap::new(),
            reserved_ranges: BTreeMap::new(),
            next_address: FIRST_ADDRESS,
            last_freed: None,
        }
    }

    /// Addresses that nothing has had, and that touch no others.
    pub fn new_range(&mut self, bytes: u64, alignment: u64) -> u64 {
        let address = self.next_address.next_multiple_of(alignment);
        self.next_address = address + bytes + 1;
        address
    }

    pub fn insert_at(&mut self, address: u64, device: usize, owner: Owner, bytes: u64) {
        let (is_pinned, contents) = (address < FIRST_ADDRESS, Vec::new());
        let allocation = Allocation { device, owner, bytes, is_pinned, contents, fill: 0 };
        self.allocations.insert(address, allocation);
    }

    fn insert(&mut self, device: usize, owner: Owner, bytes: u64) -> u64 {
        let freed = self.last_freed.take_if(|freed| freed.1 == bytes && owner != Owner::Graph);
        let address = freed.map_or_else(|| self.new_range(bytes, 512), |(address, _)| address);
        self.insert_at(address, device, owner, bytes);
        address
    }

    fn insert_pinned(&mut self, device: usize, owner: Owner, bytes: u64) -> Status<u64> {
        // SAFETY: any size is valid.
        let address = unsafe { libc::calloc(bytes.max(1) as usize, 1) }.expose_provenance() as u64;
        require(address != 0, OUT_OF_MEMORY)?;
        self.insert_at(address, device, owner, bytes);
        Ok(address)
    }

    /// The allocation that holds this range, the range's offset, and whether it is all of it.
    pub fn locate(&mut self, address: u64, len: usize) -> Status<(&mut Allocation, usize, bool)> {
        let (start, found) =
            self.allocations.range_mut(..=address).next_back().ok_or(INVALID_VALUE)?;
        let (offset, whole) = (address - start, len as u64 == found.bytes);
        require(offset.saturating_add(len as u64) <= found.bytes, INVALID_VALUE)?;
        Ok((found, offset as usize, whole))
    }

    pub fn is_vacant(&self, address: u64, bytes: u64) -> bool {
        let last = self.allocations.range(..address + bytes).next_back();
        last.is_none_or(|(start, allocation)| start + allocation.bytes <= address)
    }

    pub fn is_pinned(&mut self, host_address: usize) -> bool {
        self.locate(host_address as u64, 1).is_ok()
    }
}

fn padding(bytes: u64) -> u64 {
    bytes.next_multiple_of(PAGE_BYTES) - bytes
}

impl State {
    pub fn in_use(&mut self, index: usize) -> DeviceMemory {
        let contexts = self.contexts.values().filter(|each| each.active && each.device == index);
        let pools = self.pools.values().filter(|pool| pool.device == Some(index));
        let (pool_used, reserved) =
            pools.fold((0, 0), |sums, pool| (sums.0 + pool.used, sums.1 + pool.reserved));
        let device = &self.devices[index];
        DeviceMemory {
            pool_used,
            pool_spare: reserved - pool_used,
            direct: device.direct_bytes,
            direct_padding: device.direct_padding_bytes,
            mapped: device.mapped_bytes,
            graphs: device.graph_memory.reserved,
            contexts: contexts.count() as u64 * CONTEXT_BYTES,
            foreign: self.settings.foreign_bytes,
        }
    }

    pub fn free_bytes(&mut self, device: usize) -> u64 {
        self.settings.device_bytes.saturating_sub(self.in_use(device).total())
    }

    /// The device that `CUmemPoolProps` or `CUmemAllocationProp` names, or `None` for the host. Both
    /// start with the allocation's type, the handle types, and the location's type and id.
    pub fn location(&mut self, properties: [i32; 4]) -> Status<Option<usize>> {
        match properties {
            [1, _, 1, device] => self.device(device).map(|_| Some(device as usize)),
            [1, _, 2 | 3, _] => Ok(None),
            _ => Err(INVALID_VALUE),
        }
    }

    /// It is on the stream's device or the pool's own, whatever context is current.
    fn allocate_async(
        &mut self,
        thread: &Thread,
        stream: Handle,
        pool: Option<Handle>,
        bytes: u64,
    ) -> Status<u64> {
        self.require_pools()?;
        let stream = self.resolve(thread, stream)?;
        let device = self.device_of(stream);
        if bytes == 0 {
            return Ok(0);
        }
        if self.capture_of(stream)?.is_some() {
            require(bytes <= self.settings.device_bytes, OUT_OF_MEMORY)?;
            let address = self.memory.insert(device, Owner::Graph, bytes);
            self.capture_memory(stream, MemoryNode::Allocate { address, bytes })?;
            return Ok(address);
        }
        let pool = pool.unwrap_or(self.devices[device].current_pool);
        self.allocate_from(pool, stream, bytes)?;
        match self.pools.get(pool).device {
            Some(device) => Ok(self.memory.insert(device, Owner::Pool(pool), bytes)),
            None => self.memory.insert_pinned(device, Owner::Pool(pool), bytes),
        }
    }

    fn capture_memory(&mut self, stream: Handle, node: MemoryNode) -> Status {
        self.capture_work(stream, Work { content: Content::Memory(node), ..Work::default() })
            .map(drop)
    }

    /// Takes an allocation out of the map and off its device's figures, but not off its pool's.
    fn remove(&mut self, address: u64) -> Status<Allocation> {
        let owner = self.memory.allocations.get(&address).ok_or(INVALID_VALUE)?.owner;
        require(!matches!(owner, Owner::Block(_)), INVALID_VALUE)?;
        let freed = self.memory.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        let device = &mut self.devices[freed.device];
        if freed.is_pinned {
            // SAFETY: `insert_pinned` had it from the C library, and its owner is done with it.
            unsafe { libc::free(std::ptr::with_exposed_provenance_mut(address as usize)) };
        } else if owner == Owner::Graph {
            device.graph_memory.live.remove(&address);
        } else {
            self.memory.last_freed = self.settings.reuse_handles.then_some((address, freed.bytes));
            if let Owner::Context(_) = owner {
                device.direct_bytes -= freed.bytes;
                device.direct_padding_bytes -= padding(freed.bytes);
            }
        }
        Ok(freed)
    }

    fn free_on(&mut self, stream: Handle, address: u64) -> Status {
        let freed = self.remove(address)?;
        // A pool may be destroyed before its last allocation is freed.
        if let Owner::Pool(pool) = freed.owner
            && let Some(pool) = self.pools.find(pool)
        {
            pool.free(self.streams.get(stream).context, stream, freed.bytes);
        }
        Ok(())
    }

    /// Frees what a context has on its device.
    pub fn free_context(&mut self, context: Handle) {
        let allocations = self.memory.allocations.iter();
        let own =
            allocations.filter(|(_, it)| it.owner == Owner::Context(context) && !it.is_pinned);
        for address in Vec::from_iter(own.map(|(&address, _)| address)) {
            let _ = self.remove(address);
        }
    }

    fn allocate_on_host(&mut self, thread: &Thread, bytes: u64) -> Status<u64> {
        let context = self.current(thread)?;
        self.check_capture_mode(thread)?;
        let device = self.contexts.get(context).device;
        self.memory.insert_pinned(device, Owner::Context(context), bytes)
    }

    fn describe_pointer(&mut self, address: u64, attribute: i32, value: Out<c_void>) -> Status {
        let (&mut Allocation { device, owner, bytes, is_pinned, .. }, offset, _) =
            self.memory.locate(address, 1)?;
        let start = address - offset as u64;
        let (mut context, mut pool, mut is_on_host) = (0, 0, is_pinned);
        match owner {
            Owner::Context(handle) => context = handle,
            Owner::Pool(handle) => pool = handle,
            Owner::Block(handle) => is_on_host = self.blocks.get(handle).device.is_none(),
            // Until its graph is launched, it is only an address.
            Owner::Graph => {
                require(self.devices[device].graph_memory.live.contains_key(&start), INVALID_VALUE)?
            }
        }
        match attribute {
            POINTER_CONTEXT => value.cast().set(context),
            POINTER_MEMORY_TYPE => value.cast::<u32>().set(if is_on_host { 1 } else { 2 }),
            POINTER_DEVICE => value.cast().set(device as i32),
            POINTER_RANGE_START => value.cast().set(start),
            POINTER_RANGE_SIZE => value.cast().set(bytes),
            POINTER_POOL => value.cast().set(pool),
            _ => Err(NOT_SUPPORTED),
        }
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

    fn cuPointerGetAttribute(value: Out<c_void>, attribute: i32, address: u64) {
        state.describe_pointer(address, attribute, value)
    }

    fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) {
        let context = state.current(thread)?;
        state.check_capture_mode(thread)?;
        require(bytes > 0, INVALID_VALUE)?;
        let device = state.contexts.get(context).device;
        // On an H200 a refusal had taken the graphs' idle memory, and left the pool's.
        if bytes > state.free_bytes(device) {
            state.trim_graph_memory(device);
        }
        require(bytes <= state.free_bytes(device), OUT_OF_MEMORY)?;
        state.devices[device].direct_bytes += bytes;
        state.devices[device].direct_padding_bytes += padding(bytes);
        address.set(state.memory.insert(device, Owner::Context(context), bytes))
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
        if state.capture_of(stream)?.is_none() {
            return state.free_on(stream, address);
        }
        // A graph can free only what a graph allocated.
        require(state.memory.locate(address, 0)?.0.owner == Owner::Graph, INVALID_VALUE)?;
        state.memory.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        state.capture_memory(stream, MemoryNode::Free { address })
    }

    fn cuMemAllocHost_v2(pointer: Out<u64>, bytes: u64) {
        pointer.set(state.allocate_on_host(thread, bytes)?)
    }

    fn cuMemHostAlloc(pointer: Out<u64>, bytes: u64, _flags: u32) {
        pointer.set(state.allocate_on_host(thread, bytes)?)
    }

    fn cuMemFreeHost(pointer: u64) {
        if pointer == 0 {
            return Ok(());
        }
        require(state.memory.locate(pointer, 0)?.0.is_pinned, INVALID_VALUE)?;
        state.remove(pointer).map(drop)
    }
}
