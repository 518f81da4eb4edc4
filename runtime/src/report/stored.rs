//! Gives a report of an earlier release the estimates that the recorder now makes itself.

use super::paths::Paths;
use super::sums::{Sum, sum_by_key};
use super::{Basis, Estimated, Function, Histogram, Report, Times, Untimed};

impl Report {
    /// It changes nothing in a report that has them.
    pub(crate) fn add_missing_estimates(&mut self) {
        for clock in Basis::CLOCKS {
            let unseen_by_node = self.unseen_callees(clock);
            let rows = self.tree.iter().map(|node| node.function);
            let unseen_by_row = sum_by_key(rows.zip(unseen_by_node.iter().copied()));
            for (index, row) in self.functions.iter_mut().enumerate() {
                estimate_row(row, clock, unseen_by_row.get(&index).copied().unwrap_or(0));
            }
            for (node, unseen_ns) in self.tree.iter_mut().zip(unseen_by_node) {
                let row = self.functions.get(node.function).and_then(|row| clock.times(row));
                let of_row = row.and_then(|times| times.readings().estimated);
                let Some((own, of_row)) = clock.readings(node).zip(of_row) else { continue };
                let (mut sums, scale) = (own.sums(), scale(own.count, node.sampled_out));
                if own.estimated.is_none() {
                    sums.total_ns = scaled(sums.total_ns, scale);
                    sums.self_ns = scaled(sums.self_ns, scale).minus(&unseen_ns);
                }
                // A path is taken to have the share of its row's variance that it has of the time.
                if sums.error_ns == 0 && node.sampled_out > 0 {
                    let share = sums.total_ns as f64 / of_row.total_ns.max(1) as f64;
                    sums.error_ns = scaled(of_row.error_ns, share.sqrt());
                }
                let is_gpu = clock == Basis::Stream;
                *if is_gpu { &mut node.gpu_estimated } else { &mut node.host_estimated } =
                    Some(sums);
            }
        }
    }

    /// For each node, the part of its self time that was spent in callees that were sampled out.
    fn unseen_callees(&self, clock: Basis) -> Vec<u64> {
        let mut unseen: Vec<u64> = vec![0; self.tree.len()];
        for node in Paths::new(self).0.iter().map(|path| path.node) {
            let Some(at) = node.parent else { continue };
            let [Some(inner), Some(outer)] = [node, &self.tree[at]].map(|it| clock.readings(it))
            else {
                continue;
            };
            // The self time keeps a callee on another stream, and so its untimed calls too.
            let taken_ns = outer.total_ns.minus(&outer.self_ns.unwrap_or(outer.total_ns));
            if taken_ns >= inner.total_ns && outer.estimated.is_none() {
                let more = scale(inner.count, node.sampled_out)
                    - scale(outer.count, self.tree[at].sampled_out);
                unseen[at] = unseen[at].plus(&scaled(inner.total_ns, more));
            }
        }
        unseen
    }
}

/// Under `every`, each timed call stands for the same number of calls.
fn estimate_row(row: &mut Function, clock: Basis, unseen_ns: u64) {
    let sampled_out = row.untimed_for(Untimed::SampledOut);
    let times = clock.times_mut(row).filter(|_| sampled_out > 0 || unseen_ns > 0);
    let Some(times @ Times { estimated: None, count: 1.., .. }) = times else { return };
    let scale = scale(times.count, sampled_out);
    let Times { total_ns, self_ns, .. } = *times;
    let error = 1.96 * times.standard_error_ns() / times.mean_ns.max(1) as f64;
    let whole = times.made_whole();
    times.estimated = Some(Estimated {
        total_ns: scaled(total_ns, scale),
        self_ns: scaled(self_ns, scale).minus(&unseen_ns),
        error_ns: scaled(total_ns, scale * error * (1.0 - 1.0 / scale).sqrt()),
        count: times.count.plus(&sampled_out),
        sum_ns: scaled(whole.sum_ns, scale),
        histogram: Histogram(
            whole.histogram.0.iter().map(|&(at, calls)| (at, scaled(calls, scale))).collect(),
        ),
        can_fall: true,
        ..times.as_estimate()
    });
}

fn scale(timed: u64, sampled_out: u64) -> f64 {
    1.0 + sampled_out as f64 / timed.max(1) as f64
}

fn scaled(figure: u64, scale: f64) -> u64 {
    (figure as f64 * scale).round() as u64
}
