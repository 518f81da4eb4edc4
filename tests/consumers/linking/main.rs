//! An application with its own choice of CUDA version and of linking.

#![deny(warnings)]

use cudarc::driver::{CudaContext, sys};

#[cfg_attr(feature = "timed", gpu_timed::gpu_timed)]
fn main() {
    println!("built for {}", sys::CUDA_VERSION);
    println!("devices {:?}", CudaContext::device_count().map_err(|error| error.0 as u32));
}
