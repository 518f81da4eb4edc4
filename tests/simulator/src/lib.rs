//! A stand-in for NVIDIA's `libcuda.so.1`, with its C interface and its rules, and no GPU.
//!
//! It keeps time and accounts for memory, but executes no kernel. `docs/contributing/simulator.md` lists what it
//! models and the settings that it takes.

#![cfg(target_os = "linux")]

mod call;
mod capture;
mod clock;
mod context;
mod control;
mod copy;
mod costs;
mod device;
mod device_memory;
mod event;
mod failure;
mod ffi;
mod graph;
mod graph_memory;
mod kernel;
mod mapping;
mod memory;
mod pool;
mod process;
mod settings;
mod state;
mod status;
mod stream;
mod table;
mod thread;
mod tool;
pub mod tool_interface;
mod unsupported;
