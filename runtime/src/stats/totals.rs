//! The running totals of each row and each call path.

use super::{
    distribution::{Distribution, Sums},
    estimates::{self, NodeEstimate, Others},
    path::CallPath,
    sample::{Clock, MemoryUse, ReadFrom, Sample},
};
use crate::report::{
    EstimatedSums, Function, Memory, StreamChoice, TreeNode, Untimed, Waits, Work, sums::Sum,
};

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
            node.sampled_out += if why == Untimed::SampledOut { calls } else { 0 };
        }
        Sample::Untimed(reason) => {
            row.untimed[reason as usize] += 1;
            node.add_untimed(reason, 1);
        }
        Sample::Worked(workload, ns) => {
            add_work(&mut row.flops, workload.flops, ns);
            add_work(&mut row.bytes, workload.bytes, ns);
        }
        Sample::StandsFor(it, clock, each_ns) => {
            if it.weight.calls > 1.0 {
                let others = row.others[clock as usize].get_or_insert_default();
                others.add(it.weight, each_ns, path.repeats_row);
            }
            if !path.repeats_node {
                node.others_ns[clock as usize] += f64::from(it.weight.calls - 1.0) * each_ns as f64;
                node.outer_on_stream = Some(it.outer_node);
            }
        }
        Sample::Waited(waits) => {
            row.waits = Some(row.waits.unwrap_or_default().plus(&waits));
        }
        Sample::Overlap(ns) => node.overlap_ns = node.overlap_ns.saturating_add(ns),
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
    /// With the first call's readings.
    memory: Option<(MemoryUse, Memory)>,
    flops: Option<Work>,
    bytes: Option<Work>,
    waits: Option<Waits>,
    other_stream: Option<&'static str>,
    /// By [`Clock`].
    others: [Option<Box<Others>>; 2],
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
        self.memory.take_if(|(first, _)| first.read_from != used.read_from);
        let (first, memory) =
            self.memory.get_or_insert_with(|| (used, blank_memory(used.read_from)));
        memory.drift_bytes = Some(used.at_entry.wrapping_sub(first.at_entry) as i64);
        memory.count += 1;
        memory.peak_bytes = memory.peak_bytes.max(used.peak);
        memory.growth_bytes = memory.growth_bytes.max(used.growth());
        memory.retained_bytes = memory.retained_bytes.saturating_add(used.retained());
        memory.overlapped |= used.overlapped;
    }

    /// Copies out the sums. The row's name, and what follows from the sums, are left blank.
    pub fn sums(&self, with_estimates: bool) -> Function {
        let [gpu, host] =
            [(&self.gpu, Clock::Gpu), (&self.host, Clock::Host)].map(|(timed, clock)| {
                let (timed, others) = (timed.as_ref()?, self.others[clock as usize].as_deref());
                let mut times = timed.sums();
                times.estimated = with_estimates.then(|| estimates::of_row(&times, timed, others));
                Some(times)
            });
        let calls = self.open + self.exited;
        let mut untimed = self.untimed;
        let finished = gpu.as_ref().map_or(0, |gpu| gpu.count) + untimed.iter().sum::<u64>();
        untimed[Untimed::Unfinished as usize] += calls - finished;
        let untimed = Untimed::ALL.into_iter().zip(untimed).filter(|&(_, calls)| calls > 0);
        Function {
            stream: self.choice,
            calls,
            untimed: untimed.map(|(reason, calls)| (reason.key().to_owned(), calls)).collect(),
            gpu,
            host,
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
    overlap_ns: u64,
    /// By [`Clock`], the time of the calls that its timed ones stand for.
    others_ns: [f64; 2],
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
        let sums = [Clock::Gpu, Clock::Host].map(|clock| {
            let timed = if clock == Clock::Gpu { self.gpu } else { self.host };
            let total_ns = timed.outermost_ns.saturating_add(self.others_ns[clock as usize] as u64);
            let total_ns = total_ns.max(timed.total_ns());
            (timed.count > 0).then_some(EstimatedSums {
                total_ns,
                self_ns: timed.self_ns,
                error_ns: 0,
            })
        });
        let is_sampled = self.sampled_out > 0 || self.others_ns != [0.0; 2];
        NodeEstimate { sums, is_sampled, outer_on_stream: self.outer_on_stream }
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
            gpu_overlap_ns: (self.overlap_ns > 0).then_some(self.overlap_ns),
            peak_bytes: (self.peak_bytes > 0).then_some(self.peak_bytes),
            retained_bytes: self.retained_bytes,
            unfinished: (unfinished > 0).then_some(unfinished),
            panicked: (self.panicked > 0).then_some(self.panicked),
            ..TreeNode::default()
        }
    }
}
