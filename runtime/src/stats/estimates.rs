//! Under a budget: the figures that each row and path would have, had every call been timed.
//!
//! They are those of the timed calls as they were read, plus those of the calls that these stand for.
//! Both only grow, so no sum here falls from one report to the next, but for a self time.

use super::{distribution::Distribution, path::NodeKey, sample::Clock, weight::Weight};
use crate::report::{Estimated, EstimatedSums, Function, Times, TreeNode, sums::Sum};

/// A normal distribution has 95% of its values within this many standard deviations.
const DEVIATIONS: f64 = 1.96;

/// The calls that a row's timed calls stand for, besides themselves, on one clock.
#[derive(Default)]
pub(super) struct Others {
    calls: f64,
    sum_ns: f64,
    /// Without the calls that an enclosing call's total covers.
    outermost_ns: f64,
    variance: f64,
    buckets: Distribution,
}

impl Others {
    pub fn add(&mut self, weight: Weight, each_ns: u64, is_recursive: bool) {
        let (calls, ns, counted) = (f64::from(weight.calls - 1.0), each_ns as f64, self.count());
        self.calls += calls;
        self.sum_ns += calls * ns;
        // A fraction of a call is carried on to the next, so the buckets add up to the count.
        self.buckets.add_to_bucket(each_ns, self.count() - counted);
        if !is_recursive {
            self.outermost_ns += calls * ns;
            self.variance += f64::from(weight.variance) * ns * ns;
        }
    }

    fn count(&self) -> u64 {
        self.calls.round() as u64
    }
}

/// `times` are the sums of `timed`. The self time is left as it was measured, for [`add_self_times`].
pub(super) fn of_row(times: &Times, timed: &Distribution, others: Option<&Others>) -> Estimated {
    let more = |sum: fn(&Others) -> f64| others.map_or(0, |it| sum(it).round() as u64);
    let parts = Vec::from_iter([timed].into_iter().chain(others.map(|it| &it.buckets)));
    let total_ns = timed.sums.outermost_ns.saturating_add(more(|it| it.outermost_ns));
    Estimated {
        total_ns: total_ns.max(times.total_ns),
        self_ns: times.self_ns,
        error_ns: more(|it| DEVIATIONS * it.variance.sqrt()),
        count: times.count.saturating_add(more(|it| it.calls)),
        sum_ns: times.sum_ns.saturating_add(more(|it| it.sum_ns)),
        histogram: Distribution::histogram(&parts),
        ..Estimated::default()
    }
}

pub(super) struct NodeEstimate {
    /// By [`Clock`], its estimated total and its measured self time.
    pub sums: [Option<EstimatedSums>; 2],
    pub is_sampled: bool,
    /// The nearest node around it whose calls use the same stream. If unknown, its parent.
    pub outer_on_stream: Option<u16>,
}

/// Gives each node its estimates, and each row its self time.
///
/// Where callees were left out, a measured self time holds theirs. The estimate is then the path's
/// total less the totals of the paths inside it.
pub(super) fn add_self_times(
    rows: &mut [Function],
    nodes: &mut [TreeNode],
    estimates: &[NodeEstimate],
    keys: &[NodeKey],
) {
    for clock in [Clock::Gpu, Clock::Host] {
        // For each node the time inside it, and for each row its nodes' sums. The flag says "sampled".
        let mut inside: Vec<(u64, bool)> = vec![(0, false); estimates.len()];
        let mut by_row: Vec<(EstimatedSums, bool)> = vec![Default::default(); rows.len()];
        for (index, (estimate, key)) in estimates.iter().zip(keys).enumerate().rev() {
            let (inner_ns, is_sampled) = (inside[index].0, inside[index].1 || estimate.is_sampled);
            let mut sums = estimate.sums[clock as usize];
            if let Some(own) = &mut sums {
                if is_sampled {
                    own.self_ns = own.total_ns.saturating_sub(inner_ns);
                }
                let (of_row, is_row_sampled) = &mut by_row[key.row as usize];
                (*of_row, *is_row_sampled) = (of_row.plus(own), *is_row_sampled || is_sampled);
            }
            let TreeNode { gpu_estimated, host_estimated, .. } = &mut nodes[index];
            *if clock == Clock::Gpu { gpu_estimated } else { host_estimated } = sums;
            let outer = estimate.outer_on_stream.filter(|_| clock == Clock::Gpu);
            if let Some(outer) = inside.get_mut(usize::from(outer.unwrap_or(key.parent))) {
                // A path without a time of its own hands on the time of the paths inside it.
                let covered_ns = sums.map_or(inner_ns, |own| own.total_ns);
                *outer = (outer.0.saturating_add(covered_ns), outer.1 || is_sampled);
            }
        }
        for (row, (in_tree, is_sampled)) in rows.iter_mut().zip(by_row) {
            let times = if clock == Clock::Gpu { &mut row.gpu } else { &mut row.host };
            if let Some(Times { total_ns, estimated: Some(estimated), .. }) = times
                && (is_sampled || estimated.total_ns != *total_ns)
            {
                estimated.self_ns = self_time(estimated.total_ns, in_tree);
            }
        }
    }
}

/// A row's paths may add up to more than its total, in a recursion, or to less, if the tree has no
/// room for some. Those are taken to have the same share of self time.
fn self_time(total_ns: u64, in_tree: EstimatedSums) -> u64 {
    match in_tree.total_ns {
        0 => total_ns,
        more if more >= total_ns => in_tree.self_ns.min(total_ns),
        less => (total_ns as f64 * in_tree.self_ns as f64 / less as f64) as u64,
    }
}
