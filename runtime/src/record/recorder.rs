//! The recorders, which threads take turns to own.

use std::sync::{
    Mutex, MutexGuard, OnceLock,
    atomic::{AtomicBool, Ordering::*},
};

use super::{calls::Calls, clock, shortcut::Shortcut, slot::SlotKey};
use crate::{config::config, driver, sync::lock};

static FIRST: OnceLock<&'static Recorder> = OnceLock::new();

/// It outlives its thread, and a later thread takes it over with its events and unread calls. So an
/// ending thread has nothing to wait for, and there are no more recorders than threads at once.
///
/// A future keeps to the recorder where it began, on whichever thread it is polled.
#[repr(align(128))]
pub(crate) struct Recorder {
    pub(super) calls: Mutex<Calls>,
    /// For the owning thread alone, in a process that has no driver.
    pub shortcut: Option<Box<Shortcut>>,
    is_owned: AtomicBool,
    next: OnceLock<&'static Recorder>,
}

/// A call that was opened.
#[derive(Clone, Copy)]
pub(crate) struct Open {
    pub recorder: &'static Recorder,
    pub key: SlotKey,
}

pub(super) fn all() -> impl Iterator<Item = &'static Recorder> {
    std::iter::successors(FIRST.get().copied(), |recorder| recorder.next.get().copied())
}

impl Recorder {
    pub fn acquire() -> &'static Self {
        let take = |idle: &&Self| idle.is_idle() && !idle.is_owned.swap(true, Acquire);
        all().find(take).unwrap_or_else(|| {
            let new: &Self = Box::leak(Box::new(Self::new()));
            let mut link = &FIRST;
            while link.set(new).is_err() {
                link = &link.wait().next;
            }
            new
        })
    }

    fn new() -> Self {
        // Its first reading calibrates it, which must not fall inside a call.
        clock::now();
        let mut calls = Calls::default();
        calls.keeps_timeline = config().wants_timeline();
        // The driver comes last: asking loads it, which `GPU_TIMED=0` must not.
        let is_plain = config().enabled
            && config().every == 1
            && !calls.keeps_timeline
            && driver::present().is_err();
        Self {
            calls: Mutex::new(calls),
            shortcut: is_plain.then(Box::default),
            is_owned: AtomicBool::new(true),
            next: OnceLock::new(),
        }
    }

    pub fn release(&self) {
        // A thread that exits the process from inside a call is still in it.
        if self.shortcut.as_ref().is_none_or(|shortcut| shortcut.is_unused()) {
            self.is_owned.store(false, Release);
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_owned.load(Relaxed)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Calls> {
        lock(&self.calls)
    }
}
