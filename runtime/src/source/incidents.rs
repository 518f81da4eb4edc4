//! What went wrong along the way, kept for the report's notes.

use std::{
    collections::BTreeSet,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    driver::DriverError,
    registry::Site,
    sync::{LOCK_LIMIT, Mutex, lock, lock_within},
};

#[derive(Clone, Default)]
pub(crate) struct Incidents {
    pub first_error: Option<DriverError>,
    pub errors: u64,
    /// The devices on which an elapsed time was negative.
    pub negative_times_on: BTreeSet<u32>,
    pub buffer_disagreed_at: Option<&'static Site>,
    pub pool_changed: bool,
    pub source_panicked: bool,
}

/// The first type that `stream_of!` did not know. A reset keeps it, as the program may keep the `None`.
pub(crate) static UNKNOWN_STREAM_TYPE: OnceLock<&str> = OnceLock::new();
/// The first outermost call that guessed its stream on another thread than the first with spans.
pub(crate) static GUESSED_ROOT: OnceLock<&Site> = OnceLock::new();
static INCIDENTS: Mutex<Option<Incidents>> = Mutex::new(None);
static BUFFER_DISAGREED: AtomicBool = AtomicBool::new(false);

#[cold]
pub(super) fn update(change: impl FnOnce(&mut Incidents)) {
    change(lock(&INCIDENTS).get_or_insert_default());
}

#[cold]
pub(crate) fn driver_failed(error: DriverError) {
    update(|incidents| {
        incidents.first_error.get_or_insert(error);
        incidents.errors += 1;
    });
}

/// Notes that a call's buffer was not allocated on the stream of the span around it.
#[cold]
pub(crate) fn buffer_disagreed(site: &'static Site) {
    // It may hold on every call of every thread, so only the first takes the lock.
    if !BUFFER_DISAGREED.load(Relaxed) {
        BUFFER_DISAGREED.store(true, Relaxed);
        update(|incidents| incidents.buffer_disagreed_at = Some(site));
    }
}

/// Keeps an error for the note, and gives the value if there is one.
#[inline]
pub(crate) fn noted<T>(result: Result<T, DriverError>) -> Option<T> {
    result.map_err(driver_failed).ok()
}

pub(crate) fn so_far() -> Incidents {
    lock_within(&INCIDENTS, LOCK_LIMIT).and_then(|incidents| incidents.clone()).unwrap_or_default()
}

pub(crate) fn forget() {
    *lock(&INCIDENTS) = None;
    BUFFER_DISAGREED.store(false, Relaxed);
}
