use gpu_timed::{gpu_timed, stream_of};

pub struct Config {
    pub device: usize,
}

#[gpu_timed(stream = config.device)]
pub fn stream(config: &Config) {}

#[gpu_timed(label = config)]
pub fn label(config: &Config) {}

#[gpu_timed(flops = "many")]
pub fn flops() {}

#[gpu_timed(every = 0.5_f32)]
pub async fn every() {}

#[gpu_timed(stream = stream_of!(config))]
pub fn of_another_version(config: &Config) {}

fn main() {}
