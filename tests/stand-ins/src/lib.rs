//! As much of cuBLAS and cuRAND as candle needs in order to run on the driver simulator.
//!
//! NVIDIA's own libraries are built on the CUDA runtime, which does not load there. These compute
//! nothing: each call queues a `spin` kernel whose length follows from the size of its work.

#![cfg(target_os = "linux")]

mod cublas;
mod curand;
mod queue;
