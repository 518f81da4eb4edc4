//! What went wrong along the way, kept for the report's notes.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{driver::DriverError, registry::Site, sync::lock};

#[derive(Clone, Default)]
pub(super) struct Incidents {
    pub first_error: Option<DriverError>,
    pub errors: u64,
    pub buffer_disagreed_at: Option<&'static Site>,
    pub pool_changed: bool,
    pub source_panicked: bool,
}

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

#[cold]
pub(crate) fn buffer_disagreed(site: &'static Site) {
    // It may hold on every call of every thread, so only the first takes the lock.
    if !BUFFER_DISAGREED.load(Relaxed) {
        BUFFER_DISAGREED.store(true, Relaxed);
        update(|incidents| incidents.buffer_disagreed_at = Some(site));
    }
}

/// The value, or `None` with the error kept for the note.
#[inline]
pub(super) fn noted<T>(result: Result<T, DriverError>) -> Option<T> {
    result.map_err(driver_failed).ok()
}

pub(super) fn so_far() -> Incidents {
    lock(&INCIDENTS).clone().unwrap_or_default()
}

pub(super) fn forget() {
    *lock(&INCIDENTS) = None;
    BUFFER_DISAGREED.store(false, Relaxed);
}
