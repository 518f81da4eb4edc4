//! A stand-in for NVIDIA's `libcupti` on the driver simulator, with its C interface and its rules.
//!
//! Records come late, out of order and on a thread of its own. Like the real library, it can also be
//! NVTX's tool. `docs/contributing/simulator.md` lists its rules and its settings.

#![cfg(target_os = "linux")]

mod activity;
mod callbacks;
mod delivery;
mod ids;
mod nvtx;
mod process;
mod record;
mod settings;
mod switching;
// Linking the simulator would export a second copy of the driver.
#[path = "../../simulator/src/tool_interface.rs"]
pub mod tool_interface;
