//! Where figures come from: the host's clock, events, memory readings and CUPTI. NVTX ranges are
//! here too, though they go the other way.
//!
//! A source knows nothing of spans or their nesting. It may call the driver, so it is never used
//! under a recorder's lock.

mod anchors;
pub(crate) mod clock;
pub(crate) mod contexts;
pub(crate) mod costs;
pub(crate) mod events;
pub(crate) mod incidents;
pub(crate) mod kernels;
pub(crate) mod memory;
pub(crate) mod ranges;
