//! The toolkit in whole programs. These tests also pass with `--features off`.

mod bench;
mod examples;
mod queries;
mod run;
mod support;
mod timer;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
