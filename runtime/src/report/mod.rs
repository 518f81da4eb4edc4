//! What was measured, as plain data, and the pure functions that merge, compare and render it.

// The model is the same under every feature set, though only a recording build fills all of it.
#![cfg_attr(not(recording), allow(dead_code, unused_imports))]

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
