//! The running totals of each row's and each call path's calls.

use super::{
    Clock, Figures, Measured, Place,
    distribution::{Buckets, Distribution, Sums},
    estimates::{self, Others},
};
use crate::{
    report::{Function, LeftOut, Memory, StreamChoice, TreeNode, Untimed, Waits, Work, sums::Sum},
    stats::{MemoryUse, NodeId, ROOT, ReadFrom, StreamTime, Tree, grown_to},
};

/// By the reader's numbers. The root stands in for the nodes that a report does not show.
#[derive(Default)]
pub(crate) struct Totals {
    rows: Vec<Row>,
    nodes: Vec<Node>,
    /// Whether some call was left out, or might have been.
    is_sampled: bool,
}

#[derive(Default)]
pub(crate) struct Row {
    /// It can lag behind `ended`, since the tallies are read a moment before the records.
    began: i64,
    ended: u64,
    choice: Option<StreamChoice>,
    untimed: [u64; Untimed::ALL.len()],
    /// These two are by [`Clock`].
    times: [Option<Distribution>; 2],
    others: [(Others, Option<Buckets>); 2],
    /// With the first call's readings.
    memory: Option<(MemoryUse, Memory)>,
    /// `flops` and `bytes`.
    work: [Option<Work>; 2],
    waits: Option<Waits>,
    shared_calls: u64,
    pub other_stream: Option<&'static str>,
}

#[derive(Default)]
struct Node {
    began: i64,
    ended: u64,
    sampled_out: u64,
    /// The calls that are known to have no GPU time. Unfinished ones are not among them.
    untimed: u64,
    /// These two are by [`Clock`].
    times: [Sums; 2],
    others: Option<Box<[Others; 2]>>,
    outer_on_stream: Option<NodeId>,
    peak_bytes: u64,
    retained_bytes: Option<i64>,
    panicked: u64,
    overlap_ns: u64,
    shared_ns: u64,
}

impl Totals {
    #[inline]
    pub fn row(&mut self, row: u32) -> &mut Row {
        grown_to(&mut self.rows, row as usize)
    }

    #[inline]
    fn at(&mut self, place: &Place) -> (&mut Row, &mut Node) {
        let node = if place.is_shown { place.path.node() } else { ROOT };
        (grown_to(&mut self.rows, place.row as usize), grown_to(&mut self.nodes, node as usize))
    }

    pub fn ended_calls(&self, node: NodeId) -> u64 {
        self.nodes.get(node as usize).map_or(0, |node| node.ended)
    }

    pub fn begin(&mut self, place: &Place, calls: i64, choice: Option<StreamChoice>) {
        let (row, node) = self.at(place);
        (row.began, node.began) = (row.began + calls, node.began + calls);
        row.choice = row.choice.max(choice);
    }

    /// Without a reason, a call that has ended is unfinished until it gets a time or one.
    #[inline(always)]
    pub fn end(
        &mut self,
        place: &Place,
        calls: u64,
        choice: Option<StreamChoice>,
        untimed: Option<Untimed>,
        has_panicked: bool,
    ) {
        self.is_sampled |= untimed == Some(Untimed::SampledOut);
        let (row, node) = self.at(place);
        (row.ended, node.ended) = (row.ended + calls, node.ended + calls);
        row.choice = row.choice.max(choice);
        node.panicked += calls * u64::from(has_panicked);
        if let Some(why) = untimed {
            add_reason((row, node), calls, why);
        }
    }

    pub fn add_untimed(&mut self, place: &Place, why: Untimed) {
        add_reason(self.at(place), 1, why);
    }

    /// Gives whether it is the row's first time on this clock.
    #[inline]
    pub(super) fn add_time(&mut self, clock: Clock, place: &Place, call: &Measured) -> bool {
        self.is_sampled |= call.weighing.is_some_and(|it| it.is_under_budget);
        let (row, node) = self.at(place);
        let is_first = row.times[clock as usize].is_none();
        row.times[clock as usize].get_or_insert_default().add(call, place.repeats_row);
        node.times[clock as usize].add(call, place.path.repeats_node());
        if let Some(weighing) = call.weighing {
            let (others, buckets) = &mut row.others[clock as usize];
            if let (each_ns, calls @ 1..) = others.add(weighing, call, place.repeats_row) {
                buckets.get_or_insert_default().add(each_ns, calls);
            }
            node.others.get_or_insert_default()[clock as usize].add(
                weighing,
                call,
                place.path.repeats_node(),
            );
            if !place.path.repeats_node() {
                node.outer_on_stream = weighing.outer_on_stream;
            }
        }
        is_first
    }

    /// Adds the figures that only a GPU time has. `is_shared` says that unrelated calls used its stream.
    pub fn add_stream_figures(
        &mut self,
        place: &Place,
        call: &Measured,
        time: StreamTime,
        amounts: Option<[f64; 2]>,
        is_shared: bool,
    ) {
        let row = self.row(place.row);
        row.shared_calls += u64::from(is_shared);
        // Only ratios of these sums are shown, so only uneven weights matter.
        let calls =
            call.weighing.filter(|it| it.is_under_budget).map_or(1.0, |it| it.weight.calls.into());
        let weighted = |ns: u64| (ns as f64 * calls) as u64;
        for (sum, amount) in row.work.iter_mut().zip(amounts.into_iter().flatten()) {
            let own_cost_ns = call.own_cost_ns.min(time.ns);
            let (so_far, ns) =
                (sum.unwrap_or_default(), weighted(time.ns - own_cost_ns) + own_cost_ns);
            // A negative amount means nothing, and JSON has no NaN or infinity.
            if amount >= 0.0 && (so_far.amount + amount * calls).is_finite() {
                *sum = Some(Work {
                    amount: so_far.amount + amount * calls,
                    ns: so_far.ns.saturating_add(ns),
                });
            }
        }
        // The stream can have waited for this thread only from when it reached the call until the host
        // left. Even empty sums show that this bound was looked for.
        let Some(start_ns) = time.start_ns else { return };
        let (entered_ns, exited_ns) = call.on_host_ns;
        let (host_ns, before_ns) =
            (exited_ns.saturating_sub(entered_ns), start_ns.saturating_sub(entered_ns));
        let waits = time.is_start_sure.then(|| Waits {
            gpu_ns: weighted(time.ns),
            idle_bound_ns: weighted(host_ns.saturating_sub(before_ns).min(time.ns)),
            host_ns: weighted(host_ns),
            host_waited_ns: weighted(if before_ns <= host_ns { before_ns } else { 0 }),
        });
        row.waits = Some(row.waits.unwrap_or_default().plus(&waits.unwrap_or_default()));
    }

    /// Notes time that another call on the stream has counted already, inside `outer` or inside none.
    pub fn add_shared(&mut self, place: &Place, outer: Option<NodeId>, ns: u64) {
        match outer {
            Some(outer) => grown_to(&mut self.nodes, outer as usize).overlap_ns += ns,
            None => self.at(place).1.shared_ns += ns,
        }
    }

    #[inline]
    pub fn add_memory(&mut self, place: &Place, used: MemoryUse) {
        let (growth, retained) = (
            used.peak.saturating_sub(used.at_entry),
            used.at_exit.wrapping_sub(used.at_entry) as i64,
        );
        let (row, node) = self.at(place);
        // Figures from two sources do not add up, so the later source starts afresh.
        row.memory.take_if(|(first, _)| first.read_from != used.read_from);
        let (first, memory) =
            row.memory.get_or_insert_with(|| (used, blank_memory(used.read_from)));
        memory.drift_bytes = Some(used.at_entry.wrapping_sub(first.at_entry) as i64);
        memory.count += 1;
        memory.peak_bytes = memory.peak_bytes.max(used.peak);
        memory.growth_bytes = memory.growth_bytes.max(growth);
        memory.retained_bytes = memory.retained_bytes.saturating_add(retained);
        memory.overlapped |= used.overlapped;
        if growth > 0 {
            node.peak_bytes = node.peak_bytes.max(used.peak);
        }
        if !place.path.repeats_node() {
            node.retained_bytes = Some(node.retained_bytes.unwrap_or(0).saturating_add(retained));
        }
    }

    /// Copies out every row and node.
    pub fn figures(&self, tree: &Tree) -> Figures {
        let mut figures = Figures { off_tree_calls: self.ended_calls(ROOT), ..Figures::default() };
        let (rows, nodes) = (&mut figures.report.functions, &mut figures.report.tree);
        rows.extend(self.rows.iter().map(|row| row.figures(self.is_sampled)));
        nodes.extend(self.nodes.iter().map(|node| node.figures(self.is_sampled)));
        for (id, node) in tree.all() {
            grown_to(rows, node.row as usize).device = node.device.map(u32::from);
            grown_to(nodes, id as usize);
        }
        figures.open_calls = self.rows.iter().map(|it| calls(it.began, it.ended) - it.ended).sum();
        if self.is_sampled {
            let of_node = |it: &Node| {
                (
                    it.sampled_out > 0
                        || it.others.iter().flat_map(|all| all.iter()).any(Others::has_calls),
                    it.outer_on_stream,
                )
            };
            estimates::add_self_times(rows, nodes, tree, |id| {
                self.nodes.get(id as usize).map(of_node).unwrap_or_default()
            });
        }
        figures
    }
}

#[inline]
fn add_reason((row, node): (&mut Row, &mut Node), calls: u64, why: Untimed) {
    row.untimed[why as usize] += calls;
    node.untimed += calls * u64::from(why != Untimed::Unfinished);
    node.sampled_out += calls * u64::from(why == Untimed::SampledOut);
}

fn calls(began: i64, ended: u64) -> u64 {
    ended.max(began.try_into().unwrap_or(0))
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

impl Row {
    fn figures(&self, with_estimates: bool) -> Function {
        let mut untimed = self.untimed;
        let [gpu, host] = [Clock::Gpu, Clock::Host].map(|clock| {
            let (timed, (others, buckets)) =
                (self.times[clock as usize].as_ref()?, &self.others[clock as usize]);
            let (mut times, left_out) = (timed.times(), untimed[Untimed::SampledOut as usize]);
            times.estimated = with_estimates
                .then(|| others.of_row(&times, &timed.sums, buckets.as_ref(), left_out));
            Some(times)
        });
        let finished = gpu.as_ref().map_or(0, |gpu| gpu.count) + untimed.iter().sum::<u64>();
        let calls = calls(self.began, self.ended);
        untimed[Untimed::Unfinished as usize] += calls - finished;
        let untimed = Untimed::ALL.into_iter().zip(untimed).filter(|&(_, calls)| calls > 0);
        Function {
            stream: self.choice,
            calls,
            untimed: untimed.map(|(reason, calls)| (reason.key().to_owned(), calls)).collect(),
            gpu,
            host,
            memory: self.memory.clone().map(|(_, memory)| memory),
            flops: self.work[0],
            bytes: self.work[1],
            waits: self.waits,
            shared_calls: self.shared_calls,
            other_stream: self.other_stream.map(str::to_owned),
            ..Function::default()
        }
    }
}

impl Node {
    fn figures(&self, with_estimates: bool) -> TreeNode {
        let [gpu, host] = self.times.map(|sums| (sums.count > 0).then_some(sums));
        let [gpu_estimated, host_estimated] =
            [(gpu, Clock::Gpu), (host, Clock::Host)].map(|(timed, clock)| {
                let others = self.others.as_ref().map(|it| it[clock as usize]).unwrap_or_default();
                Some(others.sums(&timed.filter(|_| with_estimates)?, self.sampled_out))
            });
        let [gpu_left_out, host_left_out] =
            self.times.map(|Sums { overhead_ns, self_overhead_ns, .. }| LeftOut {
                overhead_ns,
                self_overhead_ns,
                ..LeftOut::default()
            });
        let calls = calls(self.began, self.ended);
        let positive = |count: u64| (count > 0).then_some(count);
        TreeNode {
            calls,
            sampled_out: self.sampled_out,
            gpu_count: self.times[Clock::Gpu as usize].count,
            gpu_total_ns: gpu.map(Sums::total_ns),
            gpu_self_ns: gpu.map(|sums| sums.self_ns),
            host_count: self.times[Clock::Host as usize].count,
            host_total_ns: host.map(Sums::total_ns),
            host_self_ns: host.map(|sums| sums.self_ns),
            gpu_overlap_ns: positive(self.overlap_ns),
            gpu_shared_ns: positive(self.shared_ns),
            peak_bytes: positive(self.peak_bytes),
            retained_bytes: self.retained_bytes,
            unfinished: positive(calls - self.times[Clock::Gpu as usize].count - self.untimed),
            panicked: positive(self.panicked),
            gpu_estimated,
            host_estimated,
            gpu_left_out,
            host_left_out,
            ..TreeNode::default()
        }
    }
}
