//! The kernels mode and NVTX, on the CUPTI stand-in or on a real GPU with NVIDIA's library.

mod attribution;
mod command;
mod doctor;
mod failures;
mod graphs;
mod memory;
mod nvidia;
mod nvtx;
mod support;
mod timeline;
mod traces;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
