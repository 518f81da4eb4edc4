//! Why a toolkit call failed.

use std::fmt;

use crate::driver::{DriverError, Negative};

/// Why a toolkit call failed. Its text names the cause.
///
/// ```
/// use gpu_timed::{ErrorKind, device};
///
/// let error = device::memory(99).unwrap_err();
/// assert!(matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice));
/// eprintln!("{error}"); // such as "no device 99: this process sees 1 device"
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

/// The cause of an [`Error`], for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// NVIDIA's driver is not installed.
    NoDriver,
    /// There is no device of that number.
    NoDevice,
    /// The device has no memory pools.
    NoPool,
    /// A graph is being captured.
    Captured,
    /// This is a forked child, which cannot use its parent's CUDA.
    Forked,
    /// What was asked for cannot be measured.
    Unsupported,
    /// A driver call failed.
    Driver,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    pub(super) fn captured() -> Self {
        Self::new(ErrorKind::Captured, "a graph is being captured; measure its launch instead")
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        match error.code {
            DriverError::NO_DEVICE => {
                Self::new(ErrorKind::NoDevice, format!("no device is visible: {error}"))
            }
            _ => Self::new(ErrorKind::Driver, error.to_string()),
        }
    }
}

#[doc(hidden)]
impl From<Negative> for Error {
    fn from(negative: Negative) -> Self {
        Self::new(ErrorKind::Driver, negative.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}
