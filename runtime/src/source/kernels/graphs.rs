//! Remembers the spans that each node of a CUDA graph was captured in.

use super::{recent::Recent, stacks::Stack};

const MOST_LIVE: usize = 200_000;
/// A node's records can come after its graph is gone. CUPTI keeps a few thousand waiting.
const MOST_DESTROYED: usize = 50_000;

/// By CUPTI's node id, which is never used twice.
#[derive(Default)]
pub(super) struct Graphs {
    live: Recent<u64, Stack, MOST_LIVE>,
    /// Kept apart, so that a program that captures all the time does not push its live nodes out.
    destroyed: Recent<u64, Stack, MOST_DESTROYED>,
}

impl Graphs {
    pub fn captured(&mut self, node: u64, stack: Stack) {
        self.live.insert(node, stack);
    }

    /// An executable graph runs clones of the captured nodes, and may outlive those.
    pub fn cloned(&mut self, node: u64, original: u64) {
        self.live.remove(&node);
        if let Some(stack) = self.stack_of(original) {
            self.live.insert(node, stack);
        }
    }

    pub fn destroyed(&mut self, node: u64) {
        if let Some(stack) = self.live.remove(&node) {
            self.destroyed.insert(node, stack);
        }
    }

    /// `None` for a node that was captured before we listened.
    pub fn stack_of(&mut self, node: u64) -> Option<Stack> {
        self.live.touch(node).or_else(|| self.destroyed.touch(node))
    }
}
