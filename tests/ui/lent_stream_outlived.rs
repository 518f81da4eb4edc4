use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, span};

#[gpu_timed(stream = &*stream)]
pub fn dropped_by_the_body(stream: Arc<CudaStream>) {
    drop(stream);
}

pub fn dropped_under_a_span(stream: Arc<CudaStream>) {
    let _span = span!("step", stream = &*stream);
    drop(stream);
}

fn main() {}
