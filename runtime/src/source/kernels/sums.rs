//! The sums of some work by its stack: of all since the last reset, or of that inside one `measure`.

use rustc_hash::FxHashMap;

use super::{
    graphs::Replays,
    lacks::Lacks,
    names::NameId,
    overlaps::Overlaps,
    stacks::{Frames, Place, Stack},
    window::{Interval, Window},
};
use crate::{
    driver::cupti::{Transfer, WorkKind},
    report::Launched,
    stats::{grown_to, store::MeasurementId},
};

/// Beyond this many pairs of a kernel and a row, a new kernel joins its row's "other kernels".
const MOST_KERNELS: usize = 16_384;

#[derive(Default)]
pub(super) struct Sums {
    /// Here and in `by_kernel` a kernel has its whole length. A report takes off [`Overlaps::waited_ns`].
    pub by_stack: Vec<Launched>,
    /// By name and innermost row.
    pub by_kernel: FxHashMap<(NameId, Option<u32>), KernelTotal>,
    pub replays: Replays,
    pub lacks: Lacks,
    window: Window,
    /// Of the work that has left the window.
    pub overlaps: Overlaps,
}

#[derive(Clone, Copy, Default)]
pub(super) struct KernelTotal {
    pub count: u64,
    pub total_ns: u64,
}

impl Sums {
    /// Adds work whose record came with this many `buffers` out.
    #[inline]
    pub fn add(&mut self, kind: WorkKind, mut interval: Interval, buffers: usize, frames: &Frames) {
        let ns = interval.end_ns - interval.start_ns;
        let work = grown_to(&mut self.by_stack, interval.stack.index());
        if let WorkKind::Transfer { transfer, count, bytes } = kind {
            let sums = match transfer {
                Transfer::ToDevice => [&mut work.h2d_count, &mut work.h2d_bytes, &mut work.h2d_ns],
                Transfer::ToHost => [&mut work.d2h_count, &mut work.d2h_bytes, &mut work.d2h_ns],
                Transfer::OnDevice => [&mut work.d2d_count, &mut work.d2d_bytes, &mut work.d2d_ns],
                Transfer::Fill => {
                    [&mut work.memset_count, &mut work.memset_bytes, &mut work.memset_ns]
                }
            };
            for (sum, amount) in sums.into_iter().zip([count, bytes, ns]) {
                *sum = sum.saturating_add(amount);
            }
        }
        if interval.kernel().is_some() {
            let name = &mut interval.name;
            work.kernels += 1;
            work.kernel_ns = work.kernel_ns.saturating_add(ns);
            let row = frames.row(interval.stack);
            if self.by_kernel.len() >= MOST_KERNELS && !self.by_kernel.contains_key(&(*name, row)) {
                *name = NameId::OTHERS;
            }
            let total = self.by_kernel.entry((*name, row)).or_default();
            total.count += 1;
            total.total_ns = total.total_ns.saturating_add(ns);
        }
        self.put_in_order(interval, buffers, frames);
    }

    #[inline]
    pub fn put_in_order(&mut self, interval: Interval, buffers: usize, frames: &Frames) {
        self.window.push(interval, buffers, |oldest| self.overlaps.add(&oldest, frames));
    }

    /// Takes from the window the work that started before a time, since all of that has come.
    pub fn complete_until(&mut self, ns: u64, frames: &Frames) {
        self.window.take_started_before(ns).for_each(|it| self.overlaps.add(&it, frames));
        self.overlaps.account.latest_ns = self.overlaps.account.latest_ns.max(ns);
    }

    /// With the work that is still in the window. That stays there, since earlier work may yet come.
    pub fn overlaps_so_far(&mut self, frames: &Frames) -> Overlaps {
        let mut overlaps = self.overlaps.clone();
        for interval in self.window.in_order() {
            overlaps.add(interval, frames);
        }
        overlaps
    }
}

/// The sums that are being kept.
#[derive(Default)]
pub(super) struct Ledgers {
    pub since_reset: Sums,
    /// Each with the place where it began.
    pub measurements: FxHashMap<MeasurementId, (Place, Sums)>,
}

impl Ledgers {
    /// Visits each of the sums that a driver call counts in. A measurement's come with the spans
    /// around it, which it leaves out.
    pub fn visit(
        &mut self,
        place: Place,
        is_since_reset: bool,
        mut visit: impl FnMut(&mut Sums, Stack),
    ) {
        if is_since_reset {
            visit(&mut self.since_reset, Stack::EMPTY);
        }
        let mut inside = place.measurement;
        while let Some((around, sums)) = inside.and_then(|id| self.measurements.get_mut(&id)) {
            visit(sums, around.stack);
            inside = around.measurement;
        }
    }

    pub fn is_inside(&self, place: Place, id: MeasurementId) -> bool {
        let outer = |id: &MeasurementId| self.measurements.get(id)?.0.measurement;
        std::iter::successors(place.measurement, outer).any(|inside| inside == id)
    }
}
