//! Other crates' types as sources of a stream: a file for each crate.

pub mod any_version;
#[cfg(feature = "candle-011")]
mod candle;
#[cfg(feature = "cudarc-019")]
mod cudarc;
#[cfg(feature = "tracing")]
pub(crate) mod tracing;
