//! Remembers the spans that each node of a CUDA graph was captured in, and counts their replays.

use rustc_hash::{FxHashMap, FxHashSet};

use super::stacks::{Frames, Stack};
use crate::stats::grown_to;

/// This many fit a hash table of 17 MB.
pub(super) const MOST_NODES: usize = 900_000;
/// A replay has many records and counts once, unless this many others come between two of them.
const RECENT_REPLAYS: usize = 50_000;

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

#[derive(Default)]
pub(super) struct Replays {
    pub by_row: Vec<u64>,
    /// The young and the old pairs of a launch and a row.
    counted: [FxHashSet<(u32, u32)>; 2],
}

impl Replays {
    /// Counts a replay in the rows that a node was captured in, except those that are open at the
    /// launch too: they already count a call.
    pub fn add(&mut self, launch: u32, captured_in: Stack, launched_in: Stack, frames: &Frames) {
        let [young, old] = &mut self.counted;
        for row in frames.walk(captured_in).map(|frame| frame.row) {
            if young.insert((launch, row)) && !old.contains(&(launch, row)) {
                let is_around = frames.walk(launched_in).any(|frame| frame.row == row);
                *grown_to(&mut self.by_row, row as usize) += u64::from(!is_around);
            }
        }
        if young.len() >= RECENT_REPLAYS {
            *old = std::mem::take(young);
        }
    }
}
