//! GPU time and memory peaks for each function.

#[cfg(any(recording, feature = "run"))]
mod atomic_file;
#[cfg(recording)]
mod config;
mod control;
// Spans and the toolkit each use a part of `driver`, `stream` and `sync`, so only a build with both
// can tell what is dead.
#[cfg(feature = "_driver")]
#[cfg_attr(not(all(recording, feature = "toolkit")), allow(dead_code, unused_imports))]
mod driver;
mod interop;
#[cfg(any(recording, feature = "toolkit"))]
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
#[cfg_attr(not(all(recording, feature = "cudarc-019")), allow(dead_code))]
mod stream;
#[cfg(feature = "_driver")]
#[cfg_attr(not(recording), allow(dead_code))]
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
