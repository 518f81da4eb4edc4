//! The budget's sampler and the reader's estimates together.

mod generated;
mod machine;
mod workloads;
