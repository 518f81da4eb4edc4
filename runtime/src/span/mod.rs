//! A call from entry to exit: the guards, the choice of stream, and futures.

pub(crate) mod call;
#[cfg(recording)]
mod choice;
#[cfg(recording)]
pub(crate) mod default_stream;
#[cfg(recording)]
mod guard;
#[cfg(recording)]
pub(crate) mod guess;
#[cfg(recording)]
pub(crate) mod handover;
#[cfg(recording)]
pub(crate) mod inference;
#[cfg(recording)]
pub(crate) mod lifecycle;
#[cfg(not(recording))]
pub(crate) mod off;
pub(crate) mod probe;

#[cfg(recording)]
mod strays;
#[cfg(recording)]
mod task;
#[cfg(recording)]
mod thread;

#[cfg(not(recording))]
pub use off::Span;
#[cfg(recording)]
pub use {
    crate::record::switch::is_on,
    guard::{Guard, Span},
    task::Task,
};
