//! Each device's memory account, its refusals and what grows on it.

use std::collections::BTreeMap;

use super::{
    allocations::Allocations,
    growth::{Level, Levels as Sampled, Subject, Trends},
};
use crate::{
    report::{
        FailedAllocation,
        accounts::{Accounts, DeviceMemory, Growth, Holder, MemoryLevel},
    },
    stats::{Change, Levels, MemoryUse, NodeId, Peaks, ROOT, ReadFrom, Tree, Watch, grown_to},
};

/// The places whose refusals are listed one by one.
const MAX_REFUSALS: usize = 16;

#[derive(Default)]
pub(super) struct Device {
    /// The use at the end of the latest call, or at the latest reading of the pool.
    in_use: u64,
    /// Whether that is by the program's own source, or the whole device's.
    has_other_source: bool,
    latest: Option<MemoryLevel>,
    at_peak: Option<MemoryLevel>,
}

#[derive(Default)]
pub(super) struct Memory {
    pub allocations: Allocations,
    /// Whether every allocation since the first annotated call has been seen.
    pub knows_holders: bool,
    pub devices: BTreeMap<u16, Device>,
    /// In the order of their latest refusal, after the entry for the rest if there is one.
    refusals: Vec<(Option<NodeId>, FailedAllocation)>,
    of_devices: Trends,
    of_holders: Trends,
}

impl Memory {
    fn watches(&mut self, device: Option<u16>) -> (u64, &mut Peaks) {
        let Allocations { devices, everywhere, .. } = &mut self.allocations;
        match device.map(|device| grown_to(devices, device.into())) {
            Some(usage) => (usage.in_use(), &mut usage.watches),
            None => (everywhere.0, &mut everywhere.1),
        }
    }

    pub fn watch(&mut self, device: Option<u16>, enclosing: u32) -> Watch {
        let (used, watches) = self.watches(device);
        watches.enter(used, enclosing)
    }

    pub fn end_watch(&mut self, device: Option<u16>, watch: Watch) -> Option<MemoryUse> {
        let is_known = self.knows_holders;
        let (used, watches) = self.watches(device);
        (is_known && watches.is_open(&watch))
            .then(|| watches.exit(watch, used, ReadFrom::Allocations))
    }

    /// Forgets the allocations of earlier traces, whose frees were not seen.
    pub fn begin_trace(&mut self, knows_holders: bool) {
        (self.allocations, self.of_holders) = Default::default();
        self.knows_holders = knows_holders;
    }

    pub fn apply(&mut self, journal: usize, change: Change) {
        let Change::Refused { bytes, device, node } = change else {
            return self.allocations.apply(journal, change);
        };
        let is_here = |it: &(Option<NodeId>, FailedAllocation)| {
            (it.0, it.1.device) == (Some(node), device.into())
        };
        let count =
            1 + self.refusals.extract_if(.., |it| is_here(it)).map(|it| it.1.count).sum::<u64>();
        let MemoryLevel { in_use_bytes, reserved_bytes, device_bytes, graph_bytes, mapped_bytes } =
            self.devices.get(&device).and_then(|it| it.latest).unwrap_or_default();
        let device = device.into();
        let sizes = FailedAllocation {
            in_use_bytes,
            reserved_bytes,
            device_bytes,
            graph_bytes,
            mapped_bytes,
            ..Default::default()
        };
        self.refusals.push((Some(node), FailedAllocation { device, bytes, count, ..sizes }));
        if self.refusals.iter().filter(|it| it.0.is_some()).count() > MAX_REFUSALS {
            let earlier =
                if self.refusals[0].0.is_none() { self.refusals.remove(0).1.count } else { 0 };
            let (place, rest) = &mut self.refusals[0];
            (*place, rest.is_rest, rest.count) = (None, true, rest.count + earlier);
        }
    }

    /// Takes a reading of a device. One that is `in_order` with the allocations shows the earlier ones.
    pub fn read_device(&mut self, number: u16, levels: Levels, in_order: bool) {
        let Levels { device_bytes, graph_bytes, pool_used_bytes, pool_reserved_bytes } = levels;
        let (mut in_use_bytes, mut mapped_bytes) = (pool_used_bytes, None);
        if self.knows_holders {
            let usage = grown_to(&mut self.allocations.devices, number.into());
            if in_order {
                usage.read_pool(pool_used_bytes);
            }
            (in_use_bytes, mapped_bytes) = (usage.in_use(), Some(usage.mapped));
        }
        let reserved_bytes =
            Some(in_use_bytes + pool_reserved_bytes.saturating_sub(pool_used_bytes));
        let (device_bytes, graph_bytes) =
            device_bytes.map(|bytes| (bytes.get(), graph_bytes)).unzip();
        let now =
            MemoryLevel { in_use_bytes, reserved_bytes, device_bytes, graph_bytes, mapped_bytes };
        let device = self.devices.entry(number).or_default();
        // The device's figure stays up while the pool keeps its memory, so the use counts too.
        let height = |it: &MemoryLevel| it.device_bytes.unwrap_or(0) + it.in_use_bytes;
        if device.at_peak.as_ref().is_none_or(|peak| height(peak) < height(&now)) {
            device.at_peak = Some(now);
        }
        device.latest = Some(now);
        if !device.has_other_source {
            device.in_use = in_use_bytes;
        }
    }

    /// Notes the end of a measured call. `calls` gives the calls that have ended on a node.
    #[inline]
    pub fn call_ended(
        &mut self,
        node: NodeId,
        (used, is_tracing): (Option<MemoryUse>, bool),
        at_ns: u64,
        tree: &Tree,
        calls: impl Fn(NodeId) -> u64,
    ) {
        let depth = tree[node].depth;
        if let Some((used, number)) =
            used.filter(|it| it.read_from != ReadFrom::Allocations).zip(tree[node].device)
        {
            let device = self.devices.entry(number).or_default();
            (device.in_use, device.has_other_source) =
                (used.at_exit, used.read_from != ReadFrom::Pool);
            self.of_devices.call_ended(node, depth, at_ns, || {
                let level = |(&device, it): (&u16, &Device)| {
                    let level = Level { bytes: it.in_use, blocks: 0, calls: calls(node) };
                    (Subject { device, row: None, step: ROOT }, level)
                };
                self.devices.iter().map(level).collect()
            });
        }
        if is_tracing {
            self.of_holders.call_ended(node, depth, at_ns, || {
                let mut levels = Sampled::default();
                for (device, usage) in (0..).zip(&self.allocations.devices) {
                    for (&holder, holding) in &usage.holders {
                        let step = tree.outward(holder).find(|&it| tree[it].depth == depth);
                        let subject =
                            Subject { device, row: tree.row(holder), step: step.unwrap_or(ROOT) };
                        let level = levels.entry(subject).or_default();
                        level.bytes += holding.bytes;
                        level.blocks += holding.blocks;
                        level.calls = calls(step.unwrap_or(node));
                    }
                }
                levels
            });
        }
    }

    /// Keeps the holders, and restarts the peaks.
    pub fn reset(&mut self) {
        (self.refusals, self.of_devices, self.of_holders) = Default::default();
        self.devices.values_mut().for_each(|device| device.at_peak = None);
        self.allocations.devices.iter_mut().for_each(|usage| usage.raise_peak(0));
    }

    /// The rows have the reader's numbers.
    pub fn export(&self, tree: &Tree, calls: impl Fn(NodeId) -> u64) -> Accounts {
        let rising = [self.of_holders.rising(), self.of_devices.rising()];
        let export = |(&number, device): (&u16, &Device)| {
            let on_device = |all: &Vec<(Subject, NodeId, u64)>| {
                let growth = |&(subject, step, bytes): &(Subject, NodeId, u64)| {
                    let (function, calls) = (subject.row.map(|row| row as usize), calls(step));
                    Growth { function, step: tree[step].row as usize, calls, bytes }
                };
                Vec::from_iter(all.iter().filter(|it| it.0.device == number).map(growth))
            };
            let latest = device.latest.unwrap_or_default();
            let mut memory = DeviceMemory {
                device: number.into(),
                now: MemoryLevel {
                    in_use_bytes: device.in_use,
                    reserved_bytes: None,
                    mapped_bytes: None,
                    ..latest
                },
                growing: rising.iter().map(on_device).find(|it| !it.is_empty()).unwrap_or_default(),
                ..DeviceMemory::default()
            };
            if device.has_other_source {
                return memory;
            }
            if let Some(usage) =
                self.allocations.devices.get(usize::from(number)).filter(|_| self.knows_holders)
            {
                let holders = usage.holders.iter().map(|(&node, it)| Holder {
                    function: tree.row(node).map(|row| row as usize),
                    held_bytes: it.bytes,
                    held_at_peak_bytes: usage.at_peak(it),
                });
                memory.holders =
                    holders.filter(|it| it.held_bytes + it.held_at_peak_bytes > 0).collect();
                (memory.now.in_use_bytes, memory.now.mapped_bytes) =
                    (usage.in_use(), Some(usage.mapped));
                memory.peak_bytes = Some(usage.peak).filter(|&bytes| bytes > 0);
            }
            memory.now.reserved_bytes =
                latest.reserved_bytes.map(|bytes| bytes.max(memory.now.in_use_bytes));
            DeviceMemory { at_peak: device.at_peak, ..memory }
        };
        let refusal = |(node, refusal): &(Option<NodeId>, FailedAllocation)| {
            let mut path =
                Vec::from_iter(tree.outward(node.unwrap_or(ROOT)).map(|it| tree[it].row as usize));
            path.reverse();
            FailedAllocation { function: path.last().copied(), path, ..refusal.clone() }
        };
        Accounts {
            memory: self.devices.iter().map(export).collect(),
            failed_allocations: self.refusals.iter().map(refusal).collect(),
            ..Accounts::default()
        }
    }
}
