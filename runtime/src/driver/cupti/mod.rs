//! CUPTI, NVIDIA's tracing library, loaded at run time. Every call into it is made here.
//!
//! It tells a [`Listener`] of chosen driver calls as they happen, on the calling thread, and of the
//! work that they queued some time after it has run, on any thread and in any order.

mod api;
mod buffers;
mod callbacks;
mod calls;
mod layout;
mod library;
mod listener;
mod records;
mod session;

pub(crate) use api::failure;
pub(crate) use buffers::{Loans, MOST_RECORDS, buffers_lent, loans};
pub(crate) use calls::{Allocation, CallKind, DriverCall};
pub(crate) use listener::Listener;
pub(crate) use records::{Record, Transfer, WorkKind};
pub(crate) use session::Session;
