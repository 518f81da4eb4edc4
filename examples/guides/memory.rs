//! Who holds the GPU's memory, what leaks, and where did it run out?
//!
//! A server keeps a tensor for each request that it logs, and every tenth request is too long to
//! fit. Sizes follow the device's, so the same happens on any GPU that is otherwise free.

use std::{error::Error, sync::Arc};

use cudarc::driver::{CudaSlice, CudaStream, DriverError};
use gpu_timed::gpu_timed;
use gpu_timed_examples::needed_gpu;

const REQUESTS: usize = 200;
const SCORE_BYTES: usize = 2 << 20;

type Tensor = CudaSlice<u8>;

pub fn main() -> Result<(), Box<dyn Error>> {
    let stream = needed_gpu()?.new_stream()?;
    let device_bytes = gpu_timed::device::info(0)?.total_bytes as usize;
    let _weights = load_weights(&stream, device_bytes / 2)?;
    let mut history: Vec<Tensor> = Vec::new();
    let mut refused: usize = 0;
    for request in 1..=REQUESTS {
        let logit_bytes = device_bytes / if request % 10 == 0 { 2 } else { 256 };
        refused += usize::from(handle(&stream, logit_bytes, &mut history).is_err());
    }
    println!("{refused} of {REQUESTS} requests failed.");
    Ok(())
}

#[gpu_timed]
fn load_weights(stream: &Arc<CudaStream>, bytes: usize) -> Result<Tensor, DriverError> {
    tensor(stream, bytes)
}

#[gpu_timed]
fn handle(
    stream: &Arc<CudaStream>,
    logit_bytes: usize,
    history: &mut Vec<Tensor>,
) -> Result<(), DriverError> {
    let _logits = logits(stream, logit_bytes)?;
    let _score = score(stream)?;
    log_metrics(stream, history)
}

#[gpu_timed]
fn logits(stream: &Arc<CudaStream>, bytes: usize) -> Result<Tensor, DriverError> {
    tensor(stream, bytes)
}

#[gpu_timed]
fn score(stream: &Arc<CudaStream>) -> Result<Tensor, DriverError> {
    tensor(stream, SCORE_BYTES)
}

#[gpu_timed]
fn log_metrics(stream: &Arc<CudaStream>, history: &mut Vec<Tensor>) -> Result<(), DriverError> {
    history.push(tensor(stream, SCORE_BYTES)?);
    Ok(())
}

fn tensor(stream: &Arc<CudaStream>, bytes: usize) -> Result<Tensor, DriverError> {
    // SAFETY: nothing reads its bytes.
    unsafe { stream.alloc(bytes) }
}
