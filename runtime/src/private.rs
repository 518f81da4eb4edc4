//! What expansions name. None of it is an interface.

pub use crate::{
    call::{
        Call, Named,
        probe::{Probe, explicit},
    },
    interop::any_version,
    span::{Span, private::*},
};
