//! The kernels mode and NVTX, on the CUPTI stand-in or on a real GPU with NVIDIA's library.

mod account;
mod adapter;
#[path = "../scenarios/allocator.rs"]
mod allocator;
mod attribution;
mod bench;
mod bytes;
mod causes;
mod command;
mod doctor;
mod failures;
mod graphs;
mod holders;
mod locks;
mod measure;
mod memory;
mod names;
mod nvidia;
mod nvtx;
mod on_demand;
mod overlap;
mod server;
mod stand_in;
mod support;
mod timeline;
mod traces;

fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}
