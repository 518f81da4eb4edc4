//! Numbers the rows, and the call paths that lead to them.

use rustc_hash::FxHashMap;

use crate::registry::{LabelId, Site};

pub(super) const MAX_NODES: usize = 16_384;
pub(super) const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct RowKey {
    pub site: &'static Site,
    pub label: LabelId,
    pub device: Option<u32>,
}

/// A row, reached from a node.
pub(super) type Step = (usize, u64);

impl RowKey {
    #[inline]
    pub fn step_from(self, node: u16) -> Step {
        let device = self.device.map_or(u16::MAX, |device| device as u16);
        (self.site.id(), u64::from(node) << 32 | u64::from(self.label.0) << 16 | u64::from(device))
    }
}

/// Where a call's figures go.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct Path {
    pub row: u32,
    pub node: u16,
    /// An enclosing call has the same row, and its total covers this call.
    pub repeats_row: bool,
    /// The same for the node, since a function that calls itself directly stays on one.
    pub repeats_node: bool,
}

impl Path {
    pub const ROOT: Self =
        Self { row: u32::MAX, node: u16::MAX, repeats_row: false, repeats_node: false };
    /// The node of the calls for which the tree has no room.
    pub const OFF_TREE: u16 = u16::MAX - 1;

    #[inline]
    pub fn to_bits(self) -> u64 {
        let flags = u64::from(self.repeats_row) << 48 | u64::from(self.repeats_node) << 56;
        u64::from(self.row) | u64::from(self.node) << 32 | flags
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        let flag = |at: u32| bits >> at & 1 == 1;
        Self {
            row: bits as u32,
            node: (bits >> 32) as u16,
            repeats_row: flag(48),
            repeats_node: flag(56),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct NodeKey {
    pub row: u32,
    pub parent: u16,
}

#[derive(Default)]
pub(super) struct Paths {
    pub rows: Vec<RowKey>,
    /// Each after its parent.
    pub nodes: Vec<NodeKey>,
    row_numbers: FxHashMap<Step, u32>,
    node_numbers: FxHashMap<(u16, u32), u16>,
}

impl Paths {
    pub fn descend(&mut self, from: u16, key: RowKey) -> Path {
        let row = *self.row_numbers.entry(key.step_from(0)).or_insert_with(|| {
            self.rows.push(key);
            self.rows.len() as u32 - 1
        });
        let parent_of = |node: &&NodeKey| self.nodes.get(node.parent as usize);
        let ancestors = std::iter::successors(self.nodes.get(from as usize), parent_of);
        let depth = ancestors.clone().count();
        let repeat = ancestors.clone().position(|node| node.row == row);

        let node = if repeat == Some(0) {
            from
        } else if let Some(&node) = self.node_numbers.get(&(from, row)) {
            node
        } else if from == Path::OFF_TREE || depth == MAX_DEPTH || self.nodes.len() == MAX_NODES {
            Path::OFF_TREE
        } else {
            self.node_numbers.insert((from, row), self.nodes.len() as u16);
            self.nodes.push(NodeKey { row, parent: from });
            self.nodes.len() as u16 - 1
        };
        Path { row, node, repeats_row: repeat.is_some(), repeats_node: repeat == Some(0) }
    }
}
