//! Why tracing could not start, in words for the report.

use std::{fmt, path::PathBuf};

use super::api::CuptiError;
use crate::driver::{DriverError, api::Missing};

pub(super) const NEWEST_MAJOR: u32 = 13;

#[derive(Clone, Debug)]
pub(crate) enum Unavailable {
    OtherTool,
    NoDriver(Missing),
    Driver(DriverError),
    NotFound {
        driver_major: u32,
    },
    /// With the loader's message.
    Unloadable(String),
    Lacks {
        file: PathBuf,
        function: &'static str,
    },
    Version {
        file: PathBuf,
        version: u32,
    },
    Refused {
        file: PathBuf,
        error: CuptiError,
    },
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherTool => write!(
                f,
                "CUDA_INJECTION64_PATH is set, so another profiler such as Nsight has CUPTI, which \
                 serves one at a time"
            ),
            Self::NoDriver(missing) => missing.fmt(f),
            Self::Driver(error) => write!(f, "CUDA did not start: {error}"),
            Self::NotFound { driver_major } => write!(
                f,
                "no CUPTI library for CUDA {driver_major} or older was found. It comes with the CUDA \
                 toolkit; GPU_TIMED_CUPTI can name its file"
            ),
            Self::Unloadable(cause) => write!(f, "GPU_TIMED_CUPTI cannot be loaded: {cause}"),
            Self::Lacks { file, function } => {
                write!(f, "{} is not CUPTI 11.8 or newer: it has no {function}", file.display())
            }
            Self::Version { file, version } => write!(
                f,
                "{} has the version number {version}, and this gpu-timed reads the records of CUDA \
                 11.8 to {NEWEST_MAJOR}",
                file.display()
            ),
            Self::Refused { file, error } => {
                write!(f, "CUPTI ({}) did not start: {error}", file.display())
            }
        }
    }
}
