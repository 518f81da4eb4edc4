//! The CUDA driver, CUPTI and NVTX behind safe handles. Every call into them is made here.
//!
//! cudarc's own safe layer is unfit for a span: it synchronises, changes the current context,
//! consumes the application's pending error, and panics on a missing library or symbol.

mod api;
mod capture;
mod context;
pub(crate) mod device;
mod error;
mod event;
mod event_pool;
mod in_flight;
mod pool;
pub(crate) mod process;
mod stream;

pub(crate) use api::present;
pub(crate) use capture::Relaxed;
pub(crate) use context::{Context, drop_in_context};
pub(crate) use error::DriverError;
pub(crate) use event::{Event, EventPair};
pub(crate) use event_pool::{Hold, Lease};
pub(crate) use in_flight::InFlight;
pub(crate) use pool::Pool;
pub(crate) use stream::{StreamId, StreamRef};

cfg_if! {
    if #[cfg(recording)] {
        mod ambient;
        pub(crate) mod cupti;
        #[cfg(feature = "cli")]
        pub(crate) mod experiments;
        pub(crate) mod levels;
        pub(crate) mod nvtx;
        mod owned_stream;

        pub(crate) use context::current_context;
        pub(crate) use event::Negative;
        pub(crate) use event_pool::EventPool;
        pub(crate) use owned_stream::OwnedStream;
    }
}

cfg_if! {
    if #[cfg(feature = "toolkit")] {
        mod scratch;
        pub(crate) mod whole_device;

        pub(crate) use api::Missing;
        pub(crate) use scratch::Scratch;
    }
}
