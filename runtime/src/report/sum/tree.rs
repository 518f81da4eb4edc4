//! The sum of several call trees.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::times::EstimateSum;
use crate::report::derived::add_known;
use crate::report::view::{Clock, Paths};
use crate::report::{Report, TreeNode};

#[derive(Default)]
pub(crate) struct TreeSum {
    nodes: Vec<TreeNode>,
    estimates: Vec<[EstimateSum; 2]>,
    by_parent_and_row: HashMap<(Option<usize>, usize), usize>,
}

impl TreeSum {
    /// `rows` has the merged row's number for each of the report's rows.
    pub fn add(&mut self, report: &Report, rows: &[usize]) {
        let mut indices: Vec<usize> = Vec::with_capacity(report.tree.len());
        for path in Paths::new(report).0 {
            let (parent, function) = (path.parent.map(|at| indices[at]), rows[path.node.function]);
            let index = *self.by_parent_and_row.entry((parent, function)).or_insert_with(|| {
                self.nodes.push(TreeNode { function, parent, ..TreeNode::default() });
                self.estimates.push(Default::default());
                self.nodes.len() - 1
            });
            add_node(&mut self.nodes[index], path.node);
            for (sum, clock) in self.estimates[index].iter_mut().zip(Clock::BOTH) {
                sum.add(path.estimate(clock));
            }
            indices.push(index);
        }
    }

    /// The nodes depth first, with siblings in the order of their rows' final `places`.
    pub fn finish(self, places: &[usize]) -> Vec<TreeNode> {
        let mut order: Vec<usize> = (0..self.nodes.len()).collect();
        order.sort_by_key(|&index| Reverse(places[self.nodes[index].function]));
        let mut children: Vec<Vec<usize>> = vec![Vec::new(); self.nodes.len()];
        let mut stack: Vec<(usize, Option<usize>)> = Vec::new();
        for index in order {
            match self.nodes[index].parent {
                Some(parent) => children[parent].push(index),
                None => stack.push((index, None)),
            }
        }
        let mut tree: Vec<TreeNode> = Vec::with_capacity(self.nodes.len());
        while let Some((index, parent)) = stack.pop() {
            let node = &self.nodes[index];
            stack.extend(children[index].iter().map(|&child| (child, Some(tree.len()))));
            let [gpu_estimated, host_estimated] =
                self.estimates[index].each_ref().map(EstimateSum::finish);
            tree.push(TreeNode {
                function: places[node.function],
                parent,
                gpu_estimated,
                host_estimated,
                ..node.clone()
            });
        }
        tree
    }
}

fn add_node(sum: &mut TreeNode, node: &TreeNode) {
    sum.calls = sum.calls.saturating_add(node.calls);
    sum.sampled_out = sum.sampled_out.saturating_add(node.sampled_out);
    sum.gpu_count = sum.gpu_count.saturating_add(node.gpu_count);
    sum.gpu_total_ns = add_known(sum.gpu_total_ns, node.gpu_total_ns);
    sum.gpu_self_ns = add_known(sum.gpu_self_ns, node.gpu_self_ns);
    sum.host_count = sum.host_count.saturating_add(node.host_count);
    sum.host_total_ns = add_known(sum.host_total_ns, node.host_total_ns);
    sum.host_self_ns = add_known(sum.host_self_ns, node.host_self_ns);
    sum.kernel_ns = add_known(sum.kernel_ns, node.kernel_ns);
    sum.self_kernel_ns = add_known(sum.self_kernel_ns, node.self_kernel_ns);
    sum.panicked = add_known(sum.panicked, node.panicked);
    // Wrapping, since a signed sum that saturates depends on its order.
    sum.retained_bytes =
        sum.retained_bytes.into_iter().chain(node.retained_bytes).reduce(i64::wrapping_add);
    sum.peak_bytes = sum.peak_bytes.max(node.peak_bytes);
}
