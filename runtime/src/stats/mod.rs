//! What was measured, summed by row and by call path. Nothing here calls the driver.

mod distribution;
mod estimates;
mod path;
mod sample;
pub(crate) mod store;
mod tables;
pub(crate) mod timeline;
mod totals;
mod weight;

pub(crate) use path::{CallPath, MAX_DEPTH, MAX_NODES, RowKey, Step};
pub(crate) use sample::{
    CallKey, Clock, Durations, GpuTime, MemoryUse, Queue, ReadFrom, Sample, Samples, ThreadId,
    TimedCall, Weights, Workload,
};
pub(crate) use tables::Wanted;
pub(crate) use totals::grown_to;
pub(crate) use weight::Weight;
