//! Writes to stderr or stdout, whatever state they are in.

use std::io::Write;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Console {
    Stderr,
    #[cfg_attr(not(recording), expect(dead_code, reason = "only the table goes there"))]
    Stdout,
}

impl Console {
    /// Goes past the standard library's locks, which a parked thread may hold for ever.
    #[cfg(unix)]
    pub fn write(self, text: &str) {
        use std::{fs::File, mem::ManuallyDrop, os::fd::FromRawFd};

        let descriptor = match self {
            Self::Stderr => libc::STDERR_FILENO,
            Self::Stdout => libc::STDOUT_FILENO,
        };
        // SAFETY: the descriptor is never closed here, and writing to a closed one only fails.
        let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        let _ = super::signals::without_write_signals(|| file.write_all(text.as_bytes()));
    }

    #[cfg(not(unix))]
    pub fn write(self, text: &str) {
        let _ = match self {
            Self::Stderr => std::io::stderr().write_all(text.as_bytes()),
            Self::Stdout => std::io::stdout().write_all(text.as_bytes()),
        };
    }
}

pub(crate) fn warn(text: &str) {
    Console::Stderr.write(&format!("gpu-timed: {text}\n"));
}
