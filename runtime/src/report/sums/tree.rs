//! The sums of call trees.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Op, Sum, by_rules};
use crate::report::basis::Readings;
use crate::report::paths::Paths;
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

/// Call paths, each after its parent.
#[derive(Default)]
pub(super) struct TreeSum {
    pub nodes: Vec<TreeNode>,
    by_parent_and_row: HashMap<(Option<usize>, usize), usize>,
}

impl TreeSum {
    /// `place` gives a row's new index. The paths through a row that has none are left out.
    pub fn combine(&mut self, op: Op, report: &Report, place: impl Fn(usize) -> Option<usize>) {
        let mut indices: Vec<Option<usize>> = Vec::with_capacity(report.tree.len());
        for path in Paths::new(report).0 {
            let parent = path.parent.map_or(Some(None), |at| indices[at].map(Some));
            let index = parent.zip(place(path.node.function)).and_then(|key| self.find(op, key));
            indices.push(index);
            if let Some(sum) = index.map(|index| &mut self.nodes[index]) {
                *sum = std::mem::take(sum).combine(op, path.node);
            }
        }
    }

    fn find(&mut self, op: Op, key @ (parent, function): (Option<usize>, usize)) -> Option<usize> {
        if op == Op::Plus && !self.by_parent_and_row.contains_key(&key) {
            self.by_parent_and_row.insert(key, self.nodes.len());
            self.nodes.push(TreeNode { function, parent, ..TreeNode::default() });
        }
        self.by_parent_and_row.get(&key).copied()
    }
}

impl Report {
    /// Puts a summed tree in an order that does not depend on that of its parts: depth first, with
    /// siblings in the order of their rows.
    pub(crate) fn with_sorted_tree(self) -> Self {
        let mut order: Vec<usize> = (0..self.tree.len()).collect();
        order.sort_by_key(|&index| Reverse(self.tree[index].function));
        let mut children: Vec<Vec<usize>> = vec![Vec::new(); self.tree.len()];
        let mut stack: Vec<(usize, Option<usize>)> = Vec::new();
        for index in order {
            match self.tree[index].parent {
                Some(parent) => children[parent].push(index),
                None => stack.push((index, None)),
            }
        }
        let mut tree: Vec<TreeNode> = Vec::with_capacity(self.tree.len());
        while let Some((index, parent)) = stack.pop() {
            stack.extend(children[index].iter().map(|&child| (child, Some(tree.len()))));
            tree.push(TreeNode { parent, ..self.tree[index].clone() });
        }
        Self { tree, ..self }
    }
}
