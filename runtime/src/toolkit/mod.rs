//! Helpers that a program calls by hand. Unlike spans they may start CUDA, they return errors, and
//! they work when spans are compiled out.

pub mod bench;
mod cuda;
pub mod device;
mod error;
mod figures;
mod machine_info;
pub mod memory;
#[cfg(feature = "run")]
mod run;
mod target;
mod timer;

pub use error::{Error, ErrorKind};
pub use machine_info::machine_info;
#[cfg(feature = "run")]
pub use run::Run;
pub use target::AsStream;
pub use timer::{Lap, Timer};
