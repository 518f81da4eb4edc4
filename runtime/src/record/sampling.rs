//! Where a call is counted, and whether it is measured.

use rustc_hash::FxHashMap;

use super::{
    open::{OpenCalls, Skips},
    target::CallKey,
};
use crate::{
    call::Options,
    config::config,
    registry::Site,
    report::Untimed,
    stats::{CallPath, MAX_NODES, RowKey, Step, store},
};

/// The paths that a recorder has met, kept so that a call takes no shared lock.
#[derive(Default)]
pub(super) struct KnownPaths(FxHashMap<Step, CallPath>);

impl KnownPaths {
    /// Gives the path of a call of `row` inside the open call `parent`.
    #[inline]
    pub fn below(&mut self, open: &OpenCalls, parent: Option<CallKey>, row: RowKey) -> CallPath {
        let node = open.get(parent).map_or(CallPath::ROOT.node, |parent| parent.path.node);
        let mut path = match self.0.get(&row.step_from(node)) {
            Some(&path) => path,
            None => self.learn(node, row),
        };
        if path.node == CallPath::OFF_TREE {
            path.repeats_row = open.outwards(parent).any(|(_, outer)| outer.path.row == path.row);
        }
        path.resets = store::resets();
        path
    }

    #[cold]
    fn learn(&mut self, node: u16, row: RowKey) -> CallPath {
        // Steps that leave the tree are not bounded by its size.
        if self.0.len() == 4 * MAX_NODES {
            self.0.clear();
        }
        *self.0.entry(row.step_from(node)).or_insert(CallPath::below(node, row))
    }
}

/// Decides whether a counted call is warm-up or sampled out. `outer` is the path of its parent, and
/// `inherited` the reason that the parent passes on.
#[inline]
pub(super) fn skips(
    site: &Site,
    options: &Options,
    path: CallPath,
    outer: CallPath,
    inherited: Option<Untimed>,
) -> Skips {
    let is_outermost = outer.node == CallPath::ROOT.node;
    let every = || options.every.unwrap_or_else(|| if is_outermost { config().every } else { 1 });
    let own = if site.turns.is_warmup(options.skip_first) {
        Some(Untimed::Warmup)
    } else if inherited.is_some() || path.repeats_row {
        // A step is timed whole or not at all, and so is a recursion.
        None
    } else {
        (!site.turns.is_sampled(every())).then_some(Untimed::SampledOut)
    };
    Skips { inherited, own }
}
