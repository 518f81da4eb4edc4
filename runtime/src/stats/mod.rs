//! Turns plain records of what happened into a report's figures. All of it is pure: it reads no
//! clock, takes no lock and calls no driver, so tests run it in virtual time.
//!
//! Start at `record.rs`, which has the records, and `reader/mod.rs`, which takes them.

mod ledger;
mod peaks;
mod reader;
mod record;
mod tree;
mod union;

pub(crate) use ledger::{Figures, Lacks};
pub(crate) use peaks::{Peaks, Watch};
pub(crate) use reader::{
    Activity, Buffer, MAX_GRAPH_NODES, OpenCall, Progress, Reader, Ticket, Urgency,
};
pub(crate) use record::*;
pub(crate) use tree::{MAX_DEPTH, MAX_NODES, MAX_SHOWN, NodeId, ROOT, Tree};

/// Gives the item at `index`, after adding blank ones up to it.
#[inline]
pub(crate) fn grown_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
        items.resize_with(index + 1, T::default);
        &mut items[index]
    }
    if index < items.len() { &mut items[index] } else { grow(items, index) }
}
