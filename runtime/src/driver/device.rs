//! Facts about the driver and its devices. None of these calls starts CUDA or needs a context.

use std::ffi::{CStr, c_int};

use super::{
    DriverError,
    api::{self, out},
};

const IS_INTEGRATED: c_int = 18;
const MEMORY_KHZ: c_int = 36;
const BUS_BITS: c_int = 37;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;

/// The major and minor CUDA version that the driver implements.
pub(crate) fn driver_version() -> Result<(u32, u32), DriverError> {
    // SAFETY: `out` gives a valid pointer.
    let version = out(|version| unsafe { api::cuDriverGetVersion(version) })? as u32;
    Ok((version / 1000, version % 1000 / 10))
}

/// Fails until CUDA has started.
pub(crate) fn count() -> Result<u32, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    out(|count| unsafe { api::cuDeviceGetCount(count) }).map(|count| count as u32)
}

pub(crate) fn name(device: u32) -> Result<String, DriverError> {
    let mut name: [u8; 256] = [0; 256];
    // SAFETY: the length leaves the buffer's last zero in place.
    unsafe { api::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) }?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}

pub(crate) fn compute_capability(device: u32) -> Result<(u32, u32), DriverError> {
    let major = attribute(device, COMPUTE_CAPABILITY_MAJOR)?;
    Ok((major as u32, attribute(device, COMPUTE_CAPABILITY_MINOR)? as u32))
}

pub(crate) fn total_bytes(device: u32) -> Result<u64, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    out(|bytes| unsafe { api::cuDeviceTotalMem_v2(bytes, device) }).map(|bytes| bytes as u64)
}

/// A card's memory moves data twice in each tick. `None` if the driver gives no clock or no width, and
/// for an integrated GPU, where that product is wrong by 2 to 5 times.
pub(crate) fn peak_bytes_per_s(device: u32) -> Option<u64> {
    let read = |which: c_int| u64::try_from(attribute(device, which).ok()?).ok();
    let rate = (read(MEMORY_KHZ)? * read(BUS_BITS)?).checked_mul(2 * 1_000 / 8)?;
    (rate > 0 && read(IS_INTEGRATED)? == 0).then_some(rate)
}

pub(super) fn attribute(device: u32, attribute: c_int) -> Result<c_int, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    out(|value| unsafe { api::cuDeviceGetAttribute(value, attribute, device) })
}
