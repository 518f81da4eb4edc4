//! Turns a copy of the totals into a report's rows and call tree.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{
    estimates::{self, NodeEstimate},
    path::{CallPath, NodeKey, PATHS, RowKey},
    totals::{Node, Totals},
};
use crate::{
    registry::{self, Site},
    report::{Function, StreamChoice, TreeNode, timeline::Timeline},
    sync::lock_within,
};

#[derive(Default)]
pub(crate) struct Tables {
    pub functions: Vec<Function>,
    pub tree: Vec<TreeNode>,
    pub timeline: Option<Timeline>,
    /// For each [`CallPath::row`], its index in `functions`.
    pub row_places: Vec<Option<usize>>,
    /// For each [`CallPath::node`], its index in `tree`.
    pub node_places: Vec<Option<usize>>,
    pub open_calls: u64,
    pub off_tree_calls: u64,
}

impl Tables {
    /// The indices of a call's row and its callers', the outermost first. Off the tree, only its own.
    pub fn rows_along(&self, path: CallPath) -> Option<Vec<usize>> {
        let node = self.node_places.get(usize::from(path.node)).copied().flatten();
        let outward = std::iter::successors(node, |&at| self.tree[at].parent);
        let mut rows = vec![(*self.row_places.get(path.row as usize)?)?];
        rows.extend(outward.skip(1).map(|at| self.tree[at].function));
        rows.reverse();
        Some(rows)
    }
}

/// The rows and the nodes, by number, that the tables hold even if they have no calls.
#[derive(Default)]
pub(crate) struct Wanted {
    pub rows: Vec<bool>,
    pub nodes: Vec<bool>,
}

/// The sums of every row and node, still without their names.
pub(super) struct Copied {
    rows: Vec<Function>,
    nodes: Vec<TreeNode>,
    estimates: Option<Vec<NodeEstimate>>,
    /// The node whose children are the tree's roots.
    root: u16,
    open_calls: u64,
    off_tree_calls: u64,
}

impl Copied {
    pub fn of(totals: &Totals, root: u16, with_estimates: bool) -> Self {
        Self {
            estimates: with_estimates.then(|| totals.nodes.iter().map(Node::estimate).collect()),
            root,
            rows: totals.rows.iter().map(|row| row.sums(with_estimates)).collect(),
            nodes: totals.nodes.iter().map(Node::sums).collect(),
            open_calls: totals.rows.iter().map(|row| row.open).sum(),
            off_tree_calls: totals.off_tree.exited,
        }
    }

    pub fn into_tables(self, wanted: &Wanted, limit: Duration) -> Option<Tables> {
        let Self { mut rows, mut nodes, estimates, root, open_calls, off_tree_calls } = self;
        let paths = lock_within(&PATHS, limit)?;
        let row_keys: Vec<RowKey> = paths.rows.clone();
        let node_keys: Vec<NodeKey> = paths.nodes.clone();
        drop(paths);
        rows.resize_with(row_keys.len(), Function::default);
        nodes.resize_with(node_keys.len(), TreeNode::default);
        if let Some(estimates) = estimates {
            estimates::add_self_times(&mut rows, &mut nodes, &estimates, &node_keys);
        }

        // After a reset, a node without calls is kept only on the way to one that has some.
        let mut keep_row: Vec<bool> = rows.iter().map(|row| row.calls > 0).collect();
        let mut keep_node: Vec<bool> = nodes.iter().map(|node| node.calls > 0).collect();
        keep_row.iter_mut().zip(&wanted.rows).for_each(|(keep, wanted)| *keep |= wanted);
        keep_node.iter_mut().zip(&wanted.nodes).for_each(|(keep, wanted)| *keep |= wanted);
        for (index, key) in node_keys.iter().enumerate().rev() {
            if keep_node[index] {
                keep_row[key.row as usize] = true;
                if let Some(parent) = keep_node.get_mut(key.parent as usize)
                    && key.parent != root
                    && index != usize::from(root)
                {
                    *parent = true;
                }
            }
        }

        let mut tables = Tables { open_calls, off_tree_calls, ..Tables::default() };
        let mut shown: FxHashSet<usize> = FxHashSet::default();
        for ((row, key), keep) in rows.into_iter().zip(row_keys).zip(keep_row) {
            tables.row_places.push(keep.then_some(tables.functions.len()));
            if keep {
                shown.insert(key.site.id());
                tables.functions.push(complete(row, key));
            }
        }
        let mut idle: Vec<&Site> =
            registry::sites().filter(|at| !shown.contains(&at.id())).collect();
        idle.sort_by_key(|site| (site.file, site.line));
        tables.functions.extend(idle.into_iter().map(|site| named(Function::default(), site)));

        for ((mut node, key), keep) in nodes.into_iter().zip(node_keys).zip(keep_node) {
            let function = tables.row_places[key.row as usize].filter(|_| keep);
            tables.node_places.push(function.map(|_| tables.tree.len()));
            if let Some(function) = function {
                node.function = function;
                node.parent = tables.node_places.get(key.parent as usize).copied().flatten();
                tables.tree.push(node);
            }
        }
        Some(tables)
    }
}

/// Adds a row's name, and the figures that follow from its sums.
fn complete(mut row: Function, key: RowKey) -> Function {
    row.label = key.site.labels.text(key.label).map(str::to_owned);
    row.device = key.device;
    row.derive();
    if row.stream == Some(StreamChoice::Guessed) {
        let types = key.site.argument_types.get().into_iter().flatten();
        row.argument_types = types.map(|&name| name.to_owned()).collect();
    }
    named(row, key.site)
}

fn named(row: Function, site: &Site) -> Function {
    Function {
        name: site.name(),
        file: site.file.to_owned(),
        line: site.line,
        in_impl: site.impl_header(),
        ..row
    }
}
