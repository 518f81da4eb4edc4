//! Under a budget: the total and self time that each row and path would have, had every call been
//! timed.
//!
//! A timed call holds almost no other timed call, so its measured self time is nearly all of it.
//! The estimate is its total less the estimated totals of the paths inside it.

use super::path::NodeKey;
use crate::report::{EstimatedSums, Function, TreeNode, sums::Sum};

/// The estimated totals of a row or a node, on the GPU's clock and the host's.
pub(super) type EstimatedTotals = [Option<u64>; 2];

pub(super) struct NodeEstimate {
    pub totals: EstimatedTotals,
    /// The nearest node around it whose calls use the same stream. If unknown, its parent.
    pub outer_on_stream: Option<u16>,
}

/// Gives each row and node its estimates, on both clocks.
pub(super) fn add_to(
    rows: &mut [Function],
    nodes: &mut [TreeNode],
    of_rows: &[EstimatedTotals],
    of_nodes: &[NodeEstimate],
    keys: &[NodeKey],
) {
    for (clock, is_gpu) in [(0, true), (1, false)] {
        let mut inner_ns: Vec<u64> = vec![0; of_nodes.len()];
        let mut by_row: Vec<EstimatedSums> = vec![EstimatedSums::default(); rows.len()];
        for (index, (estimate, key)) in of_nodes.iter().zip(keys).enumerate().rev() {
            let total_ns = estimate.totals[clock];
            if let Some(total_ns) = total_ns {
                let own =
                    EstimatedSums { total_ns, self_ns: total_ns.saturating_sub(inner_ns[index]) };
                let TreeNode { gpu_estimated, host_estimated, .. } = &mut nodes[index];
                *if is_gpu { gpu_estimated } else { host_estimated } = Some(own);
                by_row[key.row as usize] = by_row[key.row as usize].plus(&own);
            }
            // A path without a time of its own hands on the time of the paths inside it.
            let covered_ns = total_ns.unwrap_or(inner_ns[index]);
            let outer = estimate.outer_on_stream.filter(|_| is_gpu).unwrap_or(key.parent);
            if let Some(sum) = inner_ns.get_mut(usize::from(outer)) {
                *sum = sum.saturating_add(covered_ns);
            }
        }
        for ((row, totals), in_tree) in rows.iter_mut().zip(of_rows).zip(by_row) {
            if let Some(times) = if is_gpu { &mut row.gpu } else { &mut row.host } {
                times.estimated = totals[clock].map(|total_ns| of_row(total_ns, in_tree).alone());
            }
        }
    }
}

/// A row's paths may add up to more than its total, in a recursion, or to less, if the tree has no
/// room for some. Those are taken to have the same share of self time.
fn of_row(total_ns: u64, in_tree: EstimatedSums) -> EstimatedSums {
    let self_ns = match in_tree.total_ns {
        0 => total_ns,
        more if more >= total_ns => in_tree.self_ns.min(total_ns),
        less => (total_ns as f64 * in_tree.self_ns as f64 / less as f64) as u64,
    };
    EstimatedSums { total_ns, self_ns }
}
