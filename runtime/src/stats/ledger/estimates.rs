//! The figures that each row and path would have, had every call been timed.
//!
//! They are those of the timed calls as they were read, plus those of the calls that these stand for.
//! Under a budget both only grow, so no sum falls from one report to the next, but for a self time.

use super::{
    Clock, Measured,
    distribution::{Buckets, Sums},
};
use crate::{
    report::{Estimated, EstimatedSums, Function, Times, TreeNode, sums::Sum},
    stats::{NodeId, Tree, Weighing},
};

/// A normal distribution has 95% of its values within this many standard deviations.
const DEVIATIONS: f64 = 1.96;

/// The calls that some timed calls stand for, besides themselves, on one clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Others {
    calls: f64,
    sum_ns: f64,
    /// Without the calls that an enclosing call's total covers.
    outermost_ns: f64,
    /// The number of those timed calls, and the sums of their variances times 1, their time and its square.
    samples: f64,
    moments: [f64; 3],
    is_under_budget: bool,
}

impl Others {
    pub fn has_calls(&self) -> bool {
        self.calls > 0.0
    }

    /// Adds what a timed call stands for. Gives the time of each of those calls, and their whole number.
    pub fn add(&mut self, weighing: Weighing, call: &Measured, is_recursive: bool) -> (u64, u64) {
        // The other calls had no events.
        let each_ns = call.total_ns.saturating_sub(call.own_cost_ns + call.overhead_ns[0]);
        let (calls, ns, counted) =
            (f64::from(weighing.weight.calls - 1.0), each_ns as f64, self.calls.round());
        self.calls += calls;
        self.sum_ns += calls * ns;
        self.is_under_budget |= weighing.is_under_budget;
        if !is_recursive && calls > 0.0 {
            self.outermost_ns += calls * ns;
            self.samples += 1.0;
            for (moment, factor) in self.moments.iter_mut().zip([1.0, ns, ns * ns]) {
                *moment += f64::from(weighing.weight.variance) * factor;
            }
        }
        // A fraction of a call is carried on to the next, so the buckets add up to the count.
        (each_ns, (self.calls.round() - counted) as u64)
    }

    /// The factor that fits the weights to the calls that were left out, those calls' total, and its error.
    ///
    /// A budget's weights stand as they are. `every` leaves a known number out, so its weights need
    /// only give their mean. With no more than one call to go by, the error is as large as the estimate.
    fn estimate(&self, timed: &Sums, left_out: u64) -> (f64, f64, f64) {
        let [ones, times, squares] = self.moments;
        if self.is_under_budget || left_out == 0 {
            return (1.0, self.outermost_ns, DEVIATIONS * squares.sqrt());
        }
        let scale = if self.has_calls() { left_out as f64 / self.calls } else { 0.0 };
        let mean_ns = timed.outermost_ns as f64 / timed.count.max(1) as f64;
        let total_ns =
            if self.has_calls() { scale * self.outermost_ns } else { left_out as f64 * mean_ns };
        let spread =
            (squares - times * times / ones).max(0.0) * self.samples / (self.samples - 1.0);
        (
            scale,
            total_ns,
            if self.samples > 1.0 { DEVIATIONS * scale * spread.sqrt() } else { total_ns },
        )
    }

    /// The self time is left as it was measured, for [`add_self_times`].
    pub fn sums(&self, timed: &Sums, left_out: u64) -> EstimatedSums {
        let (_, more_ns, error_ns) = self.estimate(timed, left_out);
        let total_ns =
            timed.outermost_ns.saturating_add(more_ns.round() as u64).max(timed.total_ns());
        EstimatedSums { total_ns, self_ns: timed.self_ns, error_ns: error_ns.round() as u64 }
    }

    /// The same for a row, whose `times` are of its `timed` calls.
    pub fn of_row(
        &self,
        times: &Times,
        timed: &Sums,
        buckets: Option<&Buckets>,
        left_out: u64,
    ) -> Estimated {
        let EstimatedSums { total_ns, self_ns, error_ns } = self.sums(timed, left_out);
        let (mut scale, ..) = self.estimate(timed, left_out);
        let (mut others, mut sum_ns) =
            (buckets.map(Buckets::histogram).unwrap_or_default(), self.sum_ns);
        if scale == 0.0 {
            (scale, others, sum_ns) = (
                left_out as f64 / times.count as f64,
                times.histogram.clone(),
                times.sum_ns as f64,
            );
        }
        let (mut histogram, mut exact) = (times.histogram.clone(), 0.0_f64);
        for (bucket, calls) in others.0 {
            let counted = exact.round();
            exact += calls as f64 * scale;
            if exact.round() > counted {
                histogram.add(bucket, (exact.round() - counted) as u64);
            }
        }
        let count = times.count.saturating_add(exact.round() as u64);
        let sum_ns = times.sum_ns.saturating_add((sum_ns * scale).round() as u64);
        let total_ns = total_ns.max(times.total_ns);
        let can_fall = !self.is_under_budget && left_out > 0;
        Estimated {
            total_ns,
            self_ns,
            error_ns,
            count,
            sum_ns,
            histogram,
            can_fall,
            ..Estimated::default()
        }
    }
}

/// Gives each node and each row its estimated self time. `sampling` says of a node whether some of its
/// calls were left out, and which node is the nearest around it on its stream if that is known.
///
/// Where callees were left out, a measured self time holds theirs. The estimate is then the path's
/// total less the totals of the paths inside it.
pub(super) fn add_self_times(
    rows: &mut [Function],
    nodes: &mut [TreeNode],
    tree: &Tree,
    sampling: impl Fn(NodeId) -> (bool, Option<NodeId>),
) {
    for clock in [Clock::Gpu, Clock::Host] {
        // For each node the time inside it, and for each row its nodes' sums. The flag says "sampled".
        let mut inside: Vec<(u64, bool)> = vec![(0, false); nodes.len()];
        let mut by_row: Vec<(EstimatedSums, bool)> = vec![Default::default(); rows.len()];
        for (id, node) in tree.all().rev() {
            let ((inner_ns, has_sampled), (is_sampled, outer)) =
                (inside[id as usize], sampling(id));
            let is_sampled = is_sampled || has_sampled;
            let TreeNode { gpu_estimated, host_estimated, .. } = &mut nodes[id as usize];
            let sums = if clock == Clock::Gpu { gpu_estimated } else { host_estimated };
            if let Some(own) = sums {
                if is_sampled {
                    own.self_ns = own.total_ns.saturating_sub(inner_ns);
                }
                let (of_row, is_row_sampled) = &mut by_row[node.row as usize];
                (*of_row, *is_row_sampled) = (of_row.plus(own), *is_row_sampled || is_sampled);
            }
            // A path without a time of its own hands on the time of the paths inside it.
            let covered_ns = sums.map_or(inner_ns, |own| own.total_ns);
            let outer =
                &mut inside[outer.filter(|_| clock == Clock::Gpu).unwrap_or(node.parent) as usize];
            *outer = (outer.0.saturating_add(covered_ns), outer.1 || is_sampled);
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
