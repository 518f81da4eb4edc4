//! Numbers the rows, and the call paths that lead to them.

use std::{num::NonZeroU32, sync::LazyLock};

use rustc_hash::FxHashMap;

use crate::{
    registry::{GOLDEN, LabelId, Site},
    sync::{Mutex, lock},
};

pub(crate) const MAX_NODES: usize = 16_384;
pub(crate) const MAX_DEPTH: usize = 128;

/// It only grows: a reset clears the totals, and leaves the numbers as they are.
pub(super) static PATHS: LazyLock<Mutex<Paths>> = LazyLock::new(Mutex::default);

/// What makes a row of the table.
#[derive(Clone, Copy)]
pub(crate) struct RowKey {
    pub site: &'static Site,
    pub label: LabelId,
    pub device: Option<u32>,
}

/// A row together with the node that it is called from, in two words that hash quickly.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Step(usize, u64);

impl Step {
    /// A hash of that many bits, from one multiplication.
    #[inline]
    pub fn hash_of_bits(self, bits: u32) -> usize {
        ((self.0 as u64 ^ self.1).wrapping_mul(GOLDEN) >> (u64::BITS - bits)) as usize
    }
}

impl RowKey {
    #[inline]
    pub fn step_from(self, node: u16) -> Step {
        let device = self.device.map_or(u16::MAX, |device| device as u16);
        let packed = u64::from(node) << 32 | u64::from(self.label.0) << 16 | u64::from(device);
        Step(self.site.id(), packed)
    }
}

/// Where a call's figures go: a row of the table, and a node of the call tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(align(8))]
pub(crate) struct CallPath {
    pub row: u32,
    pub node: u16,
    /// An enclosing call has the same row, and its total covers this call.
    pub repeats_row: bool,
    /// The same for the node, since a function that calls itself directly stays on one.
    pub repeats_node: bool,
    /// The number of resets before the call began. After another, its samples are dropped.
    pub resets: u32,
    /// The innermost [`measure`](crate::measure) around the call, whose totals get its samples too.
    pub measurement: Option<NonZeroU32>,
}

impl CallPath {
    /// What encloses an outermost call.
    pub const ROOT: Self = Self {
        row: u32::MAX,
        node: u16::MAX,
        repeats_row: false,
        repeats_node: false,
        resets: 0,
        measurement: None,
    };
    /// The node of the calls for which the tree has no room.
    pub const OFF_TREE: u16 = u16::MAX - 1;

    /// Finds or makes the path of a call of `key` under `node`. It takes a lock that threads share.
    pub fn below(node: u16, key: RowKey) -> Self {
        lock(&PATHS).descend(node, key)
    }

    /// Looks up what the path's row stands for, under the same lock.
    pub fn row_key(self) -> RowKey {
        lock(&PATHS).rows[self.row as usize]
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
    fn descend(&mut self, from: u16, key: RowKey) -> CallPath {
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
        } else if from == CallPath::OFF_TREE || depth == MAX_DEPTH || self.nodes.len() == MAX_NODES
        {
            CallPath::OFF_TREE
        } else {
            self.node_numbers.insert((from, row), self.nodes.len() as u16);
            self.nodes.push(NodeKey { row, parent: from });
            self.nodes.len() as u16 - 1
        };
        let (repeats_row, repeats_node) = (repeat.is_some(), repeat == Some(0));
        CallPath { row, node, repeats_row, repeats_node, ..CallPath::ROOT }
    }
}
