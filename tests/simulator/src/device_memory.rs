//! What is in use on a device. The tests' harness includes this file.

/// In bytes. The parts add up to what `cuMemGetInfo` calls used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct DeviceMemory {
    /// Allocated from the device's pools, and the rest of what they reserve.
    pub pool_used: u64,
    pub pool_spare: u64,
    /// What `cuMemAlloc` was asked for, and what it took beyond that to fill whole pages.
    pub direct: u64,
    pub direct_padding: u64,
    /// What `cuMemCreate` took.
    pub mapped: u64,
    pub graphs: u64,
    pub contexts: u64,
    /// What other processes hold.
    pub foreign: u64,
}

impl DeviceMemory {
    pub fn total(&self) -> u64 {
        let pools = self.pool_used + self.pool_spare;
        let direct = self.direct + self.direct_padding;
        pools + direct + self.mapped + self.graphs + self.contexts + self.foreign
    }
}
