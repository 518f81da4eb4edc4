//! The driver's life in a process: loading, `cuInit`, forks, exit, and the end on a violation.

use std::{
    fmt,
    fs::File,
    io::Write,
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    call::entry_points,
    ffi::Out,
    settings::Flaw,
    state::{self, Phase},
    status::{INVALID_VALUE, NO_DEVICE, require},
    thread::THREAD,
};

/// `EX_SOFTWARE`, which no scenario exits with by itself.
const VIOLATION_STATUS: i32 = 70;

static LOG_FOLDER: OnceLock<PathBuf> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// Runs after every exit handler, so the counters cover those too.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;

extern "C" fn on_load() {
    if let Some(folder) = std::env::var_os("CUDA_SIMULATOR_LOG") {
        LOG_FOLDER.get_or_init(|| folder.into());
    }
    let settings = std::env::var("CUDA_SIMULATOR").unwrap_or_default();
    if let Err(item) = state::lock().configure(&settings) {
        fail(&format!("CUDA_SIMULATOR has the bad setting `{item}`"));
    }
}

extern "C" fn on_unload() {
    if !FORKED.load(Relaxed)
        && let Some(counters) = state::lock_unless_stuck().map(|mut state| state.counters_text())
    {
        log(&format!("counters-{}", std::process::id()), &counters);
    }
}

extern "C" fn on_fork() {
    FORKED.store(true, Relaxed);
}

extern "C" fn shut_down() {
    if !FORKED.load(Relaxed)
        && let Some(mut state) = state::lock_unless_stuck()
    {
        state.phase = Phase::ShutDown;
    }
}

/// A thread's destructors run before the exit handlers when that thread exits the process.
struct ShutDownWithThread;

impl Drop for ShutDownWithThread {
    fn drop(&mut self) {
        shut_down();
    }
}

thread_local!(static EARLY_SHUTDOWN: ShutDownWithThread = const { ShutDownWithThread });

fn log(file: &str, text: &str) {
    let Some(folder) = LOG_FOLDER.get() else { return };
    let file = File::options().create(true).append(true).open(folder.join(file));
    let _ = file.and_then(|mut file| file.write_all(text.as_bytes()));
}

pub fn fail(reason: &str) -> ! {
    let line = format!("CUDA simulator: {reason}\n");
    log("violations", &line);
    let _ = std::io::stderr().write_all(line.as_bytes());
    // SAFETY: it only ends the process. No exit handler may run, since the lock can be held.
    unsafe { libc::_exit(VIOLATION_STATUS) }
}

/// Ends the process for doing what CUDA leaves undefined.
#[cold]
pub fn violation(what: fmt::Arguments<'_>) -> ! {
    let call = THREAD.with(|thread| thread.call.get());
    fail(&format!("undefined behaviour in {}: {what}", call.name()))
}

#[inline]
pub fn refuse_forked_child() {
    if FORKED.load(Relaxed) {
        violation(format_args!("a forked child may not call CUDA"));
    }
}

entry_points! {
    |state, thread|

    fn cuInit(flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        require(state.settings.devices > 0, NO_DEVICE)?;
        if state.phase == Phase::Loaded {
            state.phase = Phase::Running;
            state.create_devices();
            state.settings.has_one_queue =
                std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_some_and(|count| count == "1");
            // SAFETY: the handlers are plain functions of a library that is never unloaded.
            unsafe {
                libc::atexit(shut_down);
                libc::pthread_atfork(None, None, Some(on_fork));
            }
            if state.settings.flaw == Some(Flaw::EarlyShutdown) {
                EARLY_SHUTDOWN.with(|_| ());
            }
        }
        Ok(())
    }

    fn cuDriverGetVersion(version: Out<i32>) {
        version.set(state.settings.version)
    }
}
