//! Lets Ctrl-C and other signals reach the program under `run` once, and not end `run` itself.

#[cfg(unix)]
pub(super) use unix::Relay;
#[cfg(windows)]
pub(super) use windows::Relay;

#[cfg(unix)]
mod unix {
    use std::ffi::{c_int, c_void};
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
    use std::{mem, ptr};

    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

    static CHILD: AtomicI32 = AtomicI32::new(0);
    /// A signal that came while the child was being started.
    static EARLY: AtomicI32 = AtomicI32::new(0);

    /// Relays signals until it is dropped. It holds the actions that it replaced.
    pub struct Relay(Vec<(c_int, libc::sigaction)>);

    impl Relay {
        pub fn start() -> Self {
            let signals = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
            Self(signals.into_iter().filter_map(catch).collect())
        }

        pub fn aim_at(&self, child: u32) {
            CHILD.store(child.cast_signed(), SeqCst);
            if let signal @ 1.. = EARLY.swap(0, SeqCst) {
                // SAFETY: `kill` touches no memory.
                unsafe { libc::kill(child.cast_signed(), signal) };
            }
        }
    }

    impl Drop for Relay {
        fn drop(&mut self) {
            for (signal, before) in &self.0 {
                // SAFETY: this puts back an action that `sigaction` gave for this signal.
                unsafe { libc::sigaction(*signal, before, ptr::null_mut()) };
            }
        }
    }

    /// Leaves an ignored signal ignored, so that the child inherits that, as under `nohup`.
    fn catch(signal: c_int) -> Option<(c_int, libc::sigaction)> {
        // SAFETY: all zeroes is a valid `sigaction`, and `relay` is async-signal-safe.
        unsafe {
            let mut before: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut before);
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = relay as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            (before.sa_sigaction != libc::SIG_IGN
                && libc::sigaction(signal, &action, ptr::null_mut()) == 0)
                .then_some((signal, before))
        }
    }

    extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
        // SAFETY: under `SA_SIGINFO` the kernel passes a valid `info`.
        let has_sender = unsafe { (*info).si_pid() } != 0;
        match CHILD.load(SeqCst) {
            0 => EARLY.store(signal, SeqCst),
            // The terminal signals the child too, and a second Ctrl-C often means "abort at once".
            _ if matches!(signal, SIGINT | SIGQUIT) && !has_sender => {}
            // SAFETY: `kill` touches no memory, and is async-signal-safe.
            child => _ = unsafe { libc::kill(child, signal) },
        }
    }
}

#[cfg(windows)]
mod windows {
    type Handler = extern "system" fn(event: u32) -> i32;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn SetConsoleCtrlHandler(handler: Handler, add: i32) -> i32;
    }

    /// The console signals every process on it, so it is enough to stay alive.
    pub struct Relay;

    extern "system" fn survive(_event: u32) -> i32 {
        1
    }

    impl Relay {
        pub fn start() -> Self {
            SetConsoleCtrlHandler(survive, 1);
            Self
        }

        pub fn aim_at(&self, _child: u32) {}
    }

    impl Drop for Relay {
        fn drop(&mut self) {
            SetConsoleCtrlHandler(survive, 0);
        }
    }
}
