use gpu_timed::gpu_timed;

#[gpu_timed(name = "layers")]
pub mod named {}

#[gpu_timed(skip)]
pub mod skipped {}

fn main() {}
