//! Reads how much of a device's memory is in use, and in what.

use std::{ffi::c_int, num::NonZeroU64};

use super::{
    DriverError, Pool, Relaxed,
    api::{self, out},
    current::{current_device, current_memory_info},
};
use crate::stats::Levels;

const GRAPHS_RESERVED: c_int = 2;

/// The device's own figure needs one of its contexts to be current, and takes 5 µs.
pub(crate) fn read(
    device: u32,
    pool: impl FnOnce() -> Option<Pool>,
    relaxed: &Relaxed,
) -> Result<Levels, DriverError> {
    let is_current = current_device() == Ok(device);
    let (free, total) = if is_current { current_memory_info()? } else { (0, 0) };
    // A device without pools has no graph memory either, and refuses.
    // SAFETY: the attribute is a 64-bit counter.
    let graphs = out(|bytes: *mut u64| unsafe {
        api::cuDeviceGetGraphMemAttribute(device, GRAPHS_RESERVED, bytes.cast())
    });
    // The pool is asked for last, since another thread has time to destroy one during a slow call.
    let pool = pool();
    Ok(Levels {
        device_bytes: NonZeroU64::new(total.saturating_sub(free)),
        graph_bytes: graphs.unwrap_or(0),
        pool_used_bytes: pool.map_or(Ok(0), |pool| pool.used(relaxed))?,
        pool_reserved_bytes: pool.map_or(Ok(0), |pool| pool.reserved(relaxed))?,
    })
}
