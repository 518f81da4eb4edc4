//! A thread's recorder, and its innermost open span.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    output,
    record::{Open, Recorder, ThreadId, timeline},
};

struct Lease(&'static Recorder);

impl Drop for Lease {
    fn drop(&mut self) {
        WITH_SHORTCUT.set(None);
        self.0.release();
    }
}

// Only the lease has a destructor, so spans still work in other thread-locals' destructors. They may
// then share the recorder with its next owner, which its lock allows and its shortcut does not.
thread_local! {
    static INNERMOST: Cell<Option<Open>> = const { Cell::new(None) };
    static OWN: Cell<Option<(&'static Recorder, ThreadId)>> = const { Cell::new(None) };
    static WITH_SHORTCUT: Cell<Option<&'static Recorder>> = const { Cell::new(None) };
    static LEASE: Cell<Option<Lease>> = const { Cell::new(None) };
}

/// The innermost span, apart from those on the recorder's shortcut.
#[inline]
pub(super) fn innermost() -> Option<Open> {
    INNERMOST.get()
}

#[inline]
pub(super) fn replace_innermost(span: Option<Open>) -> Option<Open> {
    INNERMOST.replace(span)
}

/// The thread's recorder, if it has one with a shortcut.
#[inline]
pub(super) fn with_shortcut() -> Option<&'static Recorder> {
    WITH_SHORTCUT.get()
}

#[inline]
pub(super) fn own() -> (&'static Recorder, ThreadId) {
    OWN.get().unwrap_or_else(join)
}

/// As [`own`], and makes [`innermost`] the innermost span of all.
#[inline(always)]
pub(super) fn leave_shortcut() -> (&'static Recorder, ThreadId) {
    let (recorder, id) = own();
    if let Some(shortcut) = with_shortcut().and_then(|recorder| recorder.shortcut.as_ref())
        && shortcut.has_frames()
    {
        replace_innermost(shortcut.promote(recorder, innermost(), id));
    }
    (recorder, id)
}

#[cold]
fn join() -> (&'static Recorder, ThreadId) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    output::start();
    let (recorder, id) = (Recorder::acquire(), ThreadId(NEXT_ID.fetch_add(1, Relaxed)));
    OWN.set(Some((recorder, id)));
    WITH_SHORTCUT.set(recorder.shortcut.as_ref().map(|_| recorder));
    let lease = Lease(recorder);
    let _ = LEASE.try_with(move |held| held.set(Some(lease)));
    timeline::name_this_thread(id);
    (recorder, id)
}
