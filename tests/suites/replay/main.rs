//! Traces played on the simulator: small ones that are made up here, and a folder of real ones.

mod made_up;
mod marks;
mod playing;
mod reading;
mod real;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
