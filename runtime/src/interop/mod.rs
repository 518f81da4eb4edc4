//! Other crates' types as sources of a stream: a file for each crate.

#[cfg(feature = "cudarc-019")]
pub(crate) mod cudarc;
