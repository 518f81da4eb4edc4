//! A failed driver call.

use std::{ffi::CStr, fmt, ptr};

use super::api;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DriverError {
    pub call: &'static str,
    pub code: i32,
}

impl DriverError {
    pub const NOT_INITIALIZED: i32 = 3;
    pub const DEINITIALIZED: i32 = 4;
    pub const STUB_LIBRARY: i32 = 34;
    pub const NO_DEVICE: i32 = 100;
    pub const INVALID_CONTEXT: i32 = 201;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const CONTEXT_IS_DESTROYED: i32 = 709;
    pub const STREAM_CAPTURE_IMPLICIT: i32 = 906;

    /// Whether the call failed only because there is no live context, as before CUDA has started.
    pub fn means_no_context(self) -> bool {
        matches!(
            self.code,
            Self::NOT_INITIALIZED
                | Self::DEINITIALIZED
                | Self::NO_DEVICE
                | Self::INVALID_CONTEXT
                | Self::CONTEXT_IS_DESTROYED
        )
    }

    fn name(self) -> Option<&'static str> {
        let mut name = ptr::null();
        // SAFETY: the pointer is to a pointer.
        unsafe { api::cuGetErrorName(self.code, &raw mut name) }.ok()?;
        // SAFETY: the driver gave one of its static strings.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?.to_str().ok()
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with code {}", self.call, self.code)?;
        self.name().map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}

impl std::error::Error for DriverError {}
