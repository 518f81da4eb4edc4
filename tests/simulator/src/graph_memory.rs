//! The memory that graphs allocate. A launch takes it from the device, and a trim returns it.

use std::collections::BTreeMap;

use crate::{
    call::entry_points,
    ffi::Out,
    memory::PAGE_BYTES,
    state::State,
    status::{INVALID_VALUE, OUT_OF_MEMORY, Status, require},
};

const USED: i32 = 0;
const USED_HIGH: i32 = 1;
const RESERVED: i32 = 2;
const RESERVED_HIGH: i32 = 3;

#[derive(Clone, Copy)]
pub enum MemoryNode {
    Allocate { address: u64, bytes: u64 },
    Free { address: u64 },
}

#[derive(Clone, Default)]
pub struct GraphMemory {
    pub reserved: u64,
    reserved_high: u64,
    /// The sizes of what launches have allocated and nothing has freed, by address.
    pub live: BTreeMap<u64, u64>,
    /// When the last launch that uses it ends.
    pub busy_until: u64,
}

impl GraphMemory {
    fn live_bytes(&self) -> u64 {
        self.live.values().sum::<u64>().next_multiple_of(PAGE_BYTES)
    }
}

impl State {
    pub fn trim_graph_memory(&mut self, device: usize) {
        if self.clock.has_passed(self.devices[device].graph_memory.busy_until) {
            let memory = &mut self.devices[device].graph_memory;
            memory.reserved = memory.live_bytes();
        }
    }

    /// What the device's graph memory would be after a launch of these nodes.
    pub fn graph_memory_after(
        &mut self,
        device: usize,
        nodes: &[MemoryNode],
    ) -> Status<GraphMemory> {
        let mut memory = self.devices[device].graph_memory.clone();
        let available = self.free_bytes(device) + memory.reserved;
        for node in nodes {
            match *node {
                MemoryNode::Allocate { address, bytes } => memory.live.insert(address, bytes),
                MemoryNode::Free { address } => memory.live.remove(&address),
            };
            memory.reserved = memory.reserved.max(memory.live_bytes());
        }
        memory.reserved_high = memory.reserved_high.max(memory.reserved);
        require(memory.reserved <= available, OUT_OF_MEMORY).map(|()| memory)
    }
}

entry_points! {
    |state, thread|

    // On an H100 all that was reserved counted as used, even after its graph was destroyed.
    fn cuDeviceGetGraphMemAttribute(device: i32, attribute: i32, value: Out<u64>) {
        let memory = &state.device(device)?.graph_memory;
        value.set(match attribute {
            USED | RESERVED => memory.reserved,
            USED_HIGH | RESERVED_HIGH => memory.reserved_high,
            _ => return Err(INVALID_VALUE),
        })
    }

    fn cuDeviceGraphMemTrim(device: i32) {
        state.device(device)?;
        state.trim_graph_memory(device as usize);
        Ok(())
    }
}
