//! What does it cost to copy a buffer in many pieces, and what is the cache worth?
//!
//! Where launching a piece takes longer than copying it, the table warns of that. Without a GPU it
//! measures the same copies in the host's memory.

use std::{cell::RefCell, error::Error, hint::black_box, sync::Arc};

use cudarc::driver::{CudaContext, DriverError};
use gpu_timed::Bench;

const BYTES: usize = 8 << 20;
const PIECE: usize = 32 << 10;

pub fn main() -> Result<(), Box<dyn Error>> {
    // Each byte is read once and written once.
    let bench = Bench::new("copy").bytes(2 * BYTES);
    match gpu_timed_examples::first_gpu() {
        Ok(context) => on_gpu(bench, &context),
        Err(reason) => {
            println!("Running on the CPU: {reason}");
            on_cpu(&bench)
        }
    }
}

fn on_gpu(bench: Bench, context: &Arc<CudaContext>) -> Result<(), Box<dyn Error>> {
    println!("Running on: {}", context.name()?);
    let stream = context.default_stream();
    let from = stream.alloc_zeros::<u8>(BYTES)?;
    let to = RefCell::new(stream.alloc_zeros::<u8>(BYTES)?);
    let copy = |piece: usize| -> Result<(), DriverError> {
        (0..BYTES).step_by(piece).map(|start| start..start + piece).try_for_each(|range| {
            stream.memcpy_dtod(&from.slice(range.clone()), &mut to.borrow_mut().slice_mut(range))
        })
    };

    let bench = bench.on(&stream);
    println!("{}\n", bench.try_compare(("in pieces", || copy(PIECE)), ("whole", || copy(BYTES)))?);
    println!("{}", bench.cold_cache().try_run(|| copy(BYTES))?);
    Ok(())
}

fn on_cpu(bench: &Bench) -> Result<(), Box<dyn Error>> {
    let (from, to) = (vec![1_u8; BYTES], RefCell::new(vec![0_u8; BYTES]));
    let copy = |piece: usize| {
        for (to, from) in to.borrow_mut().chunks_mut(piece).zip(from.chunks(piece)) {
            black_box(to).copy_from_slice(from);
        }
    };
    println!("{}", bench.compare(("in pieces", || copy(PIECE)), ("whole", || copy(BYTES)))?);
    Ok(())
}
