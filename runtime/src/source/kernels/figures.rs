//! Spreads the sums of each stack over its rows and nodes, and writes them into a report.

use super::{
    names::Names,
    overlaps::Overlaps,
    spans::RowCalls,
    stacks::{Frame, Frames, Stack},
    sums::Sums,
};
use crate::{
    report::{
        Gpu, Kernel, Launched, Note, Report,
        launched::Unrecorded,
        sums::Sum,
        timeline::{DeviceWork, LaunchPoint},
    },
    stats::{Wanted, grown_to},
};

/// The mode's part of a report, with rows and nodes by the store's numbers.
#[derive(Default)]
pub(crate) struct Figures {
    rows: Vec<RowWork>,
    nodes: Vec<NodeWork>,
    busy_ns: Vec<u64>,
    replays: Vec<u64>,
    pub(super) calls: Vec<RowCalls>,
    pub gpus: Vec<Gpu>,
    outside_spans: Launched,
    kernels: Vec<Kernel>,
    pub(super) work: Vec<DeviceWork>,
    pub(super) dropped_work: u64,
    pub(super) unrecorded: Option<Unrecorded>,
    pub(super) notes: Vec<Note>,
}

#[derive(Clone, Copy, Default)]
struct RowWork {
    with_callees: Launched,
    own: Launched,
}

#[derive(Clone, Copy, Default)]
struct NodeWork {
    kernel_ns: u64,
    self_kernel_ns: u64,
}

impl Figures {
    pub(super) fn of(sums: &Sums, overlaps: &Overlaps, frames: &Frames, names: &Names) -> Self {
        let (mut by_stack, mut by_kernel) = (sums.by_stack.clone(), sums.by_kernel.clone());
        for (&(stack, name), waited_ns) in &overlaps.waited_ns {
            let of_kernel = &mut by_kernel.entry((name, frames.row(stack))).or_default().total_ns;
            for ns in [&mut by_stack[stack.index()].kernel_ns, of_kernel] {
                *ns = ns.saturating_sub(*waited_ns);
            }
        }

        let busy_ns = overlaps.busy_by_row.iter().map(|union| union.total_ns).collect();
        let mut figures = Self { busy_ns, replays: sums.replays.by_row.clone(), ..Self::default() };
        for (stack, work) in frames.stacks().zip(by_stack).filter(|(_, work)| !work.is_empty()) {
            if stack == Stack::EMPTY {
                figures.outside_spans = work;
            }
            for (depth, frame) in frames.walk(stack).enumerate() {
                figures.add(frame, work, depth == 0);
            }
        }
        figures.kernels.extend(by_kernel.iter().map(|(&(name, row), total)| Kernel {
            name: names.text(name).to_string(),
            function: row.map(|row| row as usize),
            count: total.count,
            total_ns: total.total_ns,
            ..Kernel::default()
        }));
        figures
    }

    fn add(&mut self, frame: &Frame, work: Launched, is_innermost: bool) {
        let share = |counts: bool| if counts { work } else { Launched::default() };
        let row = grown_to(&mut self.rows, frame.row as usize);
        row.with_callees = row.with_callees.plus(&share(frame.is_first_of_row));
        row.own = row.own.plus(&share(is_innermost));
        if let Some(node) = frame.node {
            let node = grown_to(&mut self.nodes, node.into());
            node.kernel_ns = node.kernel_ns.saturating_add(share(frame.is_first_of_node).kernel_ns);
            node.self_kernel_ns = node.self_kernel_ns.saturating_add(share(is_innermost).kernel_ns);
        }
    }

    /// The rows and the nodes that a report must hold even if they have no call: after a reset, a
    /// graph's replays still add to those that it was captured in.
    pub fn paths_with_work(&self) -> Wanted {
        Wanted {
            rows: self.rows.iter().map(|row| !row.with_callees.is_empty()).collect(),
            nodes: self.nodes.iter().map(|node| node.kernel_ns > 0).collect(),
        }
    }

    /// The places give each of the store's rows and nodes its index in the report.
    pub fn write_into(
        self,
        report: &mut Report,
        row_places: &[Option<usize>],
        node_places: &[Option<usize>],
    ) {
        for (row, place) in placed(row_places) {
            let work = self.rows.get(row).copied().unwrap_or_default();
            let function = &mut report.functions[place];
            function.launched = Some(work.with_callees);
            function.self_launched = Some(work.own);
            function.busy_ns = Some(self.busy_ns.get(row).copied().unwrap_or(0));
            // Calls that did not overlap on the host may still have overlapped on different streams.
            let calls = self.calls.get(row).copied().unwrap_or_default();
            let sum_ns = work.with_callees.kernel_ns.plus(&work.with_callees.transfer_ns());
            function.concurrent =
                calls.have_overlapped || calls.have_many_queues && function.busy_ns < Some(sum_ns);
            function.replays = self.replays.get(row).copied().filter(|&count| count > 0);
        }
        for (node, place) in placed(node_places) {
            let work = self.nodes.get(node).copied().unwrap_or_default();
            report.tree[place].kernel_ns = Some(work.kernel_ns);
            report.tree[place].self_kernel_ns = Some(work.self_kernel_ns);
        }
        let place_of = |row: usize| *row_places.get(row)?;
        report.outside_spans = Some(self.outside_spans);
        report.kernels = Some(self.kernels);
        report.kernels = report.kernels_moved(place_of);
        report.unrecorded = self.unrecorded;
        report.notes.extend(self.notes);
        if let Some(timeline) = &mut report.timeline {
            timeline.work = self.work;
            timeline.dropped_slices += self.dropped_work;
            for work in &mut timeline.work {
                work.function = work.function.and_then(place_of);
                work.launch = (work.launch)
                    .and_then(|it| Some(LaunchPoint { function: place_of(it.function)?, ..it }));
            }
        }
    }
}

fn placed(places: &[Option<usize>]) -> impl Iterator<Item = (usize, usize)> {
    places.iter().enumerate().filter_map(|(number, place)| Some((number, (*place)?)))
}
