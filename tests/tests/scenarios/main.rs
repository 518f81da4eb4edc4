//! Whole programs, run on the simulator or on a real GPU, and judged by what they leave behind.

mod simulator;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
