//! The report's flat list of call paths as a tree. Nothing here recurses, so depth is harmless.

use std::cmp::Reverse;

use super::arithmetic::Sum;
use super::basis::Estimate;
use super::{Basis, EstimatedSums, Function, Report, TreeNode};

/// The paths that a root leads to, depth first, the longest child first. A node in a cycle or with
/// an index out of range is left out, with all below it.
pub(crate) struct Paths<'a>(pub Vec<Path<'a>>);

pub(crate) struct Path<'a> {
    pub node: &'a TreeNode,
    /// The node's index in the report.
    index: usize,
    pub function: &'a Function,
    /// An index into the same list, below this path's own.
    pub parent: Option<usize>,
    pub depth: usize,
    /// Whether a filter lets it through.
    pub wanted: bool,
    estimates: [Option<Estimate>; 3],
    /// Its time on the device and on the host or, if that is more, the time below it: an untimed root
    /// still leads to the work.
    weights: [u64; 2],
}

impl Path<'_> {
    pub fn weight(&self, basis: Basis) -> u64 {
        self.weights[usize::from(basis == Basis::Host)]
    }

    /// A time that was measured in its timed calls on the stream, scaled up to all its calls.
    fn on_stream(&self, clock: Basis, ns: Option<u64>) -> u64 {
        let readings = clock.readings(self.node).filter(|_| clock == Basis::Stream);
        let scale = readings.map_or(0.0, |it| it.sums().total_ns as f64 / it.total_ns as f64);
        (ns.unwrap_or(0) as f64 * scale) as u64
    }

    pub fn estimate(&self, basis: Basis) -> Option<Estimate> {
        self.estimates[basis as usize]
    }
}

impl<'a> Paths<'a> {
    pub fn new(report: &'a Report) -> Self {
        // The order depends on the weights, which it takes a walk in any order to find.
        let weights = Self::walk(report, |_| [0; 2]).weigh(report.tree.len());
        Self::walk(report, |index| weights[index])
    }

    fn walk(report: &'a Report, weights: impl Fn(usize) -> [u64; 2]) -> Self {
        let mut roots: Vec<usize> = Vec::new();
        let mut children: Vec<Vec<usize>> = vec![Vec::new(); report.tree.len()];
        let mut order: Vec<usize> = (0..report.tree.len()).collect();
        // The stack below reverses this order.
        order.sort_by_key(|&index| (weights(index), Reverse(index)));
        for index in order {
            match report.tree[index].parent {
                Some(parent) if parent < children.len() => children[parent].push(index),
                Some(_) => {}
                None => roots.push(index),
            }
        }

        let mut paths: Vec<Path<'a>> = Vec::new();
        let mut stack: Vec<(usize, Option<usize>)> = roots.iter().map(|&at| (at, None)).collect();
        while let Some((index, parent)) = stack.pop() {
            let node = &report.tree[index];
            let Some(function) = report.functions.get(node.function) else { continue };
            stack.extend(children[index].iter().map(|&child| (child, Some(paths.len()))));
            paths.push(Path {
                node,
                index,
                function,
                parent,
                depth: parent.map_or(0, |parent| paths[parent].depth + 1),
                wanted: node.calls > 0 || node.gpu_count > 0 || node.kernel_ns > Some(0),
                estimates: Basis::ALL.map(|basis| basis.estimate_path(node)),
                weights: weights(index),
            });
        }
        Self(paths)
    }

    /// The weight of each of the report's nodes.
    fn weigh(&self, nodes: usize) -> Vec<[u64; 2]> {
        let mut weights: Vec<[u64; 2]> = vec![[0; 2]; nodes];
        for path @ &Path { index, node, .. } in self.0.iter().rev() {
            let on_device = if node.kernel_ns.is_some() { Basis::Kernel } else { Basis::Stream };
            for (side, basis) in [on_device, Basis::Host].into_iter().enumerate() {
                let own = path.estimate(basis).map_or(0, |estimate| estimate.total_ns);
                // The callees hold the time in which they overlapped twice, and their own events.
                let events_ns = basis.readings(node).map_or(0, |it| it.left_out.overhead_ns);
                let excess_ns = path.on_stream(basis, node.gpu_overlap_ns).plus(&events_ns);
                let weight = weights[index][side].minus(&excess_ns).max(own);
                weights[index][side] = weight;
                if let Some(parent) = node.parent {
                    weights[parent][side] = weights[parent][side].saturating_add(weight);
                }
            }
        }
        weights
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
            let overlap_ns = path.on_stream(clock, node.gpu_overlap_ns);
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
                ns = ns.max(total_ns).minus(&path.on_stream(clock, node.gpu_shared_ns));
                left_out_ns =
                    left_out_ns.max(own.left_out.startup_ns.plus(&own.left_out.overhead_ns));
            }
            let sums = &mut callees[path.parent.unwrap_or(self.0.len())];
            *sums = [sums[0].plus(&ns), sums[1].max(ns), sums[2].plus(&left_out_ns)];
        }
        let [ns, _, left_out_ns] = callees[self.0.len()];
        ns.minus(&left_out_ns)
    }

    pub fn nest(&self) -> bool {
        self.0.iter().any(|path| path.wanted && path.parent.is_some())
    }

    /// The indices, in order, of the `limit` longest wanted paths, on the device or on the host, and of
    /// those that lead to them, and how many more there would be with no limit.
    pub fn longest(&self, limit: usize) -> (Vec<usize>, usize) {
        let mut wanted = Vec::from_iter((0..self.0.len()).filter(|&index| self.0[index].wanted));
        wanted.sort_by_key(|&index| Reverse(self.0[index].weights.iter().max()));
        let chosen = self.with_callers(&wanted[..limit.min(wanted.len())]);
        let left_out = self.with_callers(&wanted).len() - chosen.len();
        (chosen, left_out)
    }

    fn with_callers(&self, indices: &[usize]) -> Vec<usize> {
        let mut is_needed: Vec<bool> = vec![false; self.0.len()];
        for &index in indices {
            let mut next = Some(index);
            while let Some(index) = next.filter(|&index| !is_needed[index]) {
                is_needed[index] = true;
                next = self.0[index].parent;
            }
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
