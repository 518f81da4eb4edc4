//! GPU time and memory peaks for each function.

#[cfg(feature = "_output")]
mod atomic_file;
#[cfg(recording)]
mod config;
mod control;
#[cfg(feature = "_driver")]
mod driver;
mod interop;
#[cfg(feature = "_driver")]
mod machine;
mod macros;
mod memory_source;
#[cfg(recording)]
mod output;
#[cfg(recording)]
mod record;
#[cfg(recording)]
mod registry;
pub mod report;
#[cfg(any(feature = "cli", feature = "run"))]
mod run_folder;
mod span;
mod stream;
#[cfg(feature = "_driver")]
mod sync;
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
    report, reset, set_default_stream, set_enabled, set_memory_source, shutdown, snapshot,
};
#[cfg(feature = "tracing")]
pub use interop::tracing::layer;
pub use macros::gpu_timed;
pub use memory_source::{MemoryReading, MemorySource};
pub use report::Report;
pub use span::Span;
pub use stream::{Stream, StreamSource};
#[cfg(feature = "run")]
pub use toolkit::Run;
#[cfg(feature = "toolkit")]
pub use toolkit::{
    AsStream, Error, ErrorKind, Lap, Timer, bench, bench::Bench, device, machine_info, memory,
};
