//! Lets Ctrl-C and other signals reach the program under `run` once, and not end `run` itself. Under
//! `top`, they wait until the terminal is put back.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(unix)]
mod witness;

pub(super) use system::{Deferral, Relay};
