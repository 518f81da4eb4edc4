//! Who holds one device's memory, now and at its peak.

use rustc_hash::FxHashMap;

use super::stacks::{Frames, Stack};
use crate::report::accounts::{DeviceMemory, Holder};

#[derive(Clone, Default)]
pub(super) struct Holders {
    by_stack: FxHashMap<Stack, Holding>,
    /// The bytes of the allocations that we saw, and those that the pool had before.
    seen: u64,
    earlier: Option<u64>,
    /// False at the start and after a free of unknown size, until the pool is next read.
    pub knows_earlier: bool,
    peak: u64,
    peak_lacks_earlier: bool,
    /// How often the peak has been set.
    peaks: u64,
}

/// So that a new peak need not visit every holder, `at_peak` is set only at the holder's next change.
/// `peaks` says which peak it is for.
#[derive(Clone, Copy, Default)]
struct Holding {
    bytes: u64,
    at_peak: u64,
    peaks: u64,
}

impl Holding {
    fn at_peak(&self, peaks: u64) -> u64 {
        if self.peaks == peaks { self.at_peak } else { self.bytes }
    }
}

impl Holders {
    pub fn change(&mut self, stack: Stack, apply: impl Fn(u64) -> u64) {
        let (it, peaks) = (self.by_stack.entry(stack).or_default(), self.peaks);
        *it = Holding { bytes: apply(it.bytes), at_peak: it.at_peak(peaks), peaks };
        self.seen = apply(self.seen);
        self.raise_peak(self.peak + 1);
    }

    /// Takes the bytes that the pool holds beyond the allocations that we saw, which can only fall.
    pub fn read_earlier(&mut self, bytes: u64) {
        if !std::mem::replace(&mut self.knows_earlier, true) {
            let earlier = *self.earlier.insert(self.earlier.map_or(bytes, |it| it.min(bytes)));
            self.peak += earlier * u64::from(std::mem::take(&mut self.peak_lacks_earlier));
            self.raise_peak(self.peak + 1);
        }
    }

    /// Makes this moment the peak, if `least` bytes are sure to be in use.
    pub fn raise_peak(&mut self, least: u64) {
        let sure = if self.knows_earlier { self.in_use() } else { self.seen };
        if sure >= least {
            (self.peak, self.peak_lacks_earlier) = (sure, !self.knows_earlier);
            self.peaks += 1;
        }
    }

    pub fn in_use(&self) -> u64 {
        self.seen + self.earlier.unwrap_or(0)
    }

    /// `None` if nothing has been in use. The rows have the store's numbers, and can repeat.
    pub fn export(&self, device: u32, frames: &Frames) -> Option<DeviceMemory> {
        let holders = self.by_stack.iter().map(|(&stack, it)| Holder {
            function: frames.row(stack).map(|row| row as usize),
            held_bytes: it.bytes,
            held_at_peak_bytes: it.at_peak(self.peaks),
        });
        (self.peak > 0).then(|| DeviceMemory {
            device,
            in_use_bytes: self.in_use(),
            reserved_bytes: None,
            peak_bytes: Some(self.peak.max(self.in_use())),
            holders: holders.filter(|it| it.held_bytes + it.held_at_peak_bytes > 0).collect(),
            ..DeviceMemory::default()
        })
    }
}
