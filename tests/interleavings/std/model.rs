//! Runs a program in many orders of its threads.

use std::{cell::Cell, time::Duration};

use shuttle::{
    Config, Runner,
    scheduler::{PctScheduler, RandomScheduler},
    thread::JoinHandle,
};

std::thread_local!(static IS_RUNNING: Cell<bool> = const { Cell::new(false) });

/// The most thread switches that the second scheduler forces. Most races need one or two.
const DEPTH: usize = 3;

/// Runs `program` in `orders` seeded orders of each of two kinds: with a switch at any step, and with
/// long runs of one thread. It panics at a failed assertion, a deadlock, or polling that never ends.
pub fn explore(orders: usize, program: impl Fn() + Copy + Send + Sync + 'static) {
    let config = || {
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        config
    };
    let program = move || as_thread(program);
    let _running = Running::begin();
    Runner::new(RandomScheduler::new_from_seed(1, orders), config()).run(program);
    Runner::new(PctScheduler::new_from_seed(1, DEPTH, orders), config()).run(program);
}

struct Running;

impl Running {
    fn begin() -> Self {
        IS_RUNNING.set(true);
        Self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        IS_RUNNING.set(false);
    }
}

/// Starts a thread of the model.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    shuttle::thread::spawn(|| as_thread(work))
}

fn as_thread<T>(work: impl FnOnce() -> T) -> T {
    let result = work();
    #[cfg(unix)]
    keys::run_destructors();
    result
}

pub(crate) fn may_switch_threads() {
    if IS_RUNNING.get() && !std::thread::panicking() {
        shuttle::thread::sleep(Duration::ZERO);
    }
}

/// `pthread_key`s for the model's threads.
#[cfg(unix)]
pub(crate) mod keys {
    use std::{
        cell::RefCell,
        collections::BTreeMap,
        ffi::{c_int, c_void},
        sync::Mutex,
    };

    use libc::pthread_key_t as Key;

    type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

    static DESTRUCTORS: Mutex<Vec<Destructor>> = Mutex::new(Vec::new());

    shuttle::thread_local!(static VALUES: RefCell<BTreeMap<Key, *mut c_void>> = RefCell::default());

    /// # Safety
    /// `key` can be written.
    pub unsafe fn pthread_key_create(key: *mut Key, destructor: Destructor) -> c_int {
        let mut destructors = DESTRUCTORS.lock().unwrap();
        // SAFETY: the caller says that it can be written.
        unsafe { key.write(destructors.len() as Key) };
        destructors.push(destructor);
        0
    }

    /// # Safety
    /// `key` was created.
    pub unsafe fn pthread_key_delete(key: Key) -> c_int {
        DESTRUCTORS.lock().unwrap()[key as usize] = None;
        0
    }

    /// # Safety
    /// The key's destructor accepts `value`.
    pub unsafe fn pthread_setspecific(key: Key, value: *const c_void) -> c_int {
        VALUES.with(|values| values.borrow_mut().insert(key, value.cast_mut()));
        0
    }

    pub(super) fn run_destructors() {
        while let Some((key, value)) = VALUES.with(|values| values.borrow_mut().pop_first()) {
            let destructor = DESTRUCTORS.lock().unwrap()[key as usize];
            if let Some(destructor) = destructor {
                // SAFETY: whoever set the value promised that the destructor accepts it.
                unsafe { destructor(value) };
            }
        }
    }
}
