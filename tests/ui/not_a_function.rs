use gpu_timed::gpu_timed;

#[gpu_timed]
pub struct Model;

#[gpu_timed]
pub trait Layer {}

#[gpu_timed]
pub const LAYERS: u32 = 32;

fn main() {}
