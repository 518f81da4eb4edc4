//! Passes on to the program the signals that reached `run` and did not reach the program, and holds
//! back those that would end `top`.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::witness::Witness;

/// Those that come together are passed on in this order, which puts a request to end last.
const SIGNALS: [c_int; 6] = [SIGUSR1, SIGUSR2, SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// How often the thread looks for signals. It also gives a sender that goes through a job's
/// processes one by one, as systemd and Slurm do, the time to reach the witness.
const PERIOD: Duration = Duration::from_millis(25);

static CHILD: AtomicI32 = AtomicI32::new(0);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
// The signals that were caught and are not yet dealt with, as a bit for each number.
static BEFORE_THE_CHILD: AtomicU32 = AtomicU32::new(0);
static FROM_THE_TERMINAL: AtomicU32 = AtomicU32::new(0);
static FROM_ELSEWHERE: AtomicU32 = AtomicU32::new(0);

static DEFERRED: AtomicI32 = AtomicI32::new(0);

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Relays signals until it is dropped.
pub struct Relay {
    _handlers: Handlers,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    pub fn start() -> Self {
        let witness = Witness::start(&SIGNALS);
        let thread = Some(thread::spawn(|| relay(witness)));
        Self { _handlers: Handlers::install(note), thread }
    }

    pub fn aim_at(&self, child: u32) {
        CHILD.store(child.cast_signed(), SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        HAS_ENDED.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// Holds back a signal until it is dropped, and then lets it end the process.
pub struct Deferral(Option<Handlers>);

impl Deferral {
    pub fn start() -> Self {
        extern "C" fn defer(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
            DEFERRED.store(signal, SeqCst);
            // SAFETY: it is async-signal-safe. It ends a process that is stuck in a write.
            unsafe { libc::alarm(5) };
        }
        Self(Some(Handlers::install(defer)))
    }

    pub fn has_one(&self) -> bool {
        DEFERRED.load(SeqCst) != 0
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        drop(self.0.take());
        // SAFETY: `raise` touches no memory, and signal 0 is none.
        unsafe { libc::raise(DEFERRED.load(SeqCst)) };
    }
}

/// Puts back the actions that it replaced as it drops.
struct Handlers(Vec<(c_int, libc::sigaction)>);

impl Handlers {
    fn install(handler: Handler) -> Self {
        Self(SIGNALS.into_iter().filter_map(|signal| catch(signal, handler)).collect())
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            // SAFETY: this puts back an action that `sigaction` gave for this signal.
            unsafe { libc::sigaction(*signal, before, ptr::null_mut()) };
        }
    }
}

/// Leaves an ignored signal ignored, so that the child inherits that, as under `nohup`.
fn catch(signal: c_int, handler: Handler) -> Option<(c_int, libc::sigaction)> {
    // SAFETY: all zeroes is a valid `sigaction`, and both handlers are async-signal-safe.
    unsafe {
        let mut before: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut before);
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        (before.sa_sigaction != libc::SIG_IGN
            && libc::sigaction(signal, &action, ptr::null_mut()) == 0)
            .then_some((signal, before))
    }
}

extern "C" fn note(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: under `SA_SIGINFO` the kernel passes a valid `info`.
    let has_sender = unsafe { (*info).si_pid() } != 0;
    let caught = match CHILD.load(SeqCst) {
        0 => &BEFORE_THE_CHILD,
        _ if matches!(signal, SIGINT | SIGQUIT) && !has_sender => &FROM_THE_TERMINAL,
        _ => &FROM_ELSEWHERE,
    };
    caught.fetch_or(1 << signal, SeqCst);
}

fn relay(mut witness: Option<Witness>) {
    let caught = [&BEFORE_THE_CHILD, &FROM_THE_TERMINAL, &FROM_ELSEWHERE];
    let mut is_due = false;
    loop {
        thread::park_timeout(PERIOD);
        if HAS_ENDED.load(SeqCst) {
            return;
        }
        let child = CHILD.load(SeqCst);
        if !is_due {
            is_due = child != 0 && caught.iter().any(|signals| signals.load(SeqCst) != 0);
            continue;
        }
        is_due = false;
        let [early, _, sent] = caught.map(|signals| signals.swap(0, SeqCst));
        let seen = SIGNALS.map(|signal| witness.as_ref().is_some_and(|it| it.has_seen(signal)));
        // SAFETY: neither call touches memory.
        let shares_the_group = unsafe { libc::getpgid(child) == libc::getpgrp() };
        if seen.contains(&true) {
            // A pending signal cannot be taken back, and would hide the next one.
            witness = Witness::start(&SIGNALS);
        }
        for (signal, went_to_the_group) in SIGNALS.into_iter().zip(seen) {
            // The terminal signals the child too, and a second signal often means "abort at once".
            let has_reached_the_child = went_to_the_group && shares_the_group;
            let missed = if has_reached_the_child { early } else { early | sent };
            if missed & (1 << signal) != 0 && !HAS_ENDED.load(SeqCst) {
                // SAFETY: `kill` touches no memory.
                unsafe { libc::kill(child, signal) };
            }
        }
    }
}
