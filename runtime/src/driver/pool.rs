//! A device's current memory pool and its counters.

use std::ffi::c_int;

use super::{
    DriverError, Relaxed,
    api::{self, Handle, out},
    device,
};

const DEVICE_HAS_POOLS: c_int = 115;
const RESERVED: c_int = 5;
const RESERVED_HIGH: c_int = 6;
const USED: c_int = 7;
const USED_HIGH: c_int = 8;

/// The pool that `cuMemAllocAsync` draws from, which need not be the default one. The application
/// can replace it, so ask again from time to time. It can also destroy any but the default one, so
/// the handle of another is good only straight after asking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pool(pub(super) Handle);

impl Pool {
    /// Windows TCC devices and some virtual GPUs have none.
    pub fn exists_on(device: u32) -> Result<bool, DriverError> {
        Ok(device::attribute(device, DEVICE_HAS_POOLS)? != 0)
    }

    pub fn current(device: u32, _: &Relaxed) -> Result<Self, DriverError> {
        // SAFETY: `out` gives a valid pointer.
        out(|pool| unsafe { api::cuDeviceGetMemPool(pool, device) }).map(Self)
    }

    pub fn default_of(device: u32, _: &Relaxed) -> Result<Self, DriverError> {
        // SAFETY: `out` gives a valid pointer.
        out(|pool| unsafe { api::cuDeviceGetDefaultMemPool(pool, device) }).map(Self)
    }

    pub fn reserved(self, _: &Relaxed) -> Result<u64, DriverError> {
        self.get(RESERVED)
    }

    pub fn reserved_high(self, _: &Relaxed) -> Result<u64, DriverError> {
        self.get(RESERVED_HIGH)
    }

    /// Gives back every chunk that is wholly free, and lowers the mark of what is reserved. A free
    /// counts once the host has waited for it.
    pub fn trim(self, _: &Relaxed) -> Result<(), DriverError> {
        // SAFETY: trimming touches no live allocation.
        unsafe { api::cuMemPoolTrimTo(self.0, 0) }?;
        self.restart(RESERVED_HIGH)
    }

    #[inline]
    pub fn used(self, _: &Relaxed) -> Result<u64, DriverError> {
        self.get(USED)
    }

    #[inline]
    pub fn used_high(self, _: &Relaxed) -> Result<u64, DriverError> {
        self.get(USED_HIGH)
    }

    #[inline]
    pub fn restart_used_high(self, _: &Relaxed) -> Result<(), DriverError> {
        self.restart(USED_HIGH)
    }

    #[inline]
    fn get(self, attribute: c_int) -> Result<u64, DriverError> {
        // SAFETY: these attributes are 64-bit counters.
        out(|bytes: *mut u64| unsafe {
            api::cuMemPoolGetAttribute(self.0, attribute, bytes.cast())
        })
    }

    /// A high mark accepts only 0, which lowers it to the present value.
    #[inline]
    fn restart(self, mark: c_int) -> Result<(), DriverError> {
        let mut zero: u64 = 0;
        // SAFETY: the marks are 64-bit counters.
        unsafe { api::cuMemPoolSetAttribute(self.0, mark, (&raw mut zero).cast()) }
    }
}
