#[gpu_timed::gpu_timed]
pub const fn square(x: u32) -> u32 {
    x * x
}

// The item survives the error.
pub const NINE: u32 = square(3);

fn main() {}
