//! The kernels mode: what each span made the GPU do, as CUPTI tells it.
//!
//! Each open call has a [`Stack`]. The `listener` notes the calling thread's stack at each launch,
//! under the launch's correlation id. The launch's record comes later with the same id, and is added
//! to that stack's `totals`. A report then spreads each stack's sums over its rows, in `figures`.

pub(crate) mod allocations;
mod busy;
mod figures;
mod graphs;
mod launch_log;
mod launches;
mod lifecycle;
mod listener;
mod names;
mod recent;
mod stacks;
mod state;
mod timeline;
mod totals;
mod waiting;

pub(crate) use figures::Figures;
#[cfg(feature = "cli")]
pub(crate) use lifecycle::session;
pub(crate) use lifecycle::{Flush, collect, is_on, push, reset, start, why_unavailable};
pub(crate) use stacks::Stack;
pub(crate) use state::Caller;
