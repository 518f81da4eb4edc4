//! Runs a function as a thread ends, after its Rust thread-locals have been dropped.

#[cfg(unix)]
pub(super) use unix::{arm, disarm_every_thread};
#[cfg(not(unix))]
pub(super) use windows::{arm, disarm_every_thread};

/// A Rust thread-local would not do: its destructor never runs if it is first used in a
/// `pthread_key` destructor, where C libraries clean up. A key that is set there gets another round.
#[cfg(unix)]
mod unix {
    use std::{ffi::c_void, sync::OnceLock};

    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

    pub fn arm(at_thread_exit: fn()) {
        unsafe extern "C" fn run(function: *mut c_void) {
            // SAFETY: `arm` sets the key to nothing but a `fn()`.
            (unsafe { std::mem::transmute::<*mut c_void, fn()>(function) })();
        }
        let key = KEY.get_or_init(|| {
            let mut key: libc::pthread_key_t = 0;
            // SAFETY: the pointer is to a key.
            (unsafe { libc::pthread_key_create(&raw mut key, Some(run)) } == 0).then_some(key)
        });
        if let Some(key) = *key {
            // SAFETY: the key exists until recording has halted, and no thread arms it after that.
            unsafe { libc::pthread_setspecific(key, at_thread_exit as *const c_void) };
        }
    }

    /// Call it once, as recording halts: the code may be about to be unloaded.
    pub fn disarm_every_thread() {
        if let Some(&Some(key)) = KEY.get() {
            // SAFETY: the key is ours.
            unsafe { libc::pthread_key_delete(key) };
        }
    }
}

#[cfg(not(unix))]
mod windows {
    use std::cell::Cell;

    struct Armed(Cell<fn()>);

    impl Drop for Armed {
        fn drop(&mut self) {
            self.0.get()();
        }
    }

    thread_local!(static ARMED: Armed = const { Armed(Cell::new(|| ())) });

    pub fn arm(at_thread_exit: fn()) {
        let _ = ARMED.try_with(|armed| armed.0.set(at_thread_exit));
    }

    pub fn disarm_every_thread() {}
}
