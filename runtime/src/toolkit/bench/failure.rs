//! The two ways in which a benchmark of a fallible closure can fail.

use std::{convert::Infallible, fmt};

use crate::Error;

/// Why [`Bench::try_run`](crate::Bench::try_run) or
/// [`Bench::try_compare`](crate::Bench::try_compare) stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TryRunError<E> {
    /// The closure returned this error.
    Work(E),
    /// It could not be timed.
    Timing(Error),
}

impl TryRunError<Infallible> {
    pub(super) fn into_timing(self) -> Error {
        let Self::Timing(error) = self;
        error
    }
}

impl<E> From<Error> for TryRunError<E> {
    fn from(error: Error) -> Self {
        Self::Timing(error)
    }
}

impl<E: fmt::Display> fmt::Display for TryRunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Work(error) => write!(f, "the benchmarked closure failed: {error}"),
            Self::Timing(error) => error.fmt(f),
        }
    }
}

// `E` need not be an `Error` itself, as `Box<dyn Error>` and `anyhow::Error` are not.
impl<E: fmt::Debug + fmt::Display> std::error::Error for TryRunError<E> {}
