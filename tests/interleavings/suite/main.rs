//! The program's threads and the runtime's own, in many orders. Shuttle runs the runtime's real code on the
//! simulator, which ends the process at any use of a dead stream or event.
//!
//! `INTERLEAVINGS=N` makes each test try N times as many orders.

extern crate runtime_on_shuttle as gpu_timed;

#[cfg(target_os = "linux")]
mod cupti;
#[cfg(target_os = "linux")]
mod fence;
#[cfg(target_os = "linux")]
mod housekeeping;
#[cfg(target_os = "linux")]
mod modes;
#[cfg(target_os = "linux")]
mod parents;
#[cfg(target_os = "linux")]
mod races;
#[cfg(target_os = "linux")]
mod support;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("The simulator runs on Linux only.");
}
