//! Which stage of a pipeline takes the GPU's time, and which sets its memory peak?
//!
//! It finds the edges in a run of frames. Each stage has `#[gpu_timed]`, and nothing else is set
//! up: the table appears as the program exits. Without a GPU the same stages run on the CPU.

mod cpu;
mod gpu;

use cudarc::driver::DriverError;

const SIDE: usize = 2048;
const FRAMES: usize = 12;
const BLUR_PASSES: usize = 3;
const SMOOTH: [f32; 3] = [0.25, 0.5, 0.25];
const SLOPE: [f32; 3] = [-0.5, 0.0, 0.5];
const LEAST_GRADIENT: f32 = 0.2;

/// The step from a pixel to its neighbour.
type Direction = (usize, usize);
const ACROSS: Direction = (1, 0);
const DOWN: Direction = (0, 1);

fn main() -> Result<(), DriverError> {
    let mask = match gpu_timed_examples::first_gpu() {
        Ok(context) => {
            println!("Running on: {}", context.name()?);
            gpu::last_mask(&context)?
        }
        Err(reason) => {
            println!("Running on the CPU: {reason}");
            cpu::last_mask()
        }
    };
    let edges = mask.iter().filter(|&&pixel| pixel != 0).count();
    println!("Frame {FRAMES} has {edges} edge pixels of {}.", mask.len());
    Ok(())
}
