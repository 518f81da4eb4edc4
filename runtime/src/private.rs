//! What expansions name. None of it is an interface.

#[cfg(recording)]
pub use gpu_timed_macros::span;
#[cfg(not(recording))]
pub use gpu_timed_macros::span_off as span;
#[cfg(recording)]
pub use inventory;

#[cfg(not(recording))]
pub use crate::span::off::never;
pub use crate::span::{
    Span,
    call::{Call, Named},
    probe::{Output, Probe, explicit},
};
#[cfg(recording)]
pub use crate::{
    registry::{Registered, Site, SiteName},
    span::{Guard, Task, is_on},
};
