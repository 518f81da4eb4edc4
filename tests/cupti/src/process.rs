//! The stand-in's life in a process, and the rules that hold for every call.

use std::{
    ffi::c_void,
    sync::{
        LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    time::SystemTime,
};

use crate::{
    settings::{Flaw, SETTINGS},
    tool_interface::{Callback, Driver},
};

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const INVALID_PARAMETER: Status = 1;
pub const INVALID_DEVICE: Status = 2;
pub const INVALID_CONTEXT: Status = 3;
pub const INVALID_OPERATION: Status = 7;
pub const OUT_OF_MEMORY: Status = 8;
pub const MAX_LIMIT_REACHED: Status = 12;
pub const NOT_INITIALIZED: Status = 15;
pub const INVALID_STREAM: Status = 20;
pub const INVALID_KIND: Status = 21;
pub const MULTIPLE_SUBSCRIBERS: Status = 39;

#[derive(Clone, Copy)]
pub enum Phase {
    Loaded,
    Started,
    Refused,
    /// It has finalized itself after a fatal error, and has said so.
    Failed,
    Forked,
}

static PHASE: AtomicU8 = AtomicU8::new(Phase::Loaded as u8);

pub static DRIVER: LazyLock<&Driver> = LazyLock::new(|| {
    // SAFETY: the simulator's `cuSimTools` has this signature, and gives a static `Driver`.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let tools = libc::dlsym(library, c"cuSimTools".as_ptr());
        assert!(!library.is_null() && !tools.is_null(), "the CUPTI stand-in needs the simulator");
        &*std::mem::transmute::<*mut c_void, extern "C" fn() -> *const c_void>(tools)().cast()
    }
});

/// Records are on the wall clock, which is far from the one that spans use.
pub static EPOCH_NS: LazyLock<u64> = LazyLock::new(|| {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (wall.as_nanos() as u64).saturating_sub((DRIVER.now_ns)().unwrap_or(0))
});

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn violation(what: &str) -> ! {
    (DRIVER.violation)(what)
}

pub fn enter(phase: Phase) {
    extern "C" fn on_fork() {
        PHASE.store(Phase::Forked as u8, SeqCst);
    }
    if PHASE.swap(phase as u8, SeqCst) == Phase::Loaded as u8 {
        // SAFETY: the handler only stores to an atomic, in a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(on_fork)) };
    }
}

/// Ends the process if the real library could crash or hang in this call.
pub fn require_started(call: &str) {
    let cause = match PHASE.load(SeqCst) {
        phase if phase == Phase::Started as u8 => return,
        phase if phase == Phase::Loaded as u8 => "before cuptiSubscribe",
        phase if phase == Phase::Refused as u8 => "after cuptiSubscribe failed",
        phase if phase == Phase::Failed as u8 => "after a fatal error",
        _ => "in a forked child",
    };
    violation(&format!("{call} {cause}"));
}

/// Runs one of the client's callbacks, in which it may not flush.
pub fn call_back(kind: Callback, callback: impl FnOnce()) {
    let before = (DRIVER.set_callback)(Some(kind));
    callback();
    (DRIVER.set_callback)(before);
}

pub fn is_in_callback() -> bool {
    let callback = (DRIVER.set_callback)(None);
    (DRIVER.set_callback)(callback);
    callback.is_some()
}

/// Writes a call's result, or gives `failure` if there is none.
pub fn answer<T>(place: Option<&mut T>, value: Option<T>, failure: Status) -> Status {
    match (place, value) {
        (None, _) => INVALID_PARAMETER,
        (_, None) => failure,
        (Some(place), Some(value)) => {
            *place = value;
            SUCCESS
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetVersion(version: Option<&mut u32>) -> Status {
    require_started("cuptiGetVersion");
    answer(version, Some(SETTINGS.version), SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetTimestamp(ns: Option<&mut u64>) -> Status {
    require_started("cuptiGetTimestamp");
    let epoch_ns = *EPOCH_NS;
    answer(ns, (DRIVER.now_ns)().map(|now| now + epoch_ns), NOT_INITIALIZED)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetDeviceId(context: u64, device: Option<&mut u32>) -> Status {
    require_started("cuptiGetDeviceId");
    answer(device, (DRIVER.device_and_id)(context).map(|(device, _)| device), INVALID_DEVICE)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetContextId(context: u64, id: Option<&mut u32>) -> Status {
    require_started("cuptiGetContextId");
    answer(id, (DRIVER.device_and_id)(context).map(|(_, id)| id), INVALID_CONTEXT)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetStreamIdEx(
    context: u64,
    stream: u64,
    is_per_thread: u8,
    id: Option<&mut u32>,
) -> Status {
    const PER_THREAD: u64 = 2;
    require_started("cuptiGetStreamIdEx");
    let stream = if stream == 0 && is_per_thread != 0 { PER_THREAD } else { stream };
    let error = if SETTINGS.flaw == Some(Flaw::OtherStreamIds) { 1_000 } else { 0 };
    answer(id, (DRIVER.stream_id)(context, stream).map(|id| id + error), INVALID_STREAM)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiFinalize() -> Status {
    violation("cuptiFinalize synchronises, and can crash")
}
