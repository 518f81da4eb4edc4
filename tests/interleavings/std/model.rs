//! Runs a program in many orders of its threads.

use std::{cell::Cell, time::Duration};

use shuttle::{
    Config, FailurePersistence, MaxSteps, Runner,
    scheduler::{PctScheduler, RandomScheduler},
    thread::JoinHandle,
};

std::thread_local! {
    static SWITCHES: Cell<bool> = const { Cell::new(false) };
    static STEPS: Cell<u64> = const { Cell::new(0) };
    static OWN_THREADS: Cell<OwnThreads> = const { Cell::new(OwnThreads::Running) };
}

/// What becomes of the threads that the runtime starts for itself.
#[derive(Clone, Copy, PartialEq)]
pub enum OwnThreads {
    Running,
    /// They do not wake from their sleep.
    Starved,
    Refused,
}

pub fn own_threads() -> OwnThreads {
    OWN_THREADS.get()
}

pub fn set_own_threads(fate: OwnThreads) {
    OWN_THREADS.set(fate);
}

/// The most thread switches that the second scheduler forces. Most races need one or two.
const DEPTH: usize = 3;
/// At one step in so many, a thread loses this many turns.
const STALL_EVERY: u64 = 61;
const STALL_TURNS: u32 = 30;

/// Runs `program` in `orders` seeded orders of each of two kinds: with a switch at any step, and with
/// long runs of one thread. It panics at a failed assertion, a deadlock, or polling that never ends.
pub fn explore(orders: usize, program: impl Fn() + Copy + Send + Sync + 'static) {
    let config = || {
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        // The seeds repeat a failure, and its schedule would fill many screens.
        config.failure_persistence = FailurePersistence::None;
        config.max_steps = MaxSteps::FailAfter(20_000_000);
        config
    };
    let program = move || as_thread(program);
    let _running = Running::begin();
    Runner::new(RandomScheduler::new_from_seed(1, orders), config()).run(program);
    Runner::new(PctScheduler::new_from_seed(1, DEPTH, orders), config()).run(program);
}

/// Code that runs after a failed model, as the process ends, must not switch.
struct Running;

impl Running {
    fn begin() -> Self {
        SWITCHES.set(true);
        Self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        SWITCHES.set(false);
    }
}

/// Runs `work` with no switch until it sleeps, so that the orders are not spent on preparing a race.
pub fn alone<T>(work: impl FnOnce() -> T) -> T {
    with_switches(false, work)
}

/// Other threads must find them on, so anything that lets those run turns them on meanwhile.
fn with_switches<T>(are_on: bool, work: impl FnOnce() -> T) -> T {
    let before = SWITCHES.replace(are_on);
    let value = work();
    SWITCHES.set(before);
    value
}

/// Whoever sleeps is polling for another thread's progress, which a long sleep must not cut short.
pub fn sleep(time: Duration) {
    crate::time::skip(time.clamp(Duration::from_micros(1), Duration::from_micros(20)));
    with_switches(true, shuttle::thread::yield_now);
}

/// Starts a thread of the model.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    with_switches(true, || shuttle::thread::spawn(|| as_thread(work)))
}

fn as_thread<T>(work: impl FnOnce() -> T) -> T {
    let result = work();
    #[cfg(unix)]
    pthread::run_destructors();
    result
}

pub fn may_switch_threads() {
    crate::time::skip(Duration::from_nanos(20));
    if SWITCHES.get() && !std::thread::panicking() {
        // A scheduler that picks by chance would hardly ever leave one thread behind for long.
        let steps = STEPS.replace(STEPS.get() + 1);
        let turns = if steps.is_multiple_of(STALL_EVERY) { STALL_TURNS } else { 1 };
        (0..turns).for_each(|_| shuttle::thread::sleep(Duration::ZERO));
    }
}

/// The runtime's own threads, and `pthread_key`s, in the model.
#[cfg(unix)]
pub(crate) mod pthread {
    use std::{
        cell::RefCell,
        collections::BTreeMap,
        ffi::{c_int, c_void},
        sync::Mutex,
    };

    use libc::{pthread_attr_t, pthread_key_t as Key, pthread_t};

    type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

    static DESTRUCTORS: Mutex<Vec<Destructor>> = Mutex::new(Vec::new());
    static HAVE_ENDED: Mutex<Vec<bool>> = Mutex::new(Vec::new());

    shuttle::thread_local!(static VALUES: RefCell<BTreeMap<Key, *mut c_void>> = RefCell::default());

    /// # Safety
    /// `thread` can be written, and `run` accepts `argument` on another thread.
    pub unsafe fn pthread_create(
        thread: *mut pthread_t,
        _: *const pthread_attr_t,
        run: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> c_int {
        if super::own_threads() == super::OwnThreads::Refused {
            return libc::EAGAIN;
        }
        let (number, argument) = (HAVE_ENDED.lock().unwrap().len(), argument.expose_provenance());
        HAVE_ENDED.lock().unwrap().push(false);
        // SAFETY: the caller says that it can be written.
        unsafe { thread.write(number as pthread_t) };
        let work = move || {
            super::as_thread(|| run(std::ptr::with_exposed_provenance_mut(argument)));
            HAVE_ENDED.lock().unwrap()[number] = true;
        };
        super::with_switches(true, || shuttle::thread::spawn(work));
        0
    }

    /// # Safety
    /// It is unsafe only because the real one is.
    pub unsafe fn pthread_tryjoin_np(thread: pthread_t, _: *mut *mut c_void) -> c_int {
        if HAVE_ENDED.lock().unwrap()[thread as usize] { 0 } else { libc::EBUSY }
    }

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
