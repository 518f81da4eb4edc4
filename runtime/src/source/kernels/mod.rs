//! The kernels mode: what each span made the GPU do, as CUPTI tells it.
//!
//! Each open call has a [`Stack`]. The `listener` notes the calling thread's stack at each launch,
//! under the launch's correlation id. The launch's record comes later with the same id, and
//! `totals` adds it to that stack's `sums`. A report then spreads those over its rows, in `figures`.
//! Each device's `account` sets the gaps in its work against the `spans` that were innermost then.

mod account;
pub(crate) mod allocations;
mod clocks;
mod figures;
mod flush;
mod graphs;
mod holders;
mod lacks;
mod launches;
mod lifecycle;
mod listener;
mod names;
mod overlaps;
mod spans;
mod stacks;
mod state;
mod sums;
mod timeline;
mod totals;
mod union;
mod window;

pub(crate) use figures::Figures;
#[cfg(feature = "cli")]
pub(crate) use lifecycle::session;
pub(crate) use lifecycle::{
    Flush, begin_measurement, collect, end_measurement, is_on, reset, start, why_unavailable,
};
pub(crate) use listener::{call_closed, call_opened, turn};
pub(crate) use stacks::{Place, Stack};
pub(crate) use state::Caller;
