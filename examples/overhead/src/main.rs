//! What does a span cost? `docs/overhead.md` gives the method and the figures.
//!
//! `cargo run --release -p gpu-timed-overhead --example overhead --features peers [-- compile]`

#[cfg(target_os = "linux")]
mod compile;
#[cfg(target_os = "linux")]
mod gpu;
#[cfg(target_os = "linux")]
mod host;
#[cfg(all(target_os = "linux", feature = "peers"))]
mod peers;
#[cfg(target_os = "linux")]
mod rounds;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    use gpu_timed_tests::{Driver, Scenario, Setting};

    // Each part has a process of its own, since a process has one driver or none.
    let part = |name: &str| {
        let mut command = std::process::Command::new(std::env::current_exe().expect("our path"));
        command.arg(name).env("GPU_TIMED_OUTPUT", "none").env("HOTPATH_METRICS_SERVER_OFF", "true");
        Scenario::command(command)
    };
    match std::env::args().nth(1).as_deref() {
        None => {
            if cfg!(debug_assertions) {
                println!("This is a debug build: add --release for figures that mean something.\n");
            }
            let mut on_gpu = part("--gpu-part");
            if Driver::best().is_simulator() {
                on_gpu = on_gpu.set(Setting::Costs(true));
            }
            print!("{}", on_gpu.run().stdout);
            print!("{}", part("--host-part").driver(Driver::Absent).run().stdout);
        }
        Some("--gpu-part") => gpu::run(),
        Some("--host-part") => host::run(),
        Some("compile") => compile::run(),
        Some(other) => {
            eprintln!(
                "overhead: {other:?} is no part of the benchmark: give nothing, or `compile`"
            );
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("overhead: the benchmark runs on Linux only");
    ExitCode::from(2)
}
