//! A thread of the runtime's own that works in rounds, and that does not outlive its code.

use std::{
    io,
    sync::{
        Condvar, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{library, thread::Thread};
use crate::sync::{Mutex, lock, lock_within};

pub(crate) struct Worker {
    /// The thread ends once it has been taken from here. The flag asks it for a round now.
    state: Mutex<(Option<Thread>, bool)>,
    changed: Condvar,
    is_running: AtomicBool,
}

impl Worker {
    pub const fn new() -> Self {
        Self {
            state: Mutex::new((None, false)),
            changed: Condvar::new(),
            is_running: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_running.load(SeqCst)
    }

    /// Starts it unless it is running. `work` must return once [`sleep`](Self::sleep) gives `false`.
    pub fn start(&self, work: fn()) -> io::Result<()> {
        // Windows stops every thread's end for as long as it unloads a library.
        if cfg!(windows) {
            library::pin();
        }
        let (thread, _) = &mut *lock(&self.state);
        if thread.is_none() {
            *thread = Some(Thread::spawn(work)?);
            self.is_running.store(true, SeqCst);
        }
        Ok(())
    }

    /// Sleeps until the time has passed or the thread is woken, and says whether to go on.
    pub fn sleep(&self, time: Duration) -> bool {
        let woken =
            self.changed.wait_timeout_while(lock(&self.state), time, |it| it.0.is_some() && !it.1);
        let (thread, is_woken) = &mut *woken.unwrap_or_else(PoisonError::into_inner).0;
        *is_woken = false;
        thread.is_some()
    }

    /// Asks for a round now, and says whether there is a thread to make it.
    pub fn wake(&self) -> bool {
        if self.is_running() && !std::mem::replace(&mut lock(&self.state).1, true) {
            self.changed.notify_all();
        }
        self.is_running()
    }

    /// Ends the thread, and waits this long for that. A thread that was asleep needs microseconds.
    pub fn stop(&self, limit: Duration) {
        let Some(thread) = lock_within(&self.state, limit).and_then(|mut it| it.0.take()) else {
            return;
        };
        self.is_running.store(false, SeqCst);
        self.changed.notify_all();
        // A later exit handler of the host's may yet unload the library.
        if !thread.join_within(if library::is_unloading() { Duration::MAX } else { limit }) {
            library::pin();
        }
    }
}
