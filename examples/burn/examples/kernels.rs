//! Launches a cubecl kernel 30 times from one function and 50 times from another.
//!
//! `GPU_TIMED_KERNELS=1 cargo run --release --example kernels [-- --two-threads]`

use std::thread;

use cubecl::{Device, cuda::CudaDevice, prelude::*};
use gpu_timed::gpu_timed;

#[cube(launch)]
fn increment(values: &mut [f32]) {
    values[0] += 1.0;
}

/// It does not wait, so the last launches are still in cubecl's queue when it returns.
fn launch(client: &Client, times: usize) {
    let buffer = client.create_from_slice(f32::as_bytes(&[0.0]));
    for _ in 0..times {
        // SAFETY: the buffer holds one `f32`.
        let values = unsafe { BufferArg::from_raw_parts(buffer.clone(), 1) };
        increment::launch(client, CubeCount::Static(1, 1, 1), CubeDim::new_1d(1), values);
        thread::yield_now();
    }
}

#[gpu_timed]
fn thirty(client: &Client) {
    launch(client, 30);
}

#[gpu_timed]
fn fifty(client: &Client) {
    launch(client, 50);
}

fn main() {
    let _adapter = gpu_timed_burn::start([0]);
    let client = &Device::Cuda(CudaDevice::new(0)).client();
    if std::env::args().any(|word| word == "--two-threads") {
        thread::scope(|threads| {
            threads.spawn(|| thirty(client));
            threads.spawn(|| fifty(client));
        });
    } else {
        thirty(client);
        fifty(client);
    }
}
