//! GPU time and memory peaks for each function.

mod interop;
mod macros;
#[cfg(recording)]
mod registry;
pub mod report;
#[cfg(any(feature = "cli", feature = "run"))]
mod run_folder;
mod span;
mod stream;

#[cfg(feature = "cli")]
#[doc(hidden)]
#[path = "command/mod.rs"]
pub mod __command;
#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use macros::gpu_timed;
pub use report::Report;
pub use span::Span;
pub use stream::{Stream, StreamSource};
