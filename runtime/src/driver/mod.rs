//! The CUDA driver behind safe handles. Every call into it is made here.
//!
//! cudarc's own safe layer is unfit for a span: it synchronises, changes the current context,
//! consumes the application's pending error, and panics on a missing library or symbol.

mod api;
mod capture;
mod context;
pub(crate) mod device;
mod error;
mod event;
#[cfg(all(feature = "cli", recording))]
mod experiment;
mod pool;
mod scratch;
mod stream;
pub(crate) mod whole_device;

#[cfg(unix)]
pub(crate) use api::is_mapped;
pub(crate) use api::{Missing, present};
pub(crate) use capture::Relaxed;
pub(crate) use context::{Context, current_context, drop_in_context};
pub(crate) use error::DriverError;
pub(crate) use event::Event;
#[cfg(all(feature = "cli", recording))]
pub(crate) use experiment::{Lab, without_relaxing};
pub(crate) use pool::Pool;
pub(crate) use scratch::Scratch;
pub(crate) use stream::{OwnedStream, StreamId, StreamRef};
