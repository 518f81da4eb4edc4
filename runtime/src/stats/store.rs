//! The process's one store of totals, which every recorder's samples reach in batches.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    sample::{Sample, Samples},
    tables::{Copied, Tables, Wanted},
    timeline::Recent,
    totals::Totals,
};
use crate::{
    config::config,
    sync::{Mutex, lock, lock_within},
};

static STORE: LazyLock<Mutex<Store>> = LazyLock::new(Mutex::default);
/// Changed only under the store's lock.
static RESETS: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
struct Store {
    totals: Totals,
    recent: Recent,
    since_ns: u64,
    activity: Activity,
}

/// The calls that began and that ended since the process did, whatever resets there were.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub entered: u64,
    pub exited: u64,
}

impl Store {
    fn add(&mut self, samples: &mut Samples) {
        let (resets, keeps_timeline) = (resets(), config().keeps_timeline);
        for &(path, ref sample) in samples.iter() {
            match sample {
                Sample::SeenOpen(_) => self.activity.entered += 1,
                Sample::NoLongerOpen => self.activity.entered -= 1,
                Sample::Exited { .. } => {
                    self.activity.entered += 1;
                    self.activity.exited += 1;
                }
                _ => {}
            }
            if path.resets == resets {
                self.totals.add(path, sample);
                if keeps_timeline {
                    self.recent.add(path, sample);
                }
            }
        }
        samples.clear();
    }
}

/// Moves the samples into the store.
pub(crate) fn add(samples: &mut Samples) {
    lock(&STORE).add(samples);
}

/// Moves the samples into the store, unless its lock's holder is stuck for longer than `limit`.
pub(crate) fn add_within(samples: &mut Samples, limit: Duration) {
    if let Some(mut store) = lock_within(&STORE, limit) {
        store.add(samples);
    }
}

#[inline]
pub(crate) fn resets() -> u32 {
    RESETS.load(Relaxed)
}

/// Forgets every call that has begun, even if its samples are still to come.
pub(crate) fn reset(now_ns: u64) {
    let mut store = lock(&STORE);
    RESETS.fetch_add(1, Relaxed);
    let fresh = Store { since_ns: now_ns, activity: store.activity, ..Store::default() };
    let _freed_outside_the_lock = std::mem::replace(&mut *store, fresh);
    drop(store);
}

pub(crate) fn activity(limit: Duration) -> Option<Activity> {
    lock_within(&STORE, limit).map(|store| store.activity)
}

/// What the store holds, as a report has it.
#[derive(Default)]
pub(crate) struct Contents {
    pub tables: Tables,
    /// The time of the last reset.
    pub since_ns: u64,
    pub resets: u32,
    pub activity: Activity,
}

/// Copies the sums under the lock, and builds the tables outside it. Gives `None` if a lock's
/// holder is stuck for longer than `limit`.
pub(crate) fn read(with_timeline: bool, wanted: &Wanted, limit: Duration) -> Option<Contents> {
    let store = lock_within(&STORE, limit)?;
    let copied = Copied::of(&store.totals);
    let recent = with_timeline.then(|| store.recent.clone());
    let (since_ns, resets, activity) = (store.since_ns, resets(), store.activity);
    drop(store);

    let mut tables = copied.into_tables(wanted, limit)?;
    tables.timeline = recent.map(|recent| recent.into_timeline(&tables.row_places, limit));
    Some(Contents { tables, since_ns, resets, activity })
}
