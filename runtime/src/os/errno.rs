//! Keeps the runtime's own system calls from showing in the program's `errno`.

/// Puts `errno`, or on Windows the last error, back as it drops.
pub(crate) struct KeptErrno(errno::Errno);

impl KeptErrno {
    #[inline]
    pub fn new() -> Self {
        Self(errno::errno())
    }
}

impl Drop for KeptErrno {
    #[inline]
    fn drop(&mut self) {
        errno::set_errno(self.0);
    }
}
