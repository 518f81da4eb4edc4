//! Numbers the rows, and holds the call tree that all threads add to.

use std::sync::{
    LazyLock,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use rustc_hash::FxHashMap;

use crate::{
    registry::{GOLDEN, LabelId, Site},
    stats::{NodeId, Owner, Tree},
    sync::{Mutex, lock},
};

/// A thread takes this lock only for a path that it has not met before.
pub(crate) static PATHS: LazyLock<Mutex<Paths>> = LazyLock::new(Mutex::default);
/// The reader's number of resets. It is changed only under the reader's lock.
pub(super) static RESETS: AtomicU32 = AtomicU32::new(0);

#[inline]
pub(super) fn resets() -> u16 {
    RESETS.load(Relaxed) as u16
}

/// What makes a row of the table.
#[derive(Clone, Copy)]
pub(crate) struct RowKey {
    pub site: &'static Site,
    pub label: LabelId,
    pub device: Option<u16>,
}

/// A row together with the node that it is called from, in two words that hash quickly.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Step(usize, u64);

impl Step {
    /// A hash of that many bits, from one multiplication.
    #[inline]
    pub fn hash_of_bits(self, bits: u32) -> usize {
        ((self.0 as u64 ^ self.1).wrapping_mul(GOLDEN) >> (u64::BITS - bits)) as usize
    }
}

impl RowKey {
    #[inline]
    pub(super) fn step_from(self, node: NodeId, outlives: bool) -> Step {
        let (from, device) =
            (2 * u64::from(node) + u64::from(outlives), self.device.unwrap_or(u16::MAX));
        Step(self.site.id(), from << 32 | u64::from(self.label.0) << 16 | u64::from(device))
    }
}

/// Where a step leads.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub node: NodeId,
    pub row: u32,
    pub repeats_node: bool,
    pub repeats_row: bool,
}

#[derive(Default)]
pub(crate) struct Paths {
    pub rows: Vec<RowKey>,
    pub tree: Tree,
    numbers: FxHashMap<Step, u32>,
}

/// Finds or makes the node of a call inside `from`. See [`Tree::descend`].
pub(super) fn descend(from: NodeId, key: RowKey, outlives: bool) -> Found {
    let Paths { rows, tree, numbers } = &mut *lock(&PATHS);
    let row = *numbers.entry(key.step_from(0, false)).or_insert_with(|| {
        rows.push(key);
        rows.len() as u32 - 1
    });
    let (node, repeats_node) = tree.descend(from, (row, key.device), outlives);
    Found { node, row, repeats_node, repeats_row: repeats_node || tree[node].repeats_row }
}

pub(super) fn row_of(node: NodeId) -> RowKey {
    let paths = lock(&PATHS);
    paths.rows[paths.tree[node].row as usize]
}

/// The spans that enclose both. Of two nested measurements, the outer has the lower number.
pub(crate) fn common(one: Owner, other: Owner) -> Owner {
    Owner {
        node: lock(&PATHS).tree.common(one.node, other.node),
        measurement: one.measurement.min(other.measurement),
    }
}
