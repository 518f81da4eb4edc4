//! What expansions name. None of it is an interface.

pub use crate::{
    call::{
        Arguments, Call, Named,
        probe::{Probe, explicit},
    },
    interop::any_version,
    span::{Span, private::*},
};
