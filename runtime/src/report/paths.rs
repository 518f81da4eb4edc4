//! The report's flat list of call paths as a tree. Nothing here recurses, so depth is harmless.

use std::cmp::Reverse;

use super::arithmetic::Sum;
use super::basis::Estimate;
use super::{Basis, EstimatedSums, Function, Report, TreeNode};

/// The nodes in the order of [`depth_first`], with the longest child first.
pub(crate) struct Paths<'a>(pub Vec<Path<'a>>);

pub(crate) struct Path<'a> {
    pub node: &'a TreeNode,
    pub function: &'a Function,
    /// An index into the same list, below this path's own.
    pub parent: Option<usize>,
    pub depth: usize,
    /// Whether it ran, and no filter has left it out.
    pub wanted: bool,
    weights: Weights,
}

/// A path's time on the device and on the host or, if that is more, its callees' time. So an untimed
/// root still leads to the work.
type Weights = [u64; 2];

impl Path<'_> {
    pub fn weight(&self, basis: Basis) -> u64 {
        self.weights[usize::from(basis == Basis::Host)]
    }

    pub fn estimate(&self, basis: Basis) -> Option<Estimate> {
        basis.estimate_path(self.node)
    }
}

/// The index of each node that a root leads to, and the position of its parent in this list. Siblings
/// are in the order of `key`. A node in a cycle or with an index out of range is left out.
pub(super) fn depth_first<K: Ord>(
    report: &Report,
    key: impl Fn(usize) -> K,
) -> Vec<(usize, Option<usize>)> {
    let mut sorted = Vec::from_iter(0..report.tree.len());
    sorted.retain(|&index| report.tree[index].function < report.functions.len());
    sorted.sort_by_key(|&index| (report.tree[index].parent, key(index)));
    let children = |parent: Option<usize>| {
        let start = sorted.partition_point(|&index| report.tree[index].parent < parent);
        &sorted[start..sorted.partition_point(|&index| report.tree[index].parent <= parent)]
    };
    let mut order: Vec<(usize, Option<usize>)> = Vec::new();
    let mut stack = Vec::from_iter(children(None).iter().rev().map(|&root| (root, None)));
    while let Some((index, parent)) = stack.pop() {
        stack.extend(children(Some(index)).iter().rev().map(|&child| (child, Some(order.len()))));
        order.push((index, parent));
    }
    order
}

/// Those of each of the report's nodes.
fn weights(report: &Report) -> Vec<Weights> {
    let mut weights: Vec<Weights> = vec![[0; 2]; report.tree.len()];
    for (index, _) in depth_first(report, |_| ()).into_iter().rev() {
        let node = &report.tree[index];
        let on_device = if node.kernel_ns.is_some() { Basis::Kernel } else { Basis::Stream };
        for (side, basis) in [on_device, Basis::Host].into_iter().enumerate() {
            let own = basis.estimate_path(node).map_or(0, |estimate| estimate.total_ns);
            // The callees' sum holds their events, and counts the time in which they overlapped twice.
            let events_ns = basis.readings(node).map_or(0, |it| it.left_out.overhead_ns);
            let excess_ns = for_all_calls(node, basis, node.gpu_overlap_ns).plus(&events_ns);
            weights[index][side] = weights[index][side].minus(&excess_ns).max(own);
            if let Some(parent) = node.parent {
                weights[parent][side] = weights[parent][side].plus(&weights[index][side]);
            }
        }
    }
    weights
}

/// Scales a stream time of a node's timed calls up to all its calls. It is 0 on any other basis.
fn for_all_calls(node: &TreeNode, basis: Basis, ns: Option<u64>) -> u64 {
    let readings = basis.readings(node).filter(|_| basis == Basis::Stream);
    let scale = readings.map_or(0.0, |it| it.sums().total_ns as f64 / it.total_ns as f64);
    (ns.unwrap_or(0) as f64 * scale) as u64
}

impl<'a> Paths<'a> {
    pub fn new(report: &'a Report) -> Self {
        let (weights, mut paths) = (weights(report), Vec::<Path>::new());
        for (index, parent) in depth_first(report, |index| Reverse(weights[index])) {
            let (node, weights) = (&report.tree[index], weights[index]);
            let function = &report.functions[node.function];
            let depth = parent.map_or(0, |parent| paths[parent].depth + 1);
            let wanted = node.calls > 0 || node.gpu_count > 0 || node.kernel_ns > Some(0);
            paths.push(Path { node, function, parent, depth, wanted, weights });
        }
        Self(paths)
    }

    /// The time inside the paths of the rows that `keep` lets through, less start-up and overhead. A
    /// stream's time counts once, however many calls share it. So does work on another stream that a
    /// caller waits for, though it is self time of both.
    pub fn covered_ns(&self, clock: Basis, keep: impl Fn(&Function) -> bool) -> u64 {
        // For each path, and last for the roots' caller: the sum and the longest of its callees'
        // times as they were read, and what is left out of those.
        let mut callees: Vec<[u64; 3]> = vec![[0; 3]; self.0.len() + 1];
        for (index, path @ &Path { node, .. }) in self.0.iter().enumerate().rev() {
            let [mut ns, longest_ns, mut left_out_ns] = callees[index];
            let overlap_ns = for_all_calls(node, clock, node.gpu_overlap_ns);
            ns = ns.minus(&overlap_ns);
            if let Some(own) = clock.readings(node).filter(|_| keep(path.function)) {
                let EstimatedSums { total_ns, self_ns, .. } = own.sums();
                // Callees on its own stream lie inside its time, unless some of its calls have none.
                let is_whole = node.calls <= own.count.plus(&node.sampled_out);
                let inside_ns = if is_whole { total_ns.minus(&self_ns) } else { 0 };
                ns = match clock {
                    Basis::Host => ns.plus(&self_ns),
                    _ => ns.minus(&inside_ns).max(longest_ns.minus(&overlap_ns)),
                };
                ns = ns.max(total_ns).minus(&for_all_calls(node, clock, node.gpu_shared_ns));
                left_out_ns =
                    left_out_ns.max(own.left_out.startup_ns.plus(&own.left_out.overhead_ns));
            }
            let sums = &mut callees[path.parent.unwrap_or(self.0.len())];
            *sums = [sums[0].plus(&ns), sums[1].max(ns), sums[2].plus(&left_out_ns)];
        }
        let [ns, _, left_out_ns] = callees[self.0.len()];
        ns.minus(&left_out_ns)
    }

    /// The indices, in order, of the `limit` longest wanted paths and their callers. Also how many more
    /// there would be with no limit.
    pub fn longest(&self, limit: usize) -> (Vec<usize>, usize) {
        let mut wanted = Vec::from_iter((0..self.0.len()).filter(|&index| self.0[index].wanted));
        wanted.sort_by_key(|&index| Reverse(self.0[index].weights.iter().max()));
        let chosen = self.with_callers(&wanted[..limit.min(wanted.len())]);
        let left_out = self.with_callers(&wanted).len() - chosen.len();
        (chosen, left_out)
    }

    fn with_callers(&self, indices: &[usize]) -> Vec<usize> {
        let mut is_needed: Vec<bool> = vec![false; self.0.len()];
        indices.iter().for_each(|&index| is_needed[index] = true);
        for (index, path) in self.0.iter().enumerate().rev() {
            is_needed[path.parent.unwrap_or(index)] |= is_needed[index];
        }
        (0..self.0.len()).filter(|&index| is_needed[index]).collect()
    }

    /// The paths whose figure would count twice if each group's rows were added up: those inside
    /// another row of their group. `groups` has a number for each row. A path inside its own row
    /// is not among them, since a row counts a recursion once already.
    pub fn counted_twice(
        &self,
        groups: &[usize],
        has_figure: impl Fn(&Path) -> bool,
    ) -> Vec<&Path<'a>> {
        let mut twice: Vec<&Path> = Vec::new();
        let mut callers: Vec<&Path> = Vec::new();
        let mut open_rows: Vec<usize> = vec![0; groups.len()];
        let mut open_groups: Vec<usize> = vec![0; groups.iter().max().map_or(0, |last| last + 1)];
        for path in &self.0 {
            while let Some(left) = callers.pop_if(|caller| caller.depth >= path.depth) {
                open_rows[left.node.function] -= 1;
                open_groups[groups[left.node.function]] -= 1;
            }
            let row = path.node.function;
            if has_figure(path) {
                if open_groups[groups[row]] > 0 && open_rows[row] == 0 {
                    twice.push(path);
                }
                open_rows[row] += 1;
                open_groups[groups[row]] += 1;
                callers.push(path);
            }
        }
        twice
    }

    /// The index of the innermost path in which memory use rose to its highest.
    pub fn peak(&self) -> Option<usize> {
        // Of equal maxima the last is taken, so reversing prefers the path that took longest.
        let paths = self.0.iter().enumerate().rev().filter(|(_, it)| it.node.peak_bytes.is_some());
        Some(paths.max_by_key(|(_, path)| (path.node.peak_bytes, path.depth))?.0)
    }

    /// The index of each path in which panics began, and their number, the most first.
    pub fn panics(&self) -> Vec<(usize, u64)> {
        let mut own = Vec::from_iter(self.0.iter().map(|path| path.node.panicked.unwrap_or(0)));
        for path in &self.0 {
            if let Some((parent, calls)) = path.parent.zip(path.node.panicked) {
                own[parent] = own[parent].saturating_sub(calls);
            }
        }
        let mut panics =
            Vec::from_iter(own.into_iter().enumerate().filter(|&(_, calls)| calls > 0));
        panics.sort_by_key(|&(_, calls)| Reverse(calls));
        panics
    }

    /// The rows of the calls that lead to a path, the outermost first.
    pub fn leading_to(&self, index: usize) -> impl Iterator<Item = &'a Function> + use<'a> {
        Vec::from_iter(self.outward(index).map(|index| self.0[index].function)).into_iter().rev()
    }

    /// `index`, then its caller's, and so on outward.
    pub fn outward(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&index| self.0[index].parent)
    }
}
