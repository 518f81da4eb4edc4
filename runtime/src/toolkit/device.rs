//! What GPUs there are, and how full they are.
//!
//! The answers come from the driver, so devices have the numbers that CUDA gives them in this
//! process, after `CUDA_VISIBLE_DEVICES`. Each call starts CUDA, and leaves no context behind.
//!
//! ```
//! use gpu_timed::device;
//!
//! for index in 0..device::count() {
//!     println!("{}: {}", device::info(index)?.name, device::memory(index)?);
//! }
//! # Ok::<(), gpu_timed::Error>(())
//! ```

use std::fmt;

use super::{Error, cuda, figures::gib};
use crate::{
    driver::{Relaxed, whole_device},
    machine,
    report::Device,
};

/// The number of devices. It is 0 without a working driver, and then [`info`] says why.
#[must_use]
pub fn count() -> usize {
    cuda::start().unwrap_or(0)
}

/// A device's name, compute capability and size.
pub fn info(index: usize) -> Result<Device, Error> {
    Ok(machine::describe_device(cuda::device(index)?)?)
}

/// A device's free and total memory, with every process's use counted.
///
/// The driver tells this only inside a context. If the program has none on the device, one is made
/// for the length of the call: that is slow, and `free` is then what a new context would leave.
pub fn memory(index: usize) -> Result<Memory, Error> {
    let (free, total) = whole_device::memory_info(cuda::device(index)?, &Relaxed::new()?)?;
    Ok(Memory { free, total })
}

/// What [`memory`] returns. It displays as `23.625 GiB free of 24.000 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// The bytes that no process holds. What a pool has reserved is not free.
    pub free: u64,
    /// The device's size in bytes.
    pub total: u64,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} free of {}", gib(self.free), gib(self.total))
    }
}
