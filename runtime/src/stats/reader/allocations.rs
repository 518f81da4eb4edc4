//! Follows each allocation of device memory, so that their sum has an exact peak and every byte a holder.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::stats::{Allocator, Change, NodeId, Peaks, grown_to};

#[derive(Clone, Copy)]
struct Block {
    bytes: u64,
    device: u16,
    from: Allocator,
    node: NodeId,
}

/// What one node's calls hold. So that a new peak need not visit every holder, `at_peak` is set only
/// at the holder's next change, and `peaks` says which peak it is for.
#[derive(Clone, Copy, Default)]
pub(super) struct Holding {
    pub bytes: u64,
    pub blocks: u64,
    at_peak: u64,
    peaks: u64,
}

#[derive(Default)]
pub(super) struct Usage {
    pub holders: FxHashMap<NodeId, Holding>,
    /// The bytes of the allocations that we saw, and the parts of that in the current pool and mapped.
    seen: u64,
    pooled: u64,
    pub mapped: u64,
    /// What the current pool holds from before we listened.
    earlier: Option<u64>,
    /// Whether some of that may have been freed since the pool was last read.
    is_earlier_stale: bool,
    pub peak: u64,
    /// How often the peak has been set.
    peaks: u64,
    pub watches: Peaks,
}

#[derive(Default)]
pub(super) struct Allocations {
    pub devices: Vec<Usage>,
    /// For the calls that began without a device: the bytes that we saw on all, and their peaks.
    pub everywhere: (u64, Peaks),
    by_address: FxHashMap<u64, Block>,
    /// By journal, what its thread last freed.
    last_freed: Vec<Option<(u64, Block)>>,
    /// `cuMemCreate`'s memory is in use until its handle is released and its last mapping is gone. So
    /// each block has a number of its own, and a count of those references.
    created: FxHashMap<u64, (Block, u32)>,
    ever_created: u64,
    handles: FxHashMap<u64, u64>,
    mappings: BTreeMap<u64, u64>,
}

impl Usage {
    pub fn in_use(&self) -> u64 {
        self.seen + self.earlier.unwrap_or(0)
    }

    pub fn at_peak(&self, holding: &Holding) -> u64 {
        if holding.peaks == self.peaks { holding.at_peak } else { holding.bytes }
    }

    /// Makes this moment the peak, if at least this much is in use.
    pub fn raise_peak(&mut self, least: u64) {
        self.watches.raise(self.in_use());
        if self.in_use() >= least {
            (self.peak, self.peaks) = (self.in_use(), self.peaks + 1);
        }
    }

    /// Takes the current pool's own figure, to learn what it holds beyond the allocations that we saw.
    pub fn read_pool(&mut self, used: u64) {
        if self.earlier.is_none() || std::mem::take(&mut self.is_earlier_stale) {
            let unseen = used.saturating_sub(self.pooled);
            self.earlier = Some(self.earlier.map_or(unseen, |earlier| earlier.min(unseen)));
            self.raise_peak(self.peak + 1);
        }
    }
}

impl Allocations {
    /// Whether a free may be of memory that was allocated before we listened.
    pub fn may_hold_earlier(&self) -> bool {
        self.devices.is_empty() || self.devices.iter().any(|usage| usage.earlier > Some(0))
    }

    pub fn apply(&mut self, journal: usize, change: Change) {
        match change {
            Change::Allocated { key, bytes, device, from: from @ Allocator::Mapped, node } => {
                let block = Block { bytes, device, from, node };
                self.ever_created += 1;
                self.created.insert(self.ever_created, (block, 1));
                self.handles.insert(key, self.ever_created);
                self.change(block, u64::saturating_add);
            }
            Change::Allocated { key, bytes, device, from, node } => {
                self.add(key, Block { bytes, device, from, node })
            }
            Change::Freeing(address) => {
                let freed = self.by_address.remove(&address);
                match freed {
                    Some(block) => self.change(block, u64::saturating_sub),
                    None => self.devices.iter_mut().for_each(|usage| usage.is_earlier_stale = true),
                }
                *grown_to(&mut self.last_freed, journal) = freed.map(|block| (address, block));
            }
            Change::NotFreed => {
                if let Some((address, block)) = grown_to(&mut self.last_freed, journal).take() {
                    self.add(address, block);
                }
            }
            Change::PoolLeft { device, bytes } => {
                grown_to(&mut self.devices, device.into()).read_pool(bytes)
            }
            Change::Mapped { address, handle } => {
                if let Some(&number) = self.handles.get(&handle) {
                    self.created.entry(number).and_modify(|(_, references)| *references += 1);
                    self.mappings.insert(address, number);
                }
            }
            Change::Unmapping { address, bytes } => {
                while let Some((&at, &number)) =
                    self.mappings.range(address..address.saturating_add(bytes)).next()
                {
                    self.mappings.remove(&at);
                    self.let_go(number);
                }
            }
            Change::Releasing(handle) => {
                self.handles.remove(&handle).into_iter().for_each(|it| self.let_go(it))
            }
            Change::ContextEnded(context) => {
                let owned =
                    self.by_address.extract_if(|_, it| it.from == Allocator::Context(context));
                for (_, block) in Vec::from_iter(owned) {
                    self.change(block, u64::saturating_sub);
                }
            }
            Change::Refused { .. } => {}
        }
    }

    fn add(&mut self, address: u64, block: Block) {
        // The address was freed in some way that we do not see.
        if let Some(stale) = self.by_address.insert(address, block) {
            self.change(stale, u64::saturating_sub);
        }
        self.change(block, u64::saturating_add);
    }

    fn let_go(&mut self, number: u64) {
        match self.created.remove(&number) {
            Some((block, 1)) => self.change(block, u64::saturating_sub),
            Some((block, references)) => _ = self.created.insert(number, (block, references - 1)),
            None => {}
        }
    }

    fn change(
        &mut self,
        Block { bytes, device, from, node }: Block,
        apply: impl Fn(u64, u64) -> u64,
    ) {
        let usage = grown_to(&mut self.devices, device.into());
        let (it, peaks) = (usage.holders.entry(node).or_default(), usage.peaks);
        let at_peak = if it.peaks == peaks { it.at_peak } else { it.bytes };
        *it =
            Holding { bytes: apply(it.bytes, bytes), blocks: apply(it.blocks, 1), at_peak, peaks };
        usage.seen = apply(usage.seen, bytes);
        match from {
            Allocator::CurrentPool => usage.pooled = apply(usage.pooled, bytes),
            Allocator::Mapped => usage.mapped = apply(usage.mapped, bytes),
            Allocator::OtherPool | Allocator::Context(_) => {}
        }
        usage.raise_peak(usage.peak + 1);
        let (total, watches) = &mut self.everywhere;
        *total = apply(*total, bytes);
        watches.raise(*total);
    }
}
