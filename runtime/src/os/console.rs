//! Writes to stderr or stdout, whatever state they are in.

use std::io::{Cursor, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Console {
    Stderr,
    Stdout,
}

impl Console {
    /// Goes past the standard library's locks, which a parked thread may hold for ever. It does not
    /// allocate.
    #[cfg(target_os = "linux")]
    pub fn write(self, text: impl AsRef<[u8]>) {
        let descriptor = match self {
            Self::Stderr => super::descriptor::STDERR,
            Self::Stdout => super::descriptor::STDOUT,
        };
        if descriptor.is_console() {
            let _ = super::signals::without_write_signals(|| descriptor.write(text.as_ref()));
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn write(self, text: impl AsRef<[u8]>) {
        let _ = match self {
            Self::Stderr => std::io::stderr().write_all(text.as_ref()),
            Self::Stdout => std::io::stdout().write_all(text.as_ref()),
        };
    }
}

pub(crate) fn warn(text: &str) {
    Console::Stderr.write(format!("gpu-timed: {text}\n"));
}

/// Prints one short line without allocating, so a signal handler may call it.
pub(crate) fn warn_briefly(what: &str, why: &str) {
    let mut line = Cursor::new([0_u8; 256]);
    let _ = writeln!(line, "gpu-timed: {what}: {why}");
    Console::Stderr.write(&line.get_ref()[..line.position() as usize]);
}
