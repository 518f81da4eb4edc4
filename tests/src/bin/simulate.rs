//! `cargo simulate COMMAND...` runs a command with the simulator as its CUDA driver.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn simulate() -> Result<ExitCode, String> {
    use std::{os::unix::process::ExitStatusExt, process::Command};

    let mut words = std::env::args_os().skip(1);
    let program = words
        .next()
        .filter(|word| !word.to_string_lossy().starts_with('-'))
        .ok_or("give a command, as in `cargo simulate cargo run --release --example quickstart`")?;
    let mut command = Command::new(&program);
    command.args(words);
    let folder = tempfile::TempDir::with_prefix("gpu-timed-")
        .and_then(|folder| {
            gpu_timed_tests::Driver::Simulator.install(folder.path(), &mut command).map(|()| folder)
        })
        .map_err(|error| format!("cannot put the simulator in place: {error}"))?;

    let status = command.status().map_err(|error| format!("cannot run {program:?}: {error}"))?;
    drop(folder);
    eprintln!("simulate: these figures are the simulator's, not a GPU's. No kernel was executed.");
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

#[cfg(not(target_os = "linux"))]
fn simulate() -> Result<ExitCode, String> {
    Err("the simulator runs on Linux only".to_owned())
}

fn main() -> ExitCode {
    simulate().unwrap_or_else(|reason| {
        eprintln!("simulate: {reason}");
        ExitCode::from(2)
    })
}
