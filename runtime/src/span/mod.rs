//! A call from entry to exit: the guards, the choice of stream, and futures.

pub(crate) mod call;
#[cfg(recording)]
mod guard;
#[cfg(not(recording))]
pub(crate) mod off;
pub(crate) mod probe;

#[cfg(recording)]
pub use guard::{Guard, Span, Task, is_on};
#[cfg(not(recording))]
pub use off::Span;
