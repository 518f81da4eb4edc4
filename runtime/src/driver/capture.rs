//! Keeps queries from breaking a graph capture.

use std::{ffi::c_int, marker::PhantomData};

use super::{DriverError, api};

const MODE_RELAXED: c_int = 2;

/// Proof that this thread's capture mode is relaxed; dropping it restores the mode.
///
/// A query, or a read or write of a pool's attribute, breaks a capture on this thread or, in global
/// mode, on any other. So every such call takes a `&Relaxed`.
pub(crate) struct Relaxed {
    previous: c_int,
    on_this_thread: PhantomData<*const ()>,
}

impl Relaxed {
    #[inline]
    pub fn new() -> Result<Self, DriverError> {
        Ok(Self { previous: exchange(MODE_RELAXED)?, on_this_thread: PhantomData })
    }
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        // The mode is the application's, so a failure is worth a second try.
        let _ = exchange(self.previous).or_else(|_| exchange(self.previous));
    }
}

#[inline]
fn exchange(mut mode: c_int) -> Result<c_int, DriverError> {
    // SAFETY: the pointer is to a capture mode.
    unsafe { api::cuThreadExchangeStreamCaptureMode(&raw mut mode) }.map(|()| mode)
}
