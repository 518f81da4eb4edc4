//! Keeps the runtime's own work from changing which signals the program gets. No handler is installed.

#[cfg(target_os = "linux")]
pub(crate) use linux::*;

#[cfg(not(target_os = "linux"))]
pub(crate) fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn without_write_signals<T>(
    write: impl FnOnce() -> std::io::Result<T>,
) -> std::io::Result<T> {
    write()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{io, mem, ptr};

    use libc::{c_int, sigset_t};

    pub fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
        let mut all = set_of(&[]);
        // SAFETY: the pointer is to a signal set.
        unsafe { libc::sigfillset(&raw mut all) };
        with_blocked(&all, work)
    }

    /// A closed pipe or a file size limit would otherwise kill a program that has not ignored it.
    pub fn without_write_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        with_blocked(&set_of(&[libc::SIGPIPE, libc::SIGXFSZ]), || {
            let result = write();
            let raised = match result.as_ref().map_err(io::Error::kind) {
                Err(io::ErrorKind::BrokenPipe) => libc::SIGPIPE,
                Err(io::ErrorKind::FileTooLarge) => libc::SIGXFSZ,
                _ => return result,
            };
            // SAFETY: zeros are a time of 0, and the signal's details may go unread.
            unsafe { libc::sigtimedwait(&set_of(&[raised]), ptr::null_mut(), &mem::zeroed()) };
            result
        })
    }

    fn with_blocked<T>(signals: &sigset_t, work: impl FnOnce() -> T) -> T {
        let mut before = set_of(&[]);
        // SAFETY: both pointers are to signal sets.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &raw mut before) };
        let result = work();
        // SAFETY: the pointer is to a signal set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut()) };
        result
    }

    fn set_of(signals: &[c_int]) -> sigset_t {
        // SAFETY: a signal set is plain data, and `sigemptyset` initialises it.
        unsafe {
            let mut set: sigset_t = mem::zeroed();
            libc::sigemptyset(&raw mut set);
            for &signal in signals {
                libc::sigaddset(&raw mut set, signal);
            }
            set
        }
    }
}
