//! What expansions name. None of it is an interface.

#[cfg(recording)]
pub use gpu_timed_macros::span;
#[cfg(not(recording))]
pub use gpu_timed_macros::span_off as span;
#[cfg(recording)]
pub use inventory;

pub use crate::interop::any_version;
#[cfg(not(recording))]
pub use crate::span::off::check;
pub use crate::span::{
    Span,
    call::{Call, Named},
    probe::{Probe, explicit},
};
#[cfg(recording)]
pub use crate::{
    registry::{Registered, Site, SiteName},
    span::{
        Guard, Task,
        handover::Handover,
        inference::{Output, keep},
        is_on,
    },
};
