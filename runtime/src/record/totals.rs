//! The running totals of one row, and of one call path.

use super::{
    distribution::{Distribution, Summary},
    paths::{Path, RowKey},
    tally::{Fact, Spent},
    watermark::Usage,
};
use crate::{
    registry::Site,
    report::{Function, Memory, StreamChoice, TreeNode, Untimed, Work},
};

pub(super) struct Row {
    choice: Option<StreamChoice>,
    untimed: [u64; Untimed::ALL.len()],
    host: Distribution,
    gpu: Option<Distribution>,
    memory: Option<Memory>,
    flops: Option<Work>,
    bytes: Option<Work>,
}

pub(super) fn blank_row(site: &'static Site) -> Function {
    Function {
        name: site.name(),
        file: site.file.to_owned(),
        line: site.line,
        ..Function::default()
    }
}

impl Row {
    pub fn new(key: RowKey) -> Self {
        Self {
            choice: None,
            untimed: [0; Untimed::ALL.len()],
            host: Distribution::new(),
            gpu: key.device.map(|_| Distribution::new()),
            memory: None,
            flops: None,
            bytes: None,
        }
    }

    #[inline(always)]
    pub fn enter(&mut self, path: Path, fact: &Fact) {
        match *fact {
            Fact::Exit { choice, host, untimed } => {
                self.choice = self.choice.max(choice);
                if let Some(spent) = host {
                    self.host.add([spent], path.repeats_row);
                }
                if let Some(reason) = untimed {
                    self.untimed[reason as usize] += 1;
                }
            }
            Fact::Timed(spent) => {
                self.gpu.get_or_insert_with(Distribution::new).add([spent], path.repeats_row);
            }
            Fact::Lost(reason) => self.untimed[reason as usize] += 1,
            Fact::Did(work, ns) => {
                add_work(&mut self.flops, work.flops, ns);
                add_work(&mut self.bytes, work.bytes, ns);
            }
            Fact::Used(usage) => self.add_usage(usage),
        }
    }

    /// Enters calls of one path that had no device, in this row and in that path's node.
    #[inline(always)]
    pub fn enter_host_calls(
        &mut self,
        node: &mut Node,
        path: Path,
        calls: impl Iterator<Item = Spent>,
    ) {
        let added = self.host.add(calls, path.repeats_row);
        self.untimed[Untimed::NoDevice as usize] += added.count;
        node.untimed += added.count;
        node.host.add(added, path.repeats_node);
    }

    #[inline]
    fn add_usage(&mut self, usage: Usage) {
        let source = usage.source.name();
        // Figures from two sources do not add up, so the later source starts afresh.
        let memory = match &mut self.memory {
            Some(memory) if memory.source == source => memory,
            other => other.insert(Memory { source: source.to_owned(), ..Memory::default() }),
        };
        memory.count += 1;
        memory.peak_bytes = memory.peak_bytes.max(usage.peak);
        memory.growth_bytes = memory.growth_bytes.max(usage.growth());
        memory.retained_bytes = memory.retained_bytes.saturating_add(usage.retained());
        memory.overlapped |= usage.overlapped;
    }

    pub fn function(&self, key: RowKey) -> Function {
        let gpu = self.gpu.as_ref().and_then(Distribution::times);
        let untimed = Untimed::ALL.into_iter().zip(self.untimed).filter(|&(_, calls)| calls > 0);
        Function {
            label: key.site.labels.text(key.label).map(str::to_owned),
            device: key.device,
            stream: self.choice,
            calls: gpu.as_ref().map_or(0, |gpu| gpu.count) + self.untimed.iter().sum::<u64>(),
            untimed: untimed.map(|(reason, calls)| (reason.key().to_owned(), calls)).collect(),
            gpu,
            host: self.host.times(),
            memory: self.memory.clone(),
            flops_per_s: self.flops.and_then(Work::per_second),
            bytes_per_s: self.bytes.and_then(Work::per_second),
            flops: self.flops,
            bytes: self.bytes,
            ..blank_row(key.site)
        }
    }
}

fn add_work(sum: &mut Option<Work>, amount: Option<f64>, ns: u64) {
    // A negative amount means nothing, and JSON has no NaN or infinity.
    let so_far = sum.unwrap_or_default();
    let total = amount.filter(|&amount| amount >= 0.0).map(|amount| so_far.amount + amount);
    if let Some(amount) = total.filter(|total| total.is_finite()) {
        *sum = Some(Work { amount, ns: so_far.ns.saturating_add(ns) });
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Node {
    untimed: u64,
    sampled_out: u64,
    gpu: Sums,
    host: Sums,
    peak_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    count: u64,
    outermost_ns: u64,
    self_ns: u64,
}

impl Node {
    #[inline(always)]
    pub fn enter(&mut self, path: Path, fact: &Fact) {
        match *fact {
            Fact::Exit { host, untimed, .. } => {
                self.untimed += u64::from(untimed.is_some());
                self.sampled_out += u64::from(untimed == Some(Untimed::SampledOut));
                if let Some(spent) = host {
                    self.host.add(Summary::of(spent), path.repeats_node);
                }
            }
            Fact::Timed(spent) => self.gpu.add(Summary::of(spent), path.repeats_node),
            Fact::Lost(_) => self.untimed += 1,
            Fact::Used(usage) if usage.growth() > 0 => {
                self.peak_bytes = self.peak_bytes.max(usage.peak)
            }
            Fact::Used(_) | Fact::Did(..) => {}
        }
    }

    /// Its indices are the caller's to fill in.
    pub fn tree_node(&self) -> TreeNode {
        let ((gpu_total_ns, gpu_self_ns), (host_total_ns, host_self_ns)) =
            (self.gpu.total_and_self().unzip(), self.host.total_and_self().unzip());
        TreeNode {
            calls: self.untimed + self.gpu.count,
            sampled_out: self.sampled_out,
            gpu_count: self.gpu.count,
            gpu_total_ns,
            gpu_self_ns,
            host_count: self.host.count,
            host_total_ns,
            host_self_ns,
            peak_bytes: (self.peak_bytes > 0).then_some(self.peak_bytes),
            ..TreeNode::default()
        }
    }
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, calls: Summary, are_recursive: bool) {
        self.count += calls.count;
        self.outermost_ns =
            self.outermost_ns.saturating_add(if are_recursive { 0 } else { calls.sum_ns });
        self.self_ns = self.self_ns.saturating_add(calls.self_ns);
    }

    fn total_and_self(self) -> Option<(u64, u64)> {
        (self.count > 0).then_some((self.outermost_ns.max(self.self_ns), self.self_ns))
    }
}
