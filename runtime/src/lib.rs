//! GPU time and memory peaks for each function.

mod interop;
#[cfg(recording)]
mod registry;
pub mod report;
mod span;
mod stream;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use report::Report;
pub use span::Span;
pub use stream::{Stream, StreamSource};
