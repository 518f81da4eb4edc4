//! Lets Ctrl-C and other signals reach the program under `run` once, and not end `run` itself.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
#[cfg(unix)]
mod witness;

#[cfg(unix)]
pub(super) use unix::Relay;
#[cfg(windows)]
pub(super) use windows::Relay;
