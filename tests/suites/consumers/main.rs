//! gpu-timed as a dependency: the crates in `tests/consumers`, and the packages themselves.

#![cfg(target_os = "linux")]

mod cargo;
mod compiled_out;
mod nvcc;
mod packages;
mod unification;
