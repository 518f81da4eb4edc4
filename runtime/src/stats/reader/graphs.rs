//! Remembers the spans that each node of a CUDA graph was captured in.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::stats::NodeId;

/// This many fit a hash table of 17 MB.
pub(crate) const MAX_GRAPH_NODES: usize = 900_000;

/// The `flops` and `bytes` of the calls whose first captured work was some graph node.
pub(super) type Workloads = Arc<[(NodeId, [f64; 2])]>;

#[derive(Default)]
struct Generation {
    spans: FxHashMap<u64, NodeId>,
    workloads: FxHashMap<u64, Workloads>,
}

/// By CUPTI's node id, which is never used twice. It has at least the [`MAX_GRAPH_NODES`]
/// that were last made or replayed. A destroyed node stays too, since its records can come later.
#[derive(Default)]
pub(super) struct Graphs {
    young: Generation,
    old: Generation,
    pub has_forgotten: bool,
}

impl Graphs {
    pub fn insert(&mut self, id: u64, spans: NodeId, workloads: Option<Workloads>) {
        if self.young.spans.len() >= MAX_GRAPH_NODES {
            self.has_forgotten |= !self.old.spans.is_empty();
            self.old = std::mem::take(&mut self.young);
        }
        self.young.spans.insert(id, spans);
        self.young.workloads.extend(workloads.map(|workloads| (id, workloads)));
    }

    /// `None` for a node that was captured before we listened, or has been forgotten.
    pub fn get(&mut self, id: u64) -> Option<(NodeId, Option<Workloads>)> {
        if let Some(&spans) = self.young.spans.get(&id) {
            return Some((spans, self.young.workloads.get(&id).cloned()));
        }
        let (spans, workloads) = (self.old.spans.remove(&id)?, self.old.workloads.remove(&id));
        self.insert(id, spans, workloads.clone());
        Some((spans, workloads))
    }
}
