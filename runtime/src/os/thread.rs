//! Threads of the runtime's own, which block every signal, so as never to take one from the program.

use std::{ffi::CStr, io, time::Duration};

use super::signals;
use crate::sync::poll;

const NAME: &CStr = c"gpu-timed";

pub(crate) struct Thread(system::Handle);

impl Thread {
    pub fn spawn(work: fn()) -> io::Result<Self> {
        signals::with_all_blocked(|| system::spawn(work)).map(Self)
    }

    /// Waits until the thread has run its last instruction, and says whether it has.
    pub fn join_within(self, limit: Duration) -> bool {
        poll(limit, || system::try_join(&self.0).then_some(())).is_some()
    }
}

/// `std::thread` would not do. It leaves thread-local destructors on both threads, and glibc does not
/// unload a library that has any. It also calls the program's allocator, which a signal may have
/// interrupted.
#[cfg(target_os = "linux")]
mod system {
    use std::{ffi::c_void, io, mem, panic::catch_unwind, ptr};

    const STACK_BYTES: usize = 2 << 20;

    /// A `pthread_t`, which on musl is a pointer and so not `Send`.
    pub type Handle = usize;

    pub fn spawn(work: fn()) -> io::Result<Handle> {
        extern "C" fn run(work: *mut c_void) -> *mut c_void {
            // SAFETY: the name is a C string of under 16 bytes, and the argument is `spawn`'s `fn()`.
            let work = unsafe {
                libc::prctl(libc::PR_SET_NAME, super::NAME.as_ptr());
                mem::transmute::<*mut c_void, fn()>(work)
            };
            let _ = catch_unwind(work);
            ptr::null_mut()
        }
        // SAFETY: both values are plain data, and the attributes are initialised before their use.
        unsafe {
            let (mut thread, mut attributes) = (mem::zeroed(), mem::zeroed());
            libc::pthread_attr_init(&raw mut attributes);
            libc::pthread_attr_setstacksize(&raw mut attributes, STACK_BYTES);
            let code = libc::pthread_create(&raw mut thread, &raw const attributes, run, work as _);
            libc::pthread_attr_destroy(&raw mut attributes);
            if code == 0 { Ok(thread as Handle) } else { Err(io::Error::from_raw_os_error(code)) }
        }
    }

    pub fn try_join(thread: &Handle) -> bool {
        // SAFETY: the thread is joinable, and `join_within` stops at the first success.
        unsafe { libc::pthread_tryjoin_np(*thread as libc::pthread_t, ptr::null_mut()) == 0 }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{io, thread};

    pub type Handle = thread::JoinHandle<()>;

    pub fn spawn(work: fn()) -> io::Result<Handle> {
        thread::Builder::new().name(super::NAME.to_string_lossy().into_owned()).spawn(work)
    }

    pub fn try_join(thread: &Handle) -> bool {
        thread.is_finished()
    }
}
