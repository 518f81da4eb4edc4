//! Lets Ctrl-C and other signals reach the program under `run` once, and not end `run` itself.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(unix)]
mod witness;

pub(super) use system::Relay;
