//! The harness of the scenario tests, which run whole programs against a CUDA driver.
//!
//! A test binary sets `harness = false`, calls [`main`], and marks its tests with `#[apply(case)]`:
//!
//! ```ignore
//! use gpu_timed_tests::{Gpu, Scenario, apply, case};
//!
//! fn main() -> std::process::ExitCode {
//!     gpu_timed_tests::main()
//! }
//!
//! #[apply(case)]
//! fn a_kernel_is_timed() {
//!     let outcome = Scenario::new(|| {
//!         let gpu = Gpu::new();
//!         let _span = gpu_timed::span!("kernel", stream = gpu.stream);
//!         gpu.spin_us(500);
//!     })
//!     .run();
//!     assert_eq!(outcome.row("kernel").calls, 1);
//! }
//! ```
//!
//! A test that only runs other programs, through [`Scenario::command`], can be a plain `#[test]`.

#![cfg(target_os = "linux")]

pub mod cupti;
mod driver;
mod gpu;
mod graph;
mod memory;
mod outcome;
mod process;
mod program;
#[cfg(not(feature = "off"))]
pub mod replay;
mod runner;
mod scenario;
pub mod simulator;

pub use driver::{Driver, annotated_plugin, cupti_stand_in, installed_gpu};
pub use gpu::{Gpu, Hold, MIB, SPIN_PTX};
pub use graph::Graph;
pub use macro_rules_attribute::apply;
pub use memory::{Mapped, Pool, Pooled};
pub use outcome::{Outcome, Rows, Unrecorded, figure, tables};
pub use process::{in_forked_child, peak_resident_bytes, resident_kib};
pub use program::run_if_asked;
pub use runner::{Case, main, needs_no_gpu};
pub use scenario::{Running, Scenario};
pub use simulator::{Counters, Flaw, Lasting, Setting};

#[doc(hidden)]
pub use inventory;
