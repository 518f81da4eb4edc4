//! Sums the records by the stack that they belong to.

use rustc_hash::FxHashMap;

use super::{
    busy::{Busy, Interval},
    launch_log::{Change, Launch},
    launches::Launches,
    names::{NameId, Names},
    stacks::{Frames, Stack},
    timeline::{Entry, Subject, WorkTimeline},
};
use crate::{
    driver::cupti::{Record, Transfer, WorkKind},
    report::Launched,
    stats::grown_to,
};

/// Beyond this many pairs of a kernel and a row, a new kernel joins its row's "other kernels".
const MOST_KERNELS: usize = 16_384;

#[derive(Default)]
pub(super) struct Totals {
    /// A copy, which can be read without the calls' lock.
    pub frames: Frames,
    pub launches: Launches,
    /// Empty between uses, and kept for its room.
    pub changes: Vec<(u32, Change)>,
    pub names: Names,
    pub by_stack: Vec<Launched>,
    /// By name and innermost row.
    pub by_kernel: FxHashMap<(NameId, Option<u32>), KernelTotal>,
    pub busy: Busy,
    pub timeline: Option<WorkTimeline>,
    /// The records that CUPTI dropped, and those that came without times.
    pub dropped: u64,
    pub untimed: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct KernelTotal {
    pub count: u64,
    pub total_ns: u64,
}

impl Totals {
    pub fn add(&mut self, record: &Record, stack: Stack, launch: Option<Launch>) {
        let Some((start_ns, end_ns)) = record.ran_ns else {
            self.untimed += 1;
            return;
        };
        let ns = end_ns - start_ns;
        let row_of = |stack: Stack| self.frames.innermost(stack).map(|frame| frame.row);
        let row = row_of(stack);
        let launching_row = launch.and_then(|launch| row_of(launch.stack?));
        let subject = match record.kind {
            WorkKind::Kernel { mangled_name } => {
                Subject::Kernel(self.add_kernel(mangled_name, ns, stack, row))
            }
            WorkKind::Transfer { transfer, bytes } => {
                self.add_transfer(transfer, bytes, ns, stack);
                Subject::Transfer(transfer, bytes)
            }
        };
        self.busy.add(Interval { start_ns, end_ns, stack }, &self.frames);
        if let Some(timeline) = &mut self.timeline {
            let launch =
                launching_row.zip(launch).map(|(row, it)| (row, it.thread.into(), it.at_ns));
            let (device, stream) = (record.device, record.stream);
            timeline.push(Entry { subject, device, stream, start_ns, end_ns, row, launch });
        }
    }

    fn add_kernel(
        &mut self,
        mangled_name: &[u8],
        ns: u64,
        stack: Stack,
        row: Option<u32>,
    ) -> NameId {
        let work = grown_to(&mut self.by_stack, stack.index());
        work.kernels += 1;
        work.kernel_ns = work.kernel_ns.saturating_add(ns);

        let name = self.names.id(mangled_name);
        let has_room =
            self.by_kernel.len() < MOST_KERNELS || self.by_kernel.contains_key(&(name, row));
        let total =
            self.by_kernel.entry((if has_room { name } else { NameId::OTHERS }, row)).or_default();
        total.count += 1;
        total.total_ns = total.total_ns.saturating_add(ns);
        name
    }

    fn add_transfer(&mut self, transfer: Transfer, bytes: u64, ns: u64, stack: Stack) {
        let work = grown_to(&mut self.by_stack, stack.index());
        let sums = match transfer {
            Transfer::ToDevice => [&mut work.h2d_count, &mut work.h2d_bytes, &mut work.h2d_ns],
            Transfer::ToHost => [&mut work.d2h_count, &mut work.d2h_bytes, &mut work.d2h_ns],
            Transfer::OnDevice => [&mut work.d2d_count, &mut work.d2d_bytes, &mut work.d2d_ns],
            Transfer::Fill => [&mut work.memset_count, &mut work.memset_bytes, &mut work.memset_ns],
        };
        for (sum, amount) in sums.into_iter().zip([1, bytes, ns]) {
            *sum = sum.saturating_add(amount);
        }
    }

    pub fn clear(&mut self) {
        self.launches.disown_all();
        self.by_stack.clear();
        self.by_kernel.clear();
        self.busy = Busy::default();
        self.timeline.iter_mut().for_each(WorkTimeline::clear);
        self.dropped = 0;
        self.untimed = 0;
    }
}
