//! A thread's recorder, and its innermost open span.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    output,
    record::{Recorder, SlotKey, ThreadId, timeline},
};

/// A span that was opened.
#[derive(Clone, Copy)]
pub(crate) struct Open {
    pub(super) recorder: &'static Recorder,
    pub(super) key: SlotKey,
}

struct Lease(&'static Recorder);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.release();
    }
}

// Only the lease has a destructor, so spans still work in other thread-locals' destructors. They may
// then share the recorder with its next owner, which its lock allows.
thread_local! {
    static INNERMOST: Cell<Option<Open>> = const { Cell::new(None) };
    static OWN: Cell<Option<(&'static Recorder, ThreadId)>> = const { Cell::new(None) };
    static LEASE: Cell<Option<Lease>> = const { Cell::new(None) };
}

#[inline]
pub(super) fn innermost() -> Option<Open> {
    INNERMOST.get()
}

#[inline]
pub(super) fn replace_innermost(span: Option<Open>) -> Option<Open> {
    INNERMOST.replace(span)
}

#[inline]
pub(super) fn own() -> (&'static Recorder, ThreadId) {
    OWN.get().unwrap_or_else(join)
}

#[cold]
fn join() -> (&'static Recorder, ThreadId) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    output::start();
    let own = (Recorder::acquire(), ThreadId(NEXT_ID.fetch_add(1, Relaxed)));
    OWN.set(Some(own));
    let lease = Lease(own.0);
    let _ = LEASE.try_with(move |held| held.set(Some(lease)));
    timeline::name_this_thread(own.1);
    own
}
