//! What was measured, as plain data, and the pure functions that merge, compare and render it.

#[cfg(feature = "cli")]
pub(crate) mod diff;
mod display;
mod histogram;
#[cfg(feature = "cli")]
pub(crate) mod merge;
mod model;
#[cfg(feature = "cli")]
pub(crate) mod read;
#[cfg(feature = "_output")]
pub(crate) mod render;
pub(crate) mod timeline;
#[cfg(feature = "_output")]
pub(crate) mod view;

pub(crate) use histogram::Histogram;
pub use model::{
    Device, Function, Machine, Memory, Note, Process, Report, StreamChoice, Times, TreeNode,
};
pub(crate) use model::{Untimed, Work};
