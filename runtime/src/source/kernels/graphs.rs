//! Remembers the spans that each node of a CUDA graph was captured in.

use rustc_hash::FxHashMap;

use super::stacks::Stack;

/// This many fit a hash table of 17 MB.
pub(super) const MOST_NODES: usize = 900_000;

/// By CUPTI's node id, which is never used twice. It has at least the [`MOST_NODES`] that were last
/// made or replayed. A destroyed node stays too, since its records can come after it is gone.
#[derive(Default)]
pub(super) struct Graphs {
    young: FxHashMap<u64, Option<Stack>>,
    old: FxHashMap<u64, Option<Stack>>,
    pub has_forgotten: bool,
}

impl Graphs {
    pub fn insert(&mut self, node: u64, stack: Option<Stack>) {
        if self.young.len() >= MOST_NODES {
            self.has_forgotten |= !self.old.is_empty();
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(node, stack);
    }

    /// `None` for a node that was captured before we listened, or has been forgotten.
    pub fn stack_of(&mut self, node: u64) -> Option<Stack> {
        let young = self.young.get(&node).copied();
        young.or_else(|| self.old.remove(&node).inspect(|&stack| self.insert(node, stack)))?
    }
}
