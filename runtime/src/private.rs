//! What expansions name. None of it is an interface.

#[cfg(recording)]
pub use inventory;

pub use crate::span::call::{Call, Named};
#[cfg(recording)]
pub use crate::{
    registry::{Registered, Site, SiteName},
    span::{Guard, Task, is_on},
};
