//! Fetches the buffers of threads that are quiet or have ended, which come back only at a flush.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::state::{CALLER, SESSION};
use crate::driver::cupti;

/// More than the threads of a server keep in use.
const MANY_BUFFERS: usize = 512;

/// Flushes on a new thread, since a callback may not. It does nothing while such a flush is under way,
/// or if it is given the number of `open` buffers and that is small.
pub(super) fn flush_soon(open: Option<usize>) {
    /// The number of open buffers that is worth a flush, or `usize::MAX` during one.
    static FLUSH_AT: AtomicUsize = AtomicUsize::new(MANY_BUFFERS);
    let (Some(caller), Some(Ok(session))) = (CALLER.get(), SESSION.get()) else { return };
    let flush = || {
        (caller.without_spans)(&mut |may_flush| _ = may_flush.then(|| session.flush(false)));
        FLUSH_AT.store(MANY_BUFFERS.max(cupti::loans(0).map_or(0, |it| 2 * it.count)), Relaxed);
    };
    let is_due = |at: usize| open.map_or(at < usize::MAX, |open| open >= at);
    if FLUSH_AT.fetch_update(Relaxed, Relaxed, |at| is_due(at).then_some(usize::MAX)).is_ok() {
        // `std::thread` will do: in this mode the library is never unloaded.
        let _ = std::thread::Builder::new().spawn(flush);
    }
}
