//! The running totals of each row and each call path.

use super::{
    distribution::{Distribution, Sums},
    estimates::{EstimatedTotals, NodeEstimate},
    path::CallPath,
    sample::{MemoryUse, ReadFrom, Sample},
};
use crate::report::{Function, Memory, StreamChoice, TreeNode, Untimed, Waits, Work, sums::Sum};

/// Indexed by the numbers in a [`CallPath`].
#[derive(Default)]
pub(super) struct Totals {
    pub rows: Vec<Row>,
    pub nodes: Vec<Node>,
    /// Stands in for the node of the calls for which the tree has no room.
    pub off_tree: Node,
}

impl Totals {
    #[inline(always)]
    pub fn add(&mut self, path: &CallPath, sample: &Sample) {
        let row = grown_to(&mut self.rows, path.row as usize);
        let node = match path.node {
            CallPath::OFF_TREE => &mut self.off_tree,
            node => grown_to(&mut self.nodes, node.into()),
        };
        // Nearly every sample is of these three kinds, so the others are kept out of line.
        match sample {
            Sample::Exited { choice, host, untimed } => {
                row.exited += 1;
                node.exited += 1;
                row.note_choice(*choice);
                if let Some(call) = *host {
                    row.host.get_or_insert_default().add(call, path.repeats_row);
                    node.host.add(call, path.repeats_node);
                }
                if let Some(reason) = *untimed {
                    row.untimed[reason as usize] += 1;
                    node.add_untimed(reason, 1);
                }
            }
            Sample::Timed(call) => {
                row.gpu.get_or_insert_default().add(*call, path.repeats_row);
                node.gpu.add(*call, path.repeats_node);
            }
            Sample::Memory(used) => {
                row.add_memory(*used);
                node.add_memory(*used, path.repeats_node);
            }
            rarer => add_rarer(row, node, path, rarer),
        }
    }
}

#[inline(never)]
fn add_rarer(row: &mut Row, node: &mut Node, path: &CallPath, sample: &Sample) {
    match *sample {
        Sample::SeenOpen(choice) => {
            row.open += 1;
            node.open += 1;
            row.note_choice(choice);
        }
        Sample::NoLongerOpen => {
            row.open -= 1;
            node.open -= 1;
        }
        Sample::Skipped { choice, why, calls } => {
            row.exited += calls;
            node.exited += calls;
            row.note_choice(choice);
            row.untimed[why as usize] += calls;
            node.add_untimed(why, calls);
            if why == Untimed::SampledOut {
                node.sampled_out += calls;
                row.outermost_sampled_out += if path.repeats_row { 0 } else { calls };
                node.outermost_sampled_out += if path.repeats_node { 0 } else { calls };
            }
        }
        Sample::Untimed(reason) => {
            row.untimed[reason as usize] += 1;
            node.add_untimed(reason, 1);
        }
        Sample::Worked(workload, ns) => {
            add_work(&mut row.flops, workload.flops, ns);
            add_work(&mut row.bytes, workload.bytes, ns);
        }
        Sample::StandsFor { others, gpu_ns, host_ns } => {
            row.is_under_budget = true;
            if let (Some(gpu), Some(host), false) = (&mut row.gpu, &mut row.host, path.repeats_row)
            {
                gpu.sums.weigh(gpu_ns, others.calls);
                host.sums.weigh(host_ns, others.calls);
            }
            node.gpu.weigh(gpu_ns, others.calls);
            node.host.weigh(host_ns, others.calls);
            node.outer_on_stream = Some(others.outer_node);
        }
        Sample::Waited(waits) => {
            row.waits = Some(row.waits.unwrap_or_default().plus(&waits));
        }
        Sample::Panicked => node.panicked += 1,
        Sample::OtherStream(name) => row.other_stream = Some(name),
        // The rest are `Totals::add`'s, or the timeline's.
        _ => {}
    }
}

/// Gives the item at `index`, after adding blank ones up to it.
#[inline]
pub(crate) fn grown_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
        items.resize_with(index + 1, T::default);
        &mut items[index]
    }
    if index < items.len() { &mut items[index] } else { grow(items, index) }
}

#[derive(Default)]
pub(super) struct Row {
    pub open: u64,
    exited: u64,
    choice: Option<StreamChoice>,
    untimed: [u64; Untimed::ALL.len()],
    host: Option<Distribution>,
    gpu: Option<Distribution>,
    memory: Option<(ReadFrom, Memory)>,
    flops: Option<Work>,
    bytes: Option<Work>,
    waits: Option<Waits>,
    other_stream: Option<&'static str>,
    outermost_sampled_out: u64,
    pub is_under_budget: bool,
}

impl Row {
    /// Keeps the weakest way in which a stream was chosen.
    #[inline]
    fn note_choice(&mut self, choice: Option<StreamChoice>) {
        if choice != self.choice {
            self.choice = self.choice.max(choice);
        }
    }

    #[inline]
    fn add_memory(&mut self, used: MemoryUse) {
        // Figures from two sources do not add up, so the later source starts afresh.
        let memory = match &mut self.memory {
            Some((read_from, memory)) if *read_from == used.read_from => memory,
            other => &mut other.insert((used.read_from, blank_memory(used.read_from))).1,
        };
        memory.count += 1;
        memory.peak_bytes = memory.peak_bytes.max(used.peak);
        memory.growth_bytes = memory.growth_bytes.max(used.growth());
        memory.retained_bytes = memory.retained_bytes.saturating_add(used.retained());
        memory.overlapped |= used.overlapped;
    }

    pub fn estimate(&self) -> EstimatedTotals {
        [&self.gpu, &self.host].map(|it| it.as_ref()?.sums.estimate(self.outermost_sampled_out))
    }

    /// Copies out the sums. The row's name, and what follows from the sums, are left blank.
    pub fn sums(&self) -> Function {
        let (calls, gpu) = (self.open + self.exited, self.gpu.as_ref().map(Distribution::sums));
        let mut untimed = self.untimed;
        let finished = gpu.as_ref().map_or(0, |gpu| gpu.count) + untimed.iter().sum::<u64>();
        untimed[Untimed::Unfinished as usize] += calls - finished;
        let untimed = Untimed::ALL.into_iter().zip(untimed).filter(|&(_, calls)| calls > 0);
        Function {
            stream: self.choice,
            calls,
            untimed: untimed.map(|(reason, calls)| (reason.key().to_owned(), calls)).collect(),
            gpu,
            host: self.host.as_ref().map(Distribution::sums),
            memory: self.memory.clone().map(|(_, memory)| memory),
            flops: self.flops,
            bytes: self.bytes,
            waits: self.waits,
            other_stream: self.other_stream.map(str::to_owned),
            ..Function::default()
        }
    }
}

#[cold]
fn blank_memory(read_from: ReadFrom) -> Memory {
    let source = match read_from {
        ReadFrom::Pool => "pool",
        ReadFrom::Allocations => "allocations",
        ReadFrom::Device => "device",
        ReadFrom::Custom => "custom",
    };
    Memory { source: source.to_owned(), ..Memory::default() }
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
    open: u64,
    pub exited: u64,
    sampled_out: u64,
    /// The calls that are known to have no GPU time. Unfinished ones are not among them.
    untimed: u64,
    gpu: Sums,
    host: Sums,
    peak_bytes: u64,
    panicked: u64,
    outermost_sampled_out: u64,
    outer_on_stream: Option<u16>,
    retained_bytes: Option<i64>,
}

impl Node {
    #[inline]
    fn add_untimed(&mut self, reason: Untimed, calls: u64) {
        self.untimed += if reason == Untimed::Unfinished { 0 } else { calls };
    }

    #[inline]
    fn add_memory(&mut self, used: MemoryUse, is_recursive: bool) {
        if used.growth() > 0 {
            self.peak_bytes = self.peak_bytes.max(used.peak);
        }
        if !is_recursive {
            let sum = self.retained_bytes.get_or_insert(0);
            *sum = sum.saturating_add(used.retained());
        }
    }

    pub fn estimate(&self) -> NodeEstimate {
        let totals = [self.gpu, self.host].map(|sums| sums.estimate(self.outermost_sampled_out));
        NodeEstimate { totals, outer_on_stream: self.outer_on_stream }
    }

    /// Copies out the sums. The indices are left blank.
    pub fn sums(&self) -> TreeNode {
        let [gpu, host] = [self.gpu, self.host].map(|sums| (sums.count > 0).then_some(sums));
        let unfinished = self.open + self.exited - self.gpu.count - self.untimed;
        TreeNode {
            calls: self.open + self.exited,
            sampled_out: self.sampled_out,
            gpu_count: self.gpu.count,
            gpu_total_ns: gpu.map(Sums::total_ns),
            gpu_self_ns: gpu.map(|sums| sums.self_ns),
            host_count: self.host.count,
            host_total_ns: host.map(Sums::total_ns),
            host_self_ns: host.map(|sums| sums.self_ns),
            peak_bytes: (self.peak_bytes > 0).then_some(self.peak_bytes),
            retained_bytes: self.retained_bytes,
            unfinished: (unfinished > 0).then_some(unfinished),
            panicked: (self.panicked > 0).then_some(self.panicked),
            ..TreeNode::default()
        }
    }
}
