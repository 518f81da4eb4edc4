//! The call tree. One number, that of a node, ties a call or a launch to its row and all its callers.

use std::ops::Index;

use rustc_hash::FxHashMap;

/// A report shows this many nodes, this deep. The others only pass work on to their callers' rows.
pub(crate) const MAX_SHOWN: usize = 16_384;
pub(crate) const MAX_DEPTH: usize = 128;
/// Beyond this many, a new node keeps its row and loses its callers.
pub(crate) const MAX_NODES: usize = 1 << 17;

pub(crate) type NodeId = u32;

/// Outside every span.
pub(crate) const ROOT: NodeId = 0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Node {
    pub row: u32,
    pub device: Option<u16>,
    pub parent: NodeId,
    /// 1 for an outermost call.
    pub depth: u8,
    /// Whether a caller has the same row.
    pub repeats_row: bool,
    pub is_shown: bool,
}

/// It only grows: a reset leaves the numbers as they are. Each node comes after its parent.
pub(crate) struct Tree {
    nodes: Vec<Node>,
    pub has_lost_callers: bool,
    /// By parent, row, and whether the row repeats a caller's. A copy has neither this nor `shown`.
    children: FxHashMap<(Option<NodeId>, u32, bool), NodeId>,
    shown: usize,
}

impl Default for Tree {
    fn default() -> Self {
        let nodes = vec![Node { is_shown: true, ..Node::default() }];
        Self { nodes, has_lost_callers: false, children: FxHashMap::default(), shown: 0 }
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    #[inline]
    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node as usize]
    }
}

impl Tree {
    /// Finds or makes the node of a call of `row` inside `from`, and says whether the call repeats its
    /// caller's node. A call that `outlives` its callers is no recursion: it takes the place of the
    /// caller that has its row.
    pub fn descend(
        &mut self,
        mut from: NodeId,
        (row, device): (u32, Option<u16>),
        outlives: bool,
    ) -> (NodeId, bool) {
        let repeated = self.outward(from).find(|&node| self[node].row == row);
        if let Some(node) = repeated.filter(|&node| outlives || node == from) {
            return (node, !outlives);
        }
        // A hidden node that repeats a row adds nothing to its callees, so a recursion needs few.
        if !self[from].is_shown && self[from].repeats_row {
            from = self[from].parent;
        }
        let mut key = (Some(from), row, repeated.is_some());
        if self.nodes.len() >= MAX_NODES && from != ROOT && !self.children.contains_key(&key) {
            (key.0, self.has_lost_callers) = (None, true);
        }
        let Node { depth, is_shown, .. } = self[from];
        let is_shown = is_shown && usize::from(depth) < MAX_DEPTH && self.shown < MAX_SHOWN;
        let node = *self.children.entry(key).or_insert_with(|| {
            let (parent, depth) = (key.0.unwrap_or(ROOT), depth.saturating_add(1));
            let is_shown = is_shown && key.0.is_some();
            self.nodes.push(Node { row, device, parent, depth, repeats_row: key.2, is_shown });
            self.shown += usize::from(is_shown);
            self.nodes.len() as NodeId - 1
        });
        (node, false)
    }

    /// A node and its callers, the innermost first.
    #[inline]
    pub fn outward(&self, node: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::successors(Some(node), |&node| Some(self[node].parent))
            .take_while(|&node| node != ROOT)
    }

    /// The innermost node that encloses both.
    pub fn common(&self, mut one: NodeId, mut other: NodeId) -> NodeId {
        while one != other {
            let later = if one > other { &mut one } else { &mut other };
            *later = self[*later].parent;
        }
        one
    }

    #[inline]
    pub fn row(&self, node: NodeId) -> Option<u32> {
        (node != ROOT).then(|| self[node].row)
    }

    /// Every node but the root, each after its parent.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().skip(1).map(|(id, node)| (id as NodeId, node))
    }

    /// Brings a copy up to date.
    pub fn catch_up_with(&mut self, newer: &Self) {
        self.nodes.extend_from_slice(&newer.nodes[self.nodes.len()..]);
        self.has_lost_callers = newer.has_lost_callers;
    }
}
