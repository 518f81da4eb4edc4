//! Keeps the runtime's own system calls from showing in the program's `errno`.

pub(crate) use platform::KeptErrno;

/// A span does this twice, and the `errno` crate's calls would be a tenth of its cost.
#[cfg(target_os = "linux")]
mod platform {
    /// Puts `errno` back as it drops.
    pub struct KeptErrno(*mut libc::c_int, libc::c_int);

    impl KeptErrno {
        #[inline]
        pub fn new() -> Self {
            // SAFETY: the C library gives the address of this thread's `errno`.
            unsafe {
                let errno = libc::__errno_location();
                Self(errno, *errno)
            }
        }
    }

    impl Drop for KeptErrno {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: the pointer keeps this value on its thread, for whose life `errno` lasts.
            unsafe { *self.0 = self.1 };
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    /// Puts `errno`, or on Windows the last error, back as it drops.
    pub struct KeptErrno(errno::Errno);

    impl KeptErrno {
        pub fn new() -> Self {
            Self(errno::errno())
        }
    }

    impl Drop for KeptErrno {
        fn drop(&mut self) {
            errno::set_errno(self.0);
        }
    }
}
