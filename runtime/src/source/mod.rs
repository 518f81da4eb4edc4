//! Where figures come from: the host's clock, events, and memory readings.
//!
//! A source knows nothing of spans or their nesting. It may call the driver, so it is never used
//! under a recorder's lock.

mod anchors;
pub(crate) mod clock;
pub(crate) mod contexts;
pub(crate) mod events;
pub(crate) mod incidents;
pub(crate) mod memory;
