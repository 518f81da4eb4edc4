//! Whole programs, run on the simulator or on a real GPU, and judged by what they leave behind.

#[cfg(target_os = "linux")]
mod allocator;
#[cfg(target_os = "linux")]
mod arguments;
#[cfg(target_os = "linux")]
mod bounded;
#[cfg(target_os = "linux")]
mod budget;
#[cfg(target_os = "linux")]
mod capture;
#[cfg(target_os = "linux")]
mod choice;
#[cfg(target_os = "linux")]
mod control;
#[cfg(target_os = "linux")]
mod cost;
#[cfg(target_os = "linux")]
mod default_table;
#[cfg(target_os = "linux")]
mod estimates;
#[cfg(target_os = "linux")]
mod exit;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(target_os = "linux")]
mod forks;
#[cfg(target_os = "linux")]
mod harm;
#[cfg(target_os = "linux")]
mod host_only;
#[cfg(target_os = "linux")]
mod left_out;
#[cfg(target_os = "linux")]
mod measure;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod model;
#[cfg(target_os = "linux")]
mod no_gpu;
#[cfg(target_os = "linux")]
mod one_queue;
#[cfg(target_os = "linux")]
mod open_calls;
#[cfg(target_os = "linux")]
mod options;
#[cfg(target_os = "linux")]
mod other_versions;
#[cfg(target_os = "linux")]
mod outputs;
#[cfg(target_os = "linux")]
mod ownership;
#[cfg(target_os = "linux")]
mod parent;
#[cfg(target_os = "linux")]
mod pool_race;
#[cfg(target_os = "linux")]
mod quirks;
#[cfg(target_os = "linux")]
mod simulator;
#[cfg(target_os = "linux")]
mod simulator_memory;
#[cfg(target_os = "linux")]
mod simulator_waits;
#[cfg(target_os = "linux")]
mod stalls;
#[cfg(target_os = "linux")]
mod support;
#[cfg(target_os = "linux")]
mod tasks;
#[cfg(target_os = "linux")]
mod timeline;
#[cfg(target_os = "linux")]
mod times;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("The scenarios run on Linux only.");
}
