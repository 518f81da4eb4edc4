//! How much of a device's memory pool this process uses, and the most that it has used.
//!
//! cudarc and candle allocate from the pool. Memory from `cuMemAlloc`, from graphs and from other
//! pools shows only in [`device::memory`](crate::device::memory).
//!
//! ```
//! use gpu_timed::{device, memory};
//!
//! if device::count() > 0 {
//!     memory::reset(0)?;
//!     // … one training step …
//!     println!("{}", memory::stats(0)?);
//! }
//! # Ok::<(), gpu_timed::Error>(())
//! ```

use std::fmt;

use super::{Error, ErrorKind, cuda, figures::gib};
use crate::driver::{DriverError, Pool, Relaxed, whole_device};
#[cfg(recording)]
use crate::{record::Inside, source::memory::pool_peak};

/// The pool's figures. It does not wait for the device.
///
/// The peaks are those since the last [`reset`], or since the process began, whatever spans ran.
pub fn stats(device: usize) -> Result<Stats, Error> {
    let (device, relaxed) = (device_with_pool(device)?, Relaxed::new()?);
    let pool = Pool::current(device, &relaxed)?;
    let (allocated, reserved) = (pool.used(&relaxed)?, pool.reserved(&relaxed)?);
    Ok(Stats {
        allocated,
        peak_allocated: peak(device, pool, &relaxed)?.max(allocated),
        reserved,
        peak_reserved: pool.reserved_high(&relaxed)?.max(reserved),
    })
}

/// Waits for the device, gives the pool's unused memory back, and restarts both peaks from the
/// present use. Spans that are open keep their own peaks.
///
/// Like any wait for a whole device, it would break a graph capture. It refuses if a blocking
/// stream is capturing; CUDA gives no way to tell of a non-blocking one.
pub fn reset(device: usize) -> Result<(), Error> {
    let (device, relaxed) = (device_with_pool(device)?, Relaxed::new()?);
    if !whole_device::synchronize(device, &relaxed)? {
        let text = "a graph is being captured, and waiting for the device would break that";
        return Err(Error::new(ErrorKind::Captured, text));
    }
    let pool = Pool::current(device, &relaxed)?;
    pool.trim(&relaxed)?;
    #[cfg(recording)]
    if let Some(_inside) = Inside::unless_halted() {
        return Ok(pool_peak::restart(device, pool, &relaxed)?);
    }
    Ok(pool.restart_used_high(&relaxed)?)
}

/// Spans lower the pool's mark, and remember how high it stood.
fn peak(_device: u32, pool: Pool, relaxed: &Relaxed) -> Result<u64, DriverError> {
    #[cfg(recording)]
    if let Some(_inside) = Inside::unless_halted() {
        return pool_peak::read(_device, pool, relaxed);
    }
    pool.used_high(relaxed)
}

/// What [`stats`] returns, in bytes. It displays as
/// `allocated 0.062 GiB (peak 1.000 GiB), reserved 1.000 GiB (peak 1.000 GiB)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// In live allocations.
    pub allocated: u64,
    /// The most that `allocated` has been.
    pub peak_allocated: u64,
    /// Taken from the device by the pool, allocated or not.
    pub reserved: u64,
    /// The most that `reserved` has been.
    pub peak_reserved: u64,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "allocated {} (peak {}), ", gib(self.allocated), gib(self.peak_allocated))?;
        write!(f, "reserved {} (peak {})", gib(self.reserved), gib(self.peak_reserved))
    }
}

fn device_with_pool(index: usize) -> Result<u32, Error> {
    let device = cuda::device(index)?;
    if !Pool::exists_on(device)? {
        let text = format!("device {index} has no memory pools; `device::memory` still works");
        return Err(Error::new(ErrorKind::NoPool, text));
    }
    Ok(device)
}
