//! `stream_of!` on an older candle, built without its `cuda` feature.

#![deny(warnings)]
#![forbid(unsafe_code)]

use candle_core::{Device, Result, Tensor};
use gpu_timed::{gpu_timed, stream_of};

#[gpu_timed(stream = stream_of!(device))]
fn load(device: &Device) -> Result<Tensor> {
    Tensor::new(&[1.0_f32, 2.0], device)
}

#[gpu_timed(stream = stream_of!(values))]
fn total(values: Tensor) -> Result<f32> {
    values.sum_all()?.to_scalar()
}

fn main() -> Result<()> {
    println!("total {}", total(load(&Device::Cpu)?)?);
    Ok(())
}
