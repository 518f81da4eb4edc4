//! What expansions touch in a build that records: the guards of functions, blocks and futures.

pub(crate) mod control;
pub(crate) mod entry;
mod guard;
mod handover;
mod inference;
mod measurement;
mod task;

pub use guard::Span;

/// The part of `__private` that depends on whether spans are compiled out.
pub mod private {
    pub use gpu_timed_macros::{gpu_timed, span};
    pub use inventory;

    pub use super::{
        guard::Guard,
        handover::Handover,
        inference::{Output, keep},
        task::Task,
    };
    pub use crate::{
        record::switch::is_on,
        registry::{Registered, Site, SiteName},
    };
}
