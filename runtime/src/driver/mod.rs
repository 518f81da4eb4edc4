//! The CUDA driver, CUPTI and NVTX behind safe handles. Every call into them is made here.
//!
//! cudarc's own safe layer is unfit for a span: it synchronises, changes the current context,
//! consumes the application's pending error, and panics on a missing library or symbol.

mod api;
mod capture;
mod context;
mod current;
pub(crate) mod device;
mod error;
mod event;
mod event_pool;
mod in_flight;
mod pool;
pub(crate) mod process;
mod scratch;
mod stream;
pub(crate) mod whole_device;

cfg_if! {
    if #[cfg(recording)] {
        pub(crate) mod cupti;
        #[cfg(feature = "cli")]
        pub(crate) mod experiments;
        pub(crate) mod levels;
        pub(crate) mod nvtx;
    }
}

pub(crate) use api::present;
pub(crate) use capture::Relaxed;
pub(crate) use context::Context;
pub(crate) use current::{current_context, drop_in_context};
pub(crate) use error::DriverError;
pub(crate) use event::{Event, EventPair, Negative};
pub(crate) use event_pool::{EventPool, Hold, Lease};
pub(crate) use in_flight::InFlight;
pub(crate) use pool::Pool;
pub(crate) use scratch::Scratch;
pub(crate) use stream::{OwnedStream, StreamId, StreamRef};
