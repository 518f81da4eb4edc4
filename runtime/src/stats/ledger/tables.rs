//! Leaves the rows and nodes that have nothing to show out of a report, and numbers the rest.

use super::Lacks;
use crate::{
    report::{Function, Report, accounts::Accounts},
    stats::{NodeId, ROOT, Tree},
};

/// A report that still lacks its rows' names, its machine and its notes, and what those notes need.
#[derive(Default)]
pub(crate) struct Figures {
    pub report: Report,
    /// For each of the reader's rows, its index in the report.
    pub row_places: Vec<Option<usize>>,
    pub open_calls: u64,
    pub off_tree_calls: u64,
    /// The traced time, unless that is all of it.
    pub traced_ns: Option<u64>,
    pub lacks: Lacks,
}

impl Figures {
    /// The children of `outer` become the tree's roots. `accounts` has the reader's rows too.
    pub fn without_idle_rows(mut self, accounts: Accounts, outer: NodeId, tree: &Tree) -> Self {
        let report = &mut self.report;
        // After a reset, a graph's replays still add work to the spans that it was captured in, and a
        // node without calls is kept on the way to one that has some.
        let mut keep_row = Vec::from_iter(report.functions.iter().map(Function::ran));
        let mut keep_node =
            Vec::from_iter(report.tree.iter().map(|it| it.calls > 0 || it.kernel_ns > Some(0)));
        accounts.rows().for_each(|row| keep_row[row] = true);
        for (id, node) in tree.all().rev() {
            keep_node[id as usize] &= node.is_shown;
            if keep_node[id as usize] {
                keep_row[node.row as usize] = true;
                keep_node[node.parent as usize] |= node.parent != outer && id != outer;
            }
        }

        for (mut row, keep) in std::mem::take(&mut report.functions).into_iter().zip(keep_row) {
            self.row_places.push(keep.then_some(report.functions.len()));
            row.derive();
            report.functions.extend(keep.then_some(row));
        }
        let mut node_places: Vec<Option<usize>> = vec![None];
        let nodes =
            std::mem::take(&mut report.tree).into_iter().zip(keep_node).skip(1 + ROOT as usize);
        for ((mut node, keep), (_, key)) in nodes.zip(tree.all()) {
            let function = self.row_places[key.row as usize].filter(|_| keep);
            node_places.push(function.map(|_| report.tree.len()));
            if let Some(function) = function {
                (node.function, node.parent) = (function, node_places[key.parent as usize]);
                report.tree.push(node);
            }
        }
        report.kernels = report.kernels_moved(&self.row_places);
        add_accounts(report, accounts.renumbered(&self.row_places));
        self
    }
}

fn add_accounts(report: &mut Report, accounts: Accounts) {
    let memory = &accounts.memory;
    if memory.iter().any(|memory| memory.peak_bytes.is_some()) {
        report
            .functions
            .iter_mut()
            .for_each(|row| [row.held_bytes, row.held_at_peak_bytes] = [Some(0); 2]);
    }
    for holder in memory.iter().flat_map(|memory| &memory.holders) {
        let Some(row) = holder.function.map(|row| &mut report.functions[row]) else { continue };
        *row.held_bytes.get_or_insert(0) += holder.held_bytes;
        *row.held_at_peak_bytes.get_or_insert(0) += holder.held_at_peak_bytes;
    }
    for growth in memory.iter().flat_map(|memory| &memory.growing) {
        let Some(row) = growth.function.map(|row| &mut report.functions[row]) else { continue };
        *row.growing_bytes.get_or_insert(0) += growth.bytes;
    }
    report.set_accounts(accounts);
}
