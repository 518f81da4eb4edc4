//! Runs a function as a thread ends, after its Rust thread-locals have been dropped.

pub(super) use system::arm;

/// A Rust thread-local would not do. Its destructor never runs if it is first used in a
/// `pthread_key` destructor, where C libraries clean up, and it keeps a library from being unloaded.
#[cfg(target_os = "linux")]
mod system {
    use std::{
        ffi::{c_int, c_void},
        mem,
        sync::{
            OnceLock,
            atomic::{AtomicBool, Ordering::SeqCst},
        },
    };

    use libc::{pthread_key_t, sem_t};

    use crate::{
        record::switch,
        sync::{LOCK_LIMIT, poll},
    };

    type Destructor = unsafe extern "C" fn(*mut c_void);

    static KEYS: OnceLock<Option<Keys>> = OnceLock::new();
    static ARE_DELETED: AtomicBool = AtomicBool::new(false);

    /// A thread may be ending while its host unloads this library. So the keys on either side of ours,
    /// whose destructors run in this order, count the threads in our code. They do it with libc's
    /// functions, since any code of ours would itself be running uncounted.
    struct Keys {
        count_up: pthread_key_t,
        own: pthread_key_t,
        count_down: pthread_key_t,
        /// The address of a semaphore that is never freed.
        count: usize,
    }

    impl Keys {
        fn create() -> Option<Self> {
            unsafe extern "C" fn run(function: *mut c_void) {
                // SAFETY: `arm` sets the key to nothing but a `fn()`.
                (unsafe { mem::transmute::<*mut c_void, fn()>(function) })();
            }
            let key = |destructor: Destructor| {
                let mut key: pthread_key_t = 0;
                // SAFETY: the pointer is to a key.
                let code = unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) };
                (code == 0).then_some(key)
            };
            type Counting = unsafe extern "C" fn(*mut sem_t) -> c_int;
            // SAFETY: both take one pointer, and a C caller may ignore an integer result.
            let counting =
                |it: Counting| key(unsafe { mem::transmute::<Counting, Destructor>(it) });
            // SAFETY: a semaphore is plain data, which `sem_init` initialises where it will stay.
            let count = unsafe {
                let count = Box::into_raw(Box::new(mem::zeroed::<sem_t>()));
                libc::sem_init(count, 0, 0);
                count as usize
            };
            let (count_up, own) = (counting(libc::sem_post)?, key(run)?);
            Some(Self { count_up, own, count_down: counting(libc::sem_trywait)?, count })
        }

        fn is_in_use(&self) -> bool {
            let mut threads: c_int = 0;
            // SAFETY: the semaphore is never freed.
            unsafe { libc::sem_getvalue(self.count as *mut sem_t, &raw mut threads) };
            threads > 0
        }
    }

    pub fn arm(at_thread_exit: fn()) {
        if !ARE_DELETED.load(SeqCst)
            && let Some(keys) = KEYS.get_or_init(Keys::create)
        {
            // SAFETY: the keys exist, and each gets the value that its destructor takes.
            unsafe {
                libc::pthread_setspecific(keys.count_up, keys.count as *const c_void);
                libc::pthread_setspecific(keys.own, at_thread_exit as *const c_void);
                libc::pthread_setspecific(keys.count_down, keys.count as *const c_void);
            }
        }
    }

    /// An exit handler would not do: a thread can be armed while recording is off and none is installed.
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static ON_UNLOAD: extern "C" fn() = delete_keys;

    extern "C" fn delete_keys() {
        ARE_DELETED.store(true, SeqCst);
        let Some(Some(keys)) = KEYS.get() else { return };
        // SAFETY: each key is ours, and is deleted once.
        let delete = |key: pthread_key_t| unsafe { libc::pthread_key_delete(key) };
        delete(keys.own);
        // A forked child has none of the threads that were counted.
        if !switch::is_halted() {
            poll(LOCK_LIMIT, || (!keys.is_in_use()).then_some(()));
        }
        delete(keys.count_up);
        delete(keys.count_down);
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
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
}
