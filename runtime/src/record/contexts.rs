//! The contexts that spans have used, each kept alive until shutdown.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{anchors::Anchors, events::BoxedPair, watermark::Watermark};
use crate::{
    driver::{Context, DriverError},
    sync::{lock, lock_or_give_up},
};

static TRACKED: Mutex<Vec<Arc<Tracked>>> = Mutex::new(Vec::new());
static EVER_TRACKED: AtomicU64 = AtomicU64::new(0);

pub(super) struct Tracked {
    /// The event pairs that no thread has at hand.
    pub spare: Mutex<Vec<BoxedPair>>,
    pub anchors: Anchors,
    pub watermark: &'static Watermark,
    pub context: Arc<Context>,
}

/// The context with this handle. If it is new, `adopt` is asked to keep it alive, and may decline.
pub(super) fn find_or_track(
    raw: usize,
    adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
) -> Result<Option<Arc<Tracked>>, DriverError> {
    let mut tracked = lock(&TRACKED);
    if let Some(known) = tracked.iter().find(|known| known.context.raw() == raw) {
        return Ok(Some(known.clone()));
    }
    let Some(context) = adopt()?.map(Arc::new) else { return Ok(None) };
    let watermark = Watermark::of(context.device());
    watermark.serve(&context);
    let new = Arc::new(Tracked {
        spare: Mutex::default(),
        anchors: Anchors::default(),
        watermark,
        context,
    });
    tracked.push(new.clone());
    EVER_TRACKED.fetch_add(1, Relaxed);
    Ok(Some(new))
}

#[inline]
pub(crate) fn ever_tracked() -> u64 {
    EVER_TRACKED.load(Relaxed)
}

pub(super) fn release_all() {
    let released = lock_or_give_up(&TRACKED).map(|mut tracked| std::mem::take(&mut *tracked));
    drop(released);
}
