//! The sums of the kernels mode, by the spans that the work was launched and captured in.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Figures, Ledger, Place};
use crate::{
    report::{Histogram, Kernel, Launched, launched::Traced, sums::Sum},
    stats::{
        HostPart, NameId, NodeId, Queue, ROOT, Transfer, Tree, WorkKind, grown_to, union::Union,
    },
};

/// Beyond this many pairs of a kernel and a row, a new kernel joins its row's "other kernels".
const MAX_KERNELS: usize = 16_384;

/// Work counts once in each span around its launch, and in each that its graph node was captured in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Spans {
    pub launched_in: NodeId,
    pub captured_in: NodeId,
}

impl Spans {
    /// The innermost first, without `outer` and its callers. A node can come twice.
    #[inline]
    fn nodes(self, outer: NodeId, tree: &Tree) -> impl Iterator<Item = NodeId> {
        [self.captured_in, self.launched_in].into_iter().flat_map(move |innermost| {
            let last = if outer == ROOT { ROOT } else { tree.common(innermost, outer) };
            tree.outward(innermost).take_while(move |&node| node != last)
        })
    }

    pub fn innermost_row(self, outer: NodeId, tree: &Tree) -> Option<u32> {
        self.nodes(outer, tree).next().map(|node| tree[node].row)
    }

    /// Adds a stretch of work to the busy time of its rows. Adding it twice changes nothing.
    #[inline]
    pub fn add_busy(
        self,
        by_row: &mut Vec<Union>,
        (start_ns, end_ns): (u64, u64),
        outer: NodeId,
        tree: &Tree,
    ) {
        self.nodes(outer, tree)
            .for_each(|node| grown_to(by_row, tree[node].row as usize).add(start_ns, end_ns));
    }
}

#[derive(Clone, Default)]
struct RowWork {
    replays: u64,
    /// `flops` and `bytes`.
    amounts: [Option<f64>; 2],
    traced: Traced,
    /// Its calls that are open, and the stream of the latest.
    open: u32,
    queue: Option<Queue>,
    have_overlapped: bool,
    have_many_queues: bool,
}

#[derive(Default)]
pub(crate) struct WorkSums {
    by_spans: FxHashMap<Spans, Launched>,
    /// By name and innermost row. The names are filled in for a report.
    kernels: FxHashMap<(NameId, Option<u32>), Kernel>,
    rows: Vec<RowWork>,
    /// The time for which each row's work kept a GPU busy.
    pub busy: Vec<Union>,
}

impl WorkSums {
    fn row(&mut self, row: u32) -> &mut RowWork {
        grown_to(&mut self.rows, row as usize)
    }

    /// Notes an entry. A recursive call does not count as overlapping its caller.
    pub fn open(&mut self, place: &Place, queue: Option<Queue>) {
        if !place.repeats_row {
            let row = self.row(place.row);
            row.have_overlapped |= row.open > 0;
            row.have_many_queues |= row.queue.zip(queue).is_some_and(|(old, new)| old != new);
            (row.open, row.queue) = (row.open + 1, queue.or(row.queue));
        }
    }

    /// Notes a call that follows on from one of its own row, which is about to close.
    pub fn take_over(&mut self, place: &Place) {
        self.row(place.row).open += 1;
    }

    pub fn close(&mut self, place: &Place, was_opened: bool) {
        let row = self.row(place.row);
        row.open = row.open.saturating_sub(was_opened.into());
    }

    /// Adds to the calls, and to the stream's and the host's time, that the row's work is of.
    pub fn add_traced(&mut self, place: &Place, calls: u64, ns: [u64; 2]) {
        let [elapsed_ns, host_ns] = if place.repeats_row { [0; 2] } else { ns };
        let traced = &mut self.row(place.row).traced;
        *traced = traced.plus(&Traced { calls, elapsed_ns, host_ns });
    }

    pub fn add_amounts(&mut self, row: u32, amounts: [f64; 2]) {
        for (sum, amount) in self.row(row).amounts.iter_mut().zip(amounts) {
            *sum = Some(sum.unwrap_or(0.0) + amount)
                .filter(|it| amount >= 0.0 && it.is_finite())
                .or(*sum);
        }
    }

    pub fn add_host_time(&mut self, node: NodeId, part: HostPart, ns: u64) {
        let work = self.by_spans.entry(Spans { launched_in: node, captured_in: ROOT }).or_default();
        work.syncs += u64::from(part == HostPart::Synchronizing);
        *match part {
            HostPart::Launching => &mut work.launch_ns,
            HostPart::Allocating => &mut work.allocate_ns,
            HostPart::Loading => &mut work.load_ns,
            HostPart::Copying | HostPart::Synchronizing => &mut work.blocked_ns,
        } += ns;
    }
}

impl Ledger {
    pub fn add_work(&mut self, spans: Spans, kind: WorkKind, ns: u64, tree: &Tree) {
        let WorkSums { by_spans, kernels, .. } = &mut self.work;
        let work = by_spans.entry(spans).or_default();
        match kind {
            WorkKind::Transfer { transfer, count, bytes, is_pageable } => {
                let sums = match transfer {
                    Transfer::ToDevice => {
                        [&mut work.h2d_count, &mut work.h2d_bytes, &mut work.h2d_ns]
                    }
                    Transfer::ToHost => {
                        [&mut work.d2h_count, &mut work.d2h_bytes, &mut work.d2h_ns]
                    }
                    Transfer::OnDevice => {
                        [&mut work.d2d_count, &mut work.d2d_bytes, &mut work.d2d_ns]
                    }
                    Transfer::Fill => {
                        [&mut work.memset_count, &mut work.memset_bytes, &mut work.memset_ns]
                    }
                };
                for (sum, amount) in sums.into_iter().zip([count.into(), bytes, ns]) {
                    *sum = sum.saturating_add(amount);
                }
                work.pageable_bytes =
                    work.pageable_bytes.saturating_add(if is_pageable { bytes } else { 0 });
            }
            WorkKind::Kernel { name, grid, block, .. } => {
                work.kernels += 1;
                work.kernel_ns = work.kernel_ns.saturating_add(ns);
                let row = spans.innermost_row(self.outer.node, tree);
                let has_room = kernels.len() < MAX_KERNELS || kernels.contains_key(&(name, row));
                let kernel =
                    kernels.entry((if has_room { name } else { NameId::OTHERS }, row)).or_default();
                if Some(ns) > kernel.max_ns {
                    (kernel.max_ns, kernel.grid, kernel.block) =
                        (Some(ns), Some(grid), Some(block.map(u32::from)));
                }
                kernel.count += 1;
                kernel.total_ns = kernel.total_ns.saturating_add(ns);
                kernel.histogram.add(Histogram::bucket_of(ns) as u16, 1);
            }
        }
    }

    /// Counts a replay in the rows that its nodes were captured in, except those that are open at the
    /// launch too: they already count a call.
    pub fn add_replay(&mut self, launched_in: NodeId, captured_in: &[NodeId], tree: &Tree) {
        let around = Spans { launched_in, captured_in: ROOT }.nodes(self.outer.node, tree);
        let mut counted = FxHashSet::from_iter(around.map(|node| tree[node].row));
        for row in
            captured_in.iter().flat_map(|&node| tree.outward(node)).map(|node| tree[node].row)
        {
            self.work.row(row).replays += u64::from(counted.insert(row));
        }
    }

    /// Spreads the work over the rows and the nodes, which must still have the reader's numbers.
    pub fn add_work_to(
        &self,
        Figures { report, .. }: &mut Figures,
        busy: &[Union],
        is_partial: bool,
        tree: &Tree,
        name_of: &dyn Fn(NameId) -> Arc<str>,
    ) {
        let add = |sum: &mut Option<Launched>, work: &Launched| {
            *sum = Some(sum.unwrap_or_default().plus(work))
        };
        report.outside_spans = Some(Launched::default());
        report
            .functions
            .iter_mut()
            .for_each(|row| [row.launched, row.self_launched] = [report.outside_spans; 2]);
        report
            .tree
            .iter_mut()
            .for_each(|node| [node.kernel_ns, node.self_kernel_ns] = [Some(0); 2]);
        let (mut rows, mut nodes): (FxHashSet<u32>, FxHashSet<NodeId>) = Default::default();
        for (spans, work) in &self.work.by_spans {
            rows.clear();
            nodes.clear();
            for id in spans.nodes(self.outer.node, tree) {
                let (row, node) =
                    (&mut report.functions[tree[id].row as usize], &mut report.tree[id as usize]);
                if nodes.is_empty() {
                    add(&mut row.self_launched, work);
                    node.self_kernel_ns =
                        node.self_kernel_ns.map(|ns| ns.saturating_add(work.kernel_ns));
                }
                if rows.insert(tree[id].row) {
                    add(&mut row.launched, work);
                }
                if nodes.insert(id) {
                    node.kernel_ns = node.kernel_ns.map(|ns| ns.saturating_add(work.kernel_ns));
                }
            }
            if nodes.is_empty() {
                add(&mut report.outside_spans, work);
            }
        }

        for (index, row) in report.functions.iter_mut().enumerate() {
            let work = self.work.rows.get(index).cloned().unwrap_or_default();
            let busy_ns = busy.get(index).map_or(0, |union| union.total_ns);
            // Calls that did not overlap on the host may still have overlapped on different streams.
            let sum_ns = row.launched.map_or(0, |it| it.kernel_ns.saturating_add(it.transfer_ns()));
            row.concurrent = work.have_overlapped || work.have_many_queues && busy_ns < sum_ns;
            (row.busy_ns, row.replays) =
                (Some(busy_ns), Some(work.replays).filter(|&count| count > 0));
            [row.launched_flops, row.launched_bytes] = work.amounts;
            // Work on another stream than the timed one can only be set against the host's time.
            let Traced { elapsed_ns, host_ns, .. } = work.traced;
            let elapsed_ns =
                if busy_ns > elapsed_ns { elapsed_ns.max(host_ns) } else { elapsed_ns };
            row.traced = is_partial.then_some(Traced { elapsed_ns, ..work.traced });
        }
        report.kernels =
            Some(Vec::from_iter(self.work.kernels.iter().map(|(&(name, row), kernel)| Kernel {
                name: name_of(name).to_string(),
                function: row.map(|row| row as usize),
                ..kernel.clone()
            })));
    }
}
