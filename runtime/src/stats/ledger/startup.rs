//! Finds what a row's first call took for loading and allocating, and what that added to its callers.

use super::{Clock, Figures, Ledger, Measured, Place};
use crate::{
    report::{Histogram, Times},
    stats::Tree,
};

/// A first call is a start-up if it took this many medians more than the median, of this many calls.
const MEDIANS: u64 = 10;
const FEWEST_CALLS: u64 = 8;

/// A row's first call, or a call around one.
struct Early {
    place: Place,
    total_ns: u64,
    self_ns: u64,
    on_host_ns: (u64, u64),
    stream: usize,
    is_first: bool,
    /// The index of the call directly around it, once that has its time.
    outer: Option<usize>,
}

/// The early calls on one clock, each after those inside it.
#[derive(Default)]
pub(super) struct Startups {
    calls: Vec<Early>,
    /// The latest exit among those that a call may yet be around.
    latest_ns: u64,
}

impl Startups {
    #[inline]
    pub fn add(&mut self, place: &Place, call: &Measured, is_first: bool, tree: &Tree) {
        if is_first || call.on_host_ns.0 < self.latest_ns {
            self.add_early(place, call, is_first, tree);
        }
    }

    #[cold]
    fn add_early(&mut self, &place: &Place, call: &Measured, is_first: bool, tree: &Tree) {
        let &Measured { total_ns, self_ns, on_host_ns: (entered_ns, exited_ns), stream, .. } = call;
        let (index, node, mut is_around) = (self.calls.len(), place.path.node(), false);
        // The calls come nearly in order of exit, and a search must not grow with the rows.
        let recent = self.calls.iter_mut().rev().enumerate();
        for (_, inner) in
            recent.take_while(|(count, it)| *count < 64 || it.on_host_ns.1 >= entered_ns)
        {
            let is_inside = inner.outer.is_none()
                && (entered_ns..=exited_ns).contains(&inner.on_host_ns.0)
                && inner.on_host_ns.1 <= exited_ns
                && inner.stream == stream
                && (inner.place.path.node() != node || inner.place.path.repeats_node())
                && tree.common(inner.place.path.node(), node) == node;
            if is_inside {
                (inner.outer, is_around) = (Some(index), true);
            }
        }
        if is_first || is_around {
            let on_host_ns = call.on_host_ns;
            self.calls.push(Early {
                place,
                total_ns,
                self_ns,
                on_host_ns,
                stream,
                is_first,
                outer: None,
            });
            self.latest_ns = self.latest_ns.max(exited_ns);
        }
    }
}

impl Ledger {
    /// The rows and the nodes must still have the reader's numbers.
    pub fn add_startups(&self, Figures { report, .. }: &mut Figures) {
        for (clock, Startups { calls, .. }) in
            [Clock::Gpu, Clock::Host].into_iter().zip(&self.startups)
        {
            let mut inner_ns: Vec<u64> = vec![0; calls.len()];
            for (index, &Early { place, total_ns, self_ns, is_first, outer, .. }) in
                calls.iter().enumerate()
            {
                let (row, node) = (
                    &mut report.functions[place.row as usize],
                    &mut report.tree[place.path.node() as usize],
                );
                let (times, left_out) = match clock {
                    Clock::Gpu => (&mut row.gpu, &mut node.gpu_left_out),
                    Clock::Host => (&mut row.host, &mut node.host_left_out),
                };
                let Some(times) = times else { continue };
                let of_callees_ns = inner_ns[index].min(total_ns - self_ns);
                let own_ns = if is_first {
                    excess_ns(total_ns, times).saturating_sub(of_callees_ns)
                } else {
                    0
                };
                let (ns, own_ns) = (of_callees_ns + own_ns, own_ns.min(self_ns));
                if let Some(outer) = outer {
                    inner_ns[outer] += ns;
                }
                if ns > 0 {
                    times.startup_histogram.add(Histogram::bucket_of(total_ns) as u16, 1);
                }
                times.startup_ns += if place.repeats_row { 0 } else { ns };
                times.self_startup_ns += own_ns;
                if place.is_shown {
                    left_out.startup_ns += if place.path.repeats_node() { 0 } else { ns };
                    left_out.self_startup_ns += own_ns;
                }
            }
        }
    }
}

fn excess_ns(first_ns: u64, times: &Times) -> u64 {
    let excess_ns = first_ns.saturating_sub(times.p50_ns);
    let is_startup =
        times.count >= FEWEST_CALLS && excess_ns >= times.p50_ns.saturating_mul(MEDIANS);
    if is_startup { excess_ns } else { 0 }
}
