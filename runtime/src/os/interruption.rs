//! Exit handlers that run because a signal handler has called `exit`.
//!
//! The code that the signal interrupted never resumes, so any lock that it holds stays held: ours, the
//! driver's or an allocator's. The work therefore goes to another thread, which can be given up on.

use std::time::Duration;

use super::{console, thread::Thread};

/// More than the work's own time limits add up to.
const LONGEST_WORK: Duration = Duration::from_secs(15);

/// What this thread was doing when it was made to exit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interrupted {
    /// Even starting a thread would then hang, or damage the heap.
    Malloc,
    OtherCode,
}

impl Interrupted {
    /// Gives `None` unless this thread is in a signal handler. It does not allocate.
    pub fn find() -> Option<Self> {
        stack::interrupted()
    }

    /// Runs `work` where it cannot keep the process from ending, or prints `failure` with the reason.
    pub fn attempt(self, work: fn(), failure: &str) {
        let thread = (self != Self::Malloc).then(|| Thread::spawn(work));
        let why = match thread.map(|thread| thread.map(|it| it.join_within(LONGEST_WORK))) {
            Some(Ok(true)) => return,
            Some(Ok(false)) => "exit() interrupted code that holds a lock which is needed",
            Some(Err(_)) => "exit() interrupted the program, and no thread could be started",
            None => "a signal handler called exit() while memory was being allocated",
        };
        console::warn_briefly(failure, why);
    }
}

/// Asks the unwinder that panics use, which knows the frames that a signal has interrupted.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod stack {
    use std::ffi::{c_int, c_void};

    use super::Interrupted;

    /// A damaged stack could lead in a circle.
    const MOST_FRAMES: u32 = 512;
    const CONTINUE: c_int = 0;
    const STOP: c_int = 5;

    type Visit = extern "C" fn(frame: *mut c_void, walk: &mut Walk) -> c_int;

    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, walk: &mut Walk) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: &mut c_int) -> usize;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }

    #[repr(C)]
    struct Walk {
        frames: u32,
        has_passed_signal: bool,
        is_in_malloc: bool,
    }

    pub fn interrupted() -> Option<Interrupted> {
        let mut walk = Walk { frames: 0, has_passed_signal: false, is_in_malloc: false };
        // SAFETY: `visit` does not unwind, and takes the argument that goes with it.
        unsafe { _Unwind_Backtrace(visit, &mut walk) };
        let place = if walk.is_in_malloc { Interrupted::Malloc } else { Interrupted::OtherCode };
        walk.has_passed_signal.then_some(place)
    }

    extern "C" fn visit(frame: *mut c_void, walk: &mut Walk) -> c_int {
        let mut was_interrupted: c_int = 0;
        // SAFETY: the unwinder has passed this frame.
        let function = unsafe {
            _Unwind_GetIPInfo(frame, &mut was_interrupted);
            _Unwind_GetRegionStart(frame)
        };
        walk.frames += 1;
        walk.has_passed_signal |= was_interrupted != 0;
        walk.is_in_malloc |= walk.has_passed_signal && holds_the_heap(function);
        if walk.frames < MOST_FRAMES { CONTINUE } else { STOP }
    }

    /// Whether the function that starts here takes a lock that starting a thread needs.
    fn holds_the_heap(function: usize) -> bool {
        use libc::{calloc, fork, free, malloc, pthread_create, realloc};
        let known: [*const (); 6] =
            [malloc as _, calloc as _, realloc as _, free as _, fork as _, pthread_create as _];
        known.iter().any(|entry| entry.addr() == function)
    }
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod stack {
    pub fn interrupted() -> Option<super::Interrupted> {
        None
    }
}
