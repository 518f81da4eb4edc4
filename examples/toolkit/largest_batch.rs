//! What is the largest batch that fits on this GPU?
//!
//! The peaks of two small batches give the memory for each sample, which is mostly in buffers that
//! are gone by the time a step returns.

use std::{error::Error, sync::Arc};

use cudarc::driver::{CudaSlice, CudaStream, DriverError};
use gpu_timed::{device, memory};

const MIB: usize = 1 << 20;

pub fn main() -> Result<(), Box<dyn Error>> {
    let Ok(context) = gpu_timed_examples::first_gpu() else {
        println!("No batch fits: {}", memory::stats(0).err().ok_or("CUDA did not start")?);
        return Ok(());
    };
    println!("Running on: {}", context.name()?);
    let stream = context.new_stream()?;
    let _weights = stream.alloc_zeros::<u8>(256 * MIB)?;

    let peak_of = |batch: usize| -> Result<u64, Box<dyn Error>> {
        memory::reset(0)?;
        drop(step(&stream, batch)?);
        let stats = memory::stats(0)?;
        println!("batch {batch}: {stats}");
        Ok(stats.peak_allocated)
    };
    let (of_four, of_eight) = (peak_of(4)?, peak_of(8)?);
    let per_sample = (of_eight - of_four) / 4;

    // What the pool holds is not free until a reset gives it back.
    memory::reset(0)?;
    let room = device::memory(0)?;
    println!("Each sample takes {} MiB, with {room}.", per_sample / MIB as u64);
    println!("A batch of about {} fits.", room.free / per_sample);
    Ok(())
}

/// Allocates as a layer of attention does.
fn step(stream: &Arc<CudaStream>, batch: usize) -> Result<CudaSlice<u8>, DriverError> {
    let _queries_keys_values = stream.alloc_zeros::<u8>(batch * 12 * MIB)?;
    let _scores = stream.alloc_zeros::<u8>(batch * 32 * MIB)?;
    stream.alloc_zeros(batch * 4 * MIB)
}
