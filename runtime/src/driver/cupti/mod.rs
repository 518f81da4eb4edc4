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
pub(crate) use calls::{CallKind, DriverCall};
pub(crate) use listener::Listener;
pub(crate) use records::Records;
pub(crate) use session::Session;
