//! Tests of the report's formats and of the `gpu-timed` command.

mod browser;
mod clean;
mod desk;
mod diff;
mod doctor;
mod hostile;
mod jobs;
mod made_up;
mod merging;
mod reading;
mod run;
mod show;
mod table;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
