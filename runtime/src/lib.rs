//! GPU time and memory peaks for each function, in a table at exit.
//!
//! ```
//! use std::sync::Arc;
//! use cudarc::driver::{CudaSlice, CudaStream, DriverError};
//! use gpu_timed::gpu_timed;
//!
//! #[gpu_timed]
//! fn upload(stream: &Arc<CudaStream>, values: &[f32]) -> Result<CudaSlice<f32>, DriverError> {
//!     stream.clone_htod(values)
//! }
//! ```
//!
//! Each call records two pooled CUDA events on its stream, which are read later without waiting.
//! Where there is no GPU, the table has host times and says so.
//!
//! | to | use |
//! |---|---|
//! | time a function or a block | [`gpu_timed`], [`span!`] |
//! | say which stream your own type uses | [`StreamSource`], [`stream_of!`], [`Stream::from_raw`] |
//! | follow work to another thread or task | [`Parent`] |
//! | read or write the figures before exit | [`snapshot`], [`report()`], [`reset`] |
//! | leave it on in a server | [`set_budget`], [`peek`], [`set_kernels`] |
//! | assert on the figures in a test | [`measure`] |
//! | write JSON, HTML or a timeline | the variable `GPU_TIMED_OUTPUT=report.html` |
//! | stop recording | [`set_enabled`], the variable `GPU_TIMED=0`, or the feature `off` |
//! | time a loop, benchmark, or ask about memory | `Timer`, `Bench`, `device` and `memory` |
//!
//! The manual is in the repository's `docs` folder.

// A build without some features uses only part of the layers that they share.
#![cfg_attr(
    not(all(recording, feature = "cli", feature = "run")),
    allow(dead_code, unused_imports)
)]

/// Declares the items that only some builds have. rustfmt follows a macro of this name and form into
/// its modules.
macro_rules! cfg_if {
    (if #[cfg($condition:meta)] { $($with:item)* } $(else { $($without:item)* })?) => {
        $(#[cfg($condition)] $with)*
        $($(#[cfg(not($condition))] $without)*)?
    };
}

// CONTRIBUTING.md gives the order of these layers, and a test holds it.
pub mod adapter;
mod call;
mod control;
mod interop;
mod macros;
mod memory_source;
mod parent;
pub mod report;
#[cfg_attr(not(recording), path = "off.rs")]
mod span;
mod stream;

cfg_if! {
    if #[cfg(recording)] {
        mod config;
        mod output;
        mod record;
        mod registry;
        mod source;
        mod stats;
    }
}

cfg_if! {
    if #[cfg(any(recording, feature = "toolkit"))] {
        mod atomic_file;
        mod driver;
        mod machine;
        mod mailbox;
        mod run_folder;
        mod sync;
    }
}

#[cfg(any(recording, feature = "run"))]
mod os;
#[cfg(feature = "toolkit")]
mod toolkit;

#[cfg(feature = "cli")]
#[doc(hidden)]
#[path = "command/mod.rs"]
pub mod __command;
#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use control::{
    measure, peek, report, reset, set_budget, set_default_stream, set_enabled, set_kernels,
    set_memory_source, shutdown, snapshot,
};
#[cfg(feature = "tracing")]
pub use interop::tracing::layer;
pub use macros::gpu_timed;
pub use memory_source::{MemoryReading, MemorySource};
pub use parent::Parent;
pub use report::Report;
pub use span::Span;
pub use stream::{Stream, StreamSource};
#[cfg(feature = "run")]
pub use toolkit::Run;
#[cfg(feature = "toolkit")]
pub use toolkit::{
    AsStream, Error, ErrorKind, Lap, Timer, bench, bench::Bench, device, machine_info, memory,
};
