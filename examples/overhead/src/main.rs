//! What do spans cost? `docs/contributing/benchmark.md` gives the method and the figures.
//!
//! `cargo run --release -p gpu-timed-overhead --example overhead --features peers [-- PART...]`

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod compile;
#[cfg(target_os = "linux")]
mod costs;
#[cfg(target_os = "linux")]
mod decode;
#[cfg(target_os = "linux")]
mod events;
#[cfg(target_os = "linux")]
mod extremes;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
mod left_out;
#[cfg(target_os = "linux")]
mod modes;
#[cfg(target_os = "linux")]
mod parts;
#[cfg(target_os = "linux")]
mod peek;
#[cfg(all(target_os = "linux", feature = "peers"))]
mod peers;
#[cfg(target_os = "linux")]
mod rounds;
#[cfg(target_os = "linux")]
mod tasks;
#[cfg(target_os = "linux")]
mod totals;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    if gpu_timed_tests::run_if_asked() {
        return ExitCode::SUCCESS;
    }
    match parts::run(std::env::args().skip(1)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(reason) => {
            eprintln!("overhead: {reason}");
            ExitCode::from(2)
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("overhead: the benchmark runs on Linux only");
    ExitCode::from(2)
}
