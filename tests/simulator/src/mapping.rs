//! Virtual memory: blocks from `cuMemCreate`, the ranges reserved for them, and their mappings.

use crate::{
    call::entry_points,
    ffi::{In, Out},
    memory::{Owner, PAGE_BYTES},
    state::State,
    status::{INVALID_VALUE, OUT_OF_MEMORY, Status, require},
    table::Handle,
};

/// Its memory comes back when no handle and no mapping is left.
pub struct Block {
    /// `None` for the host's memory.
    pub device: Option<usize>,
    bytes: u64,
    handles: u64,
    mappings: u64,
}

fn require_whole_pages(bytes: u64) -> Status {
    require(bytes > 0 && bytes.is_multiple_of(PAGE_BYTES), INVALID_VALUE)
}

impl State {
    fn free_if_unused(&mut self, handle: Handle) {
        if let &mut Block { device, bytes, handles: 0, mappings: 0 } = self.blocks.get(handle) {
            self.blocks.remove(handle, self.settings.reuse_handles);
            device.inspect(|&device| self.devices[device].mapped_bytes -= bytes);
        }
    }

    /// The address and block of each mapping in a range, which they must fill exactly.
    fn mappings_in(&mut self, start: u64, bytes: u64) -> Status<Vec<(u64, Handle)>> {
        let (mut mappings, mut address) = (Vec::new(), start);
        while address - start < bytes {
            let mapping = self.memory.allocations.get(&address).ok_or(INVALID_VALUE)?;
            let Owner::Block(block) = mapping.owner else { return Err(INVALID_VALUE) };
            mappings.push((address, block));
            address += mapping.bytes;
        }
        require(bytes > 0 && address - start == bytes, INVALID_VALUE).map(|()| mappings)
    }
}

entry_points! {
    |state, thread|

    fn cuMemGetAllocationGranularity(bytes: Out<u64>, properties: In<[i32; 4]>, _option: i32) {
        state.location(properties.get()?)?;
        bytes.set(PAGE_BYTES)
    }

    fn cuMemCreate(handle: Out<Handle>, bytes: u64, properties: In<[i32; 4]>, _flags: u64) {
        require_whole_pages(bytes)?;
        let device = state.location(properties.get()?)?;
        if let Some(device) = device {
            require(bytes <= state.free_bytes(device), OUT_OF_MEMORY)?;
            state.devices[device].mapped_bytes += bytes;
        }
        handle.set(state.blocks.insert(Block { device, bytes, handles: 1, mappings: 0 }))
    }

    fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: u64) {
        let Owner::Block(block) = state.memory.locate(address, 1)?.0.owner else {
            return Err(INVALID_VALUE);
        };
        state.blocks.get(block).handles += 1;
        handle.set(block)
    }

    fn cuMemRelease(handle: Handle) {
        let block = state.blocks.get(handle);
        block.handles = block.handles.checked_sub(1).ok_or(INVALID_VALUE)?;
        state.free_if_unused(handle);
        Ok(())
    }

    fn cuMemAddressReserve(address: Out<u64>, bytes: u64, alignment: u64, _wish: u64, _flags: u64) {
        require_whole_pages(bytes)?;
        let start = state.memory.new_range(bytes, alignment.max(PAGE_BYTES));
        state.memory.reserved_ranges.insert(start, bytes);
        address.set(start)
    }

    fn cuMemAddressFree(address: u64, bytes: u64) {
        require(state.memory.reserved_ranges.get(&address) == Some(&bytes), INVALID_VALUE)?;
        require(state.memory.is_vacant(address, bytes), INVALID_VALUE)?;
        state.memory.reserved_ranges.remove(&address);
        Ok(())
    }

    fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: Handle, _flags: u64) {
        require_whole_pages(bytes)?;
        let range = state.memory.reserved_ranges.range(..=address).next_back();
        let is_reserved = range.is_some_and(|(start, length)| address + bytes <= start + length);
        require(is_reserved && state.memory.is_vacant(address, bytes), INVALID_VALUE)?;
        let block = state.blocks.get(handle);
        require(offset == 0 && bytes <= block.bytes && block.handles > 0, INVALID_VALUE)?;
        block.mappings += 1;
        state.memory.insert_at(address, block.device.unwrap_or(0), Owner::Block(handle), bytes);
        Ok(())
    }

    fn cuMemSetAccess(address: u64, bytes: u64, _access: usize, _count: usize) {
        state.mappings_in(address, bytes).map(drop)
    }

    fn cuMemUnmap(address: u64, bytes: u64) {
        for (address, block) in state.mappings_in(address, bytes)? {
            state.memory.allocations.remove(&address);
            state.blocks.get(block).mappings -= 1;
            state.free_if_unused(block);
        }
        Ok(())
    }
}
