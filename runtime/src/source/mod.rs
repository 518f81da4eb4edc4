//! Where figures come from: the host's clock, events, memory readings and CUPTI's records. Each turns
//! what the driver says into plain data. NVTX ranges are here too, though they go the other way.

mod anchors;
pub(crate) mod clock;
pub(crate) mod contexts;
pub(crate) mod costs;
pub(crate) mod events;
pub(crate) mod incidents;
pub(crate) mod memory;
pub(crate) mod names;
pub(crate) mod ranges;
pub(crate) mod records;
