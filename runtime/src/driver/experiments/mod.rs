//! What only `gpu-timed doctor` does with the driver. No span uses any of it.

mod lab;
mod tracing;

pub(crate) use lab::Lab;
pub(crate) use tracing::{DirectBuffer, Graph, in_short_lived_context, mappable_memory};
