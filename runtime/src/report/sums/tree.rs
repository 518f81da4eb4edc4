//! The sums of call trees.

use std::collections::HashMap;

use super::{Op, Sum, Term, by_rules};
use crate::report::basis::Readings;
use crate::report::paths::{Paths, depth_first};
use crate::report::{Basis, Report, TreeNode};

impl Sum for TreeNode {
    fn combine(self, op: Op, other: &Self) -> Self {
        let [gpu_estimated, host_estimated] = Basis::CLOCKS.map(|clock| {
            let [own, theirs] = [&self, other].map(|node| clock.readings(node));
            let is_sampled = own.iter().chain(&theirs).any(|it| it.estimated.is_some());
            own.map(Readings::sums).combine(op, &theirs.map(Readings::sums)).filter(|_| is_sampled)
        });
        let mut node = by_rules! { self, op, other;
            own: function parent;
            sum: calls sampled_out unfinished panicked retained_bytes kernel_ns self_kernel_ns
                gpu_count gpu_total_ns gpu_self_ns gpu_left_out gpu_overlap_ns gpu_shared_ns
                host_count host_total_ns host_self_ns host_left_out;
            highest: peak_bytes;
            .. gpu_estimated host_estimated
        };
        if op == Op::Minus && node.gpu_count == 0 {
            (node.gpu_total_ns, node.gpu_self_ns) = (None, None);
        }
        if op == Op::Minus && node.host_count == 0 {
            (node.host_total_ns, node.host_self_ns) = (None, None);
        }
        let Self { gpu_overlap_ns, gpu_shared_ns, unfinished, panicked, .. } = &mut node;
        for figure in [gpu_overlap_ns, gpu_shared_ns, unfinished, panicked] {
            figure.take_if(|it| *it == 0);
        }
        node
    }
}

/// The call paths, each after its parent.
pub(super) fn sum_trees(terms: &[Term]) -> Vec<TreeNode> {
    let mut nodes: Vec<TreeNode> = Vec::new();
    let mut by_parent_and_row: HashMap<(Option<usize>, usize), usize> = HashMap::new();
    for &(op, report, places) in terms {
        // For each of this report's paths so far, the index of the node that it went into.
        let mut indices: Vec<Option<usize>> = Vec::with_capacity(report.tree.len());
        for path in Paths::new(report).0 {
            let parent = path.parent.map_or(Some(None), |at| indices[at].map(Some));
            let index = parent.zip(places[path.node.function]).and_then(|key| match op {
                Op::Minus => by_parent_and_row.get(&key).copied(),
                Op::Plus => Some(*by_parent_and_row.entry(key).or_insert_with(|| {
                    nodes.push(TreeNode { parent: key.0, function: key.1, ..TreeNode::default() });
                    nodes.len() - 1
                })),
            });
            indices.push(index);
            if let Some(sum) = index.map(|index| &mut nodes[index]) {
                *sum = std::mem::take(sum).combine(op, path.node);
            }
        }
    }
    nodes
}

impl Report {
    /// Puts siblings in the order of their rows, so that a sum does not depend on that of its terms.
    pub(crate) fn with_sorted_tree(self) -> Self {
        let order = depth_first(&self, |index| self.tree[index].function).into_iter();
        let tree = order.map(|(index, parent)| TreeNode { parent, ..self.tree[index].clone() });
        Self { tree: tree.collect(), ..self }
    }
}
