//! The process's totals for each row and call path, and their form in a report.

use std::sync::{LazyLock, Mutex, MutexGuard};

use rustc_hash::FxHashSet;

use super::{
    clock,
    paths::{Path, Paths, RowKey},
    tally::{BATCH, Fact, Spent},
    totals::{Node, Row, blank_row},
};
use crate::{
    registry,
    report::{Function, StreamChoice, TreeNode, Untimed},
    sync::{lock, lock_or_give_up, try_lock},
};

static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

#[inline]
pub(super) fn open() -> MutexGuard<'static, Ledger> {
    lock(&LEDGER)
}

/// For a recorder with this many facts: waits only if it has room for no more.
pub(super) fn open_for(waiting: usize) -> Option<MutexGuard<'static, Ledger>> {
    if waiting < BATCH { try_lock(&LEDGER) } else { Some(open()) }
}

pub(super) fn open_or_give_up() -> Option<MutexGuard<'static, Ledger>> {
    lock_or_give_up(&LEDGER)
}

#[derive(Default)]
pub(super) struct Ledger {
    paths: Paths,
    rows: Vec<Row>,
    nodes: Vec<Node>,
    pub off_tree_calls: u64,
    pub since_ns: u64,
}

/// A call that is still open, or whose events are not yet done.
pub(super) type Unfinished = (Path, Option<StreamChoice>);

/// The ledger as a report has it.
#[derive(Default)]
pub(super) struct Statement {
    pub functions: Vec<Function>,
    pub tree: Vec<TreeNode>,
    /// For each of the ledger's rows, its place in `functions`.
    pub places: Vec<Option<usize>>,
}

impl Ledger {
    /// Makes the row and the node now, so that no later call allocates.
    pub fn descend(&mut self, from: u16, key: RowKey) -> Path {
        let path = self.paths.descend(from, key);
        self.rows.resize_with(self.paths.rows.len(), || Row::new(key));
        self.nodes.resize_with(self.paths.nodes.len(), Node::default);
        path
    }

    #[inline(always)]
    pub fn enter(&mut self, path: Path, fact: &Fact) {
        self.rows[path.row as usize].enter(path, fact);
        match (self.nodes.get_mut(path.node as usize), fact) {
            (Some(node), _) => node.enter(path, fact),
            (None, Fact::Exit { .. }) => self.off_tree_calls += 1,
            (None, _) => {}
        }
    }

    /// For calls of one path in the tree that had no device. Those of a forgotten call are dropped.
    #[inline(always)]
    pub fn enter_host_calls(&mut self, path: Path, calls: impl Iterator<Item = Spent>) {
        if let Some(node) = self.nodes.get_mut(path.node as usize) {
            self.rows[path.row as usize].enter_host_calls(node, path, calls);
        }
    }

    pub fn clear(&mut self) {
        self.rows = self.paths.rows.iter().map(|&key| Row::new(key)).collect();
        self.nodes.fill(Node::default());
        self.off_tree_calls = 0;
        self.since_ns = clock::now();
    }

    pub fn statement(&self, unfinished: &[Unfinished]) -> Statement {
        let rows = self.rows.iter().zip(&self.paths.rows);
        let mut rows: Vec<Function> = rows.map(|(row, &key)| row.function(key)).collect();
        let mut nodes = Vec::from_iter(self.nodes.iter().map(Node::tree_node));
        for &(path, choice) in unfinished {
            let row = &mut rows[path.row as usize];
            row.calls += 1;
            row.stream = row.stream.max(choice);
            *row.untimed.entry(Untimed::Unfinished.key().to_owned()).or_default() += 1;
            if let Some(node) = nodes.get_mut(path.node as usize) {
                node.calls += 1;
            }
        }

        // After a reset, a node without calls is kept only on the way to one that has some.
        let mut keep_row: Vec<bool> = rows.iter().map(|row| row.calls > 0).collect();
        let mut keep_node: Vec<bool> = nodes.iter().map(|node| node.calls > 0).collect();
        for (index, key) in self.paths.nodes.iter().enumerate().rev() {
            if keep_node[index] {
                keep_row[key.row as usize] = true;
                if let Some(parent) = keep_node.get_mut(key.parent as usize) {
                    *parent = true;
                }
            }
        }

        let mut statement = Statement::default();
        let mut shown: FxHashSet<usize> = FxHashSet::default();
        for ((row, key), keep) in rows.into_iter().zip(&self.paths.rows).zip(keep_row) {
            statement.places.push(keep.then_some(statement.functions.len()));
            if keep {
                shown.insert(key.site.id());
                statement.functions.push(row);
            }
        }
        let mut idle: Vec<Function> =
            registry::sites().filter(|site| !shown.contains(&site.id())).map(blank_row).collect();
        idle.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        statement.functions.extend(idle);

        let mut node_places: Vec<usize> = Vec::with_capacity(nodes.len());
        for ((mut node, key), keep) in nodes.into_iter().zip(&self.paths.nodes).zip(keep_node) {
            node_places.push(statement.tree.len());
            if let (true, Some(function)) = (keep, statement.places[key.row as usize]) {
                node.function = function;
                node.parent = node_places.get(key.parent as usize).copied();
                statement.tree.push(node);
            }
        }
        statement
    }
}
