//! The bytes of an activity record. A test has NVIDIA's own library and headers read them back.

use crate::{
    process::{DRIVER, EPOCH_NS},
    settings::SETTINGS,
    tool_interface::{Operation, Queued},
};

pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
pub const CONCURRENT_KERNEL: u32 = 10;
pub const MEMCPY2: u32 = 22;

// The kinds of a copy's source and target.
const PAGEABLE: u8 = 1;
const PINNED: u8 = 2;
const ON_DEVICE: u8 = 3;

/// Fills the fields that we do not write, so that a wrong offset reads nonsense.
pub const FILLER: u8 = 0xa5;

/// The size of a record of this kind, in this version.
pub fn size(kind: u32) -> Option<usize> {
    let [kernel, copy, peer_copy, fill] = match SETTINGS.version {
        ..26 => [208, 88, 96, 88],
        26..130_000 => [208, 96, 96, 88],
        130_000..130_200 => [216, 96, 96, 88],
        130_200..130_500 => [224, 96, 96, 88],
        130_500.. => [248, 112, 112, 104],
    };
    match kind {
        CONCURRENT_KERNEL => Some(kernel),
        MEMCPY => Some(copy),
        MEMCPY2 => Some(peer_copy),
        MEMSET => Some(fill),
        _ => None,
    }
}

pub struct Record {
    pub work: Queued,
    pub correlation: u32,
    pub has_times: bool,
}

impl Record {
    pub fn kind(&self) -> u32 {
        match self.work.operation {
            Operation::Kernel { .. } => CONCURRENT_KERNEL,
            Operation::PeerCopy { .. } => MEMCPY2,
            Operation::Fill { .. } => MEMSET,
            _ => MEMCPY,
        }
    }

    pub fn size(&self) -> usize {
        size(self.kind()).unwrap_or(0)
    }

    pub fn has_ended(&self, now_ns: u64) -> bool {
        (DRIVER.resolve)(self.work.end).is_some_and(|end| end <= now_ns)
    }

    /// A time that has not yet come is written as 0.
    pub fn write(&self, bytes: &mut [u8], now_ns: u64) {
        let Queued { operation, start, end, early_ns, device, context, stream, node } = self.work;
        bytes.fill(FILLER);
        let mut put = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
        put(0, &self.kind().to_ne_bytes());
        for (at, moment) in [(16, start), (24, end)] {
            let passed = (DRIVER.resolve)(moment).filter(|&ns| self.has_times && ns <= now_ns);
            put(at, &passed.map_or(0, |ns| ns + *EPOCH_NS - early_ns).to_ne_bytes());
        }
        let (direction, length): (u8, u64) = match operation {
            Operation::Kernel { name, grid, block } => {
                for (at, side) in (52..).step_by(4).zip(grid.into_iter().chain(block)) {
                    put(at, &side.to_ne_bytes());
                }
                put(104, &name.as_ptr().expose_provenance().to_ne_bytes());
                (FILLER, u64::from_ne_bytes([FILLER; 8]))
            }
            Operation::Upload { bytes, .. } => (1, bytes),
            Operation::Download { bytes, .. } => (2, bytes),
            Operation::Copy { bytes } | Operation::Batch { bytes, .. } => (8, bytes),
            Operation::PeerCopy { bytes } => (10, bytes),
            Operation::Fill { bytes } => (FILLER, bytes),
        };
        put(4, &[direction]);
        let on_host = |is_pinned: bool| if is_pinned { PINNED } else { PAGEABLE };
        match operation {
            Operation::Kernel { .. } | Operation::Fill { .. } => {}
            Operation::Upload { is_pinned, .. } => put(5, &[on_host(is_pinned), ON_DEVICE]),
            Operation::Download { is_pinned, .. } => put(5, &[ON_DEVICE, on_host(is_pinned)]),
            _ => put(5, &[ON_DEVICE; 2]),
        }
        put(8, &length.to_ne_bytes());
        if self.kind() == MEMCPY && SETTINGS.version >= 26 {
            let copies = if let Operation::Batch { copies, .. } = operation { copies } else { 1 };
            put(88, &copies.to_ne_bytes());
        }
        let [device_at, stream_at, correlation_at, node_at] = match self.kind() {
            CONCURRENT_KERNEL => [40, 48, 92, 144],
            MEMCPY2 => [32, 40, 60, 72],
            _ => [32, 40, 44, 64],
        };
        put(device_at, &device.to_ne_bytes());
        put(device_at + 4, &context.to_ne_bytes());
        put(stream_at, &stream.to_ne_bytes());
        put(correlation_at, &self.correlation.to_ne_bytes());
        put(node_at, &node.to_ne_bytes());
    }
}
