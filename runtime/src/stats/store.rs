//! The process's one store of totals, which every recorder's samples reach in batches.

use std::{
    mem::take,
    num::NonZeroU32,
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    path::CallPath,
    sample::{Sample, Samples},
    tables::{Copied, Tables, Wanted},
    timeline::Recent,
    totals::Totals,
};
use crate::sync::{Mutex, lock, lock_within};

static STORE: LazyLock<Mutex<Store>> = LazyLock::new(Mutex::default);
/// Changed only under the store's lock.
static RESETS: AtomicU32 = AtomicU32::new(0);
/// Whether a budget has ever been in force.
static HAS_ESTIMATES: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Store {
    totals: Totals,
    recent: Recent,
    since_ns: u64,
    activity: Activity,
    measurements: Vec<Measurement>,
}

pub(crate) type MeasurementId = NonZeroU32;

/// The totals of the calls inside one `measure`, which no reset touches.
struct Measurement {
    id: MeasurementId,
    /// The path of the call around it, with the measurement around that.
    outer: CallPath,
    since_ns: u64,
    totals: Totals,
}

/// The calls that began and that ended since the process did, whatever resets there were.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub entered: u64,
    pub exited: u64,
}

impl Activity {
    fn add_exits(&mut self, calls: u64) {
        self.entered += calls;
        self.exited += calls;
    }
}

impl Store {
    fn add(&mut self, samples: &mut Samples) {
        let resets = resets();
        for (path, sample) in samples.iter() {
            let is_current = path.resets == resets;
            // Nearly every sample is of the first three kinds, and each gets its own copy of `add`.
            match sample {
                Sample::Exited { .. } if is_current => {
                    self.activity.add_exits(1);
                    self.totals.add(path, sample);
                }
                Sample::Timed(_) if is_current => self.totals.add(path, sample),
                Sample::Memory(_) if is_current => self.totals.add(path, sample),
                _ => self.add_other(path, sample, is_current),
            }
            if path.measurement.is_some() {
                self.add_to_measurements(path, sample);
            }
        }
        samples.clear();
    }

    #[inline(never)]
    fn add_other(&mut self, path: &CallPath, sample: &Sample, is_current: bool) {
        match *sample {
            Sample::Exited { .. } => self.activity.add_exits(1),
            Sample::Skipped { calls, .. } => self.activity.add_exits(calls),
            Sample::SeenOpen(_) => self.activity.entered += 1,
            Sample::NoLongerOpen => self.activity.entered -= 1,
            _ => {}
        }
        if is_current {
            self.totals.add(path, sample);
            self.recent.add(path, sample);
        }
    }

    #[cold]
    fn add_to_measurements(&mut self, path: &CallPath, sample: &Sample) {
        let mut inside = path.measurement;
        while let Some(id) = inside
            && let Some(measurement) = self.measurements.iter_mut().find(|it| it.id == id)
        {
            measurement.totals.add(path, sample);
            inside = measurement.outer.measurement;
        }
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
    store.since_ns = now_ns;
    let _freed_outside_the_lock = (take(&mut store.totals), take(&mut store.recent));
    drop(store);
}

/// From now on, reports have estimates.
pub(crate) fn begin_estimates() {
    HAS_ESTIMATES.store(true, Relaxed);
}

/// Starts totals of their own for the calls that will carry the result in their paths.
pub(crate) fn begin_measurement(outer: CallPath, now_ns: u64) -> MeasurementId {
    static BEGUN: AtomicU32 = AtomicU32::new(0);
    let id = NonZeroU32::MIN.saturating_add(BEGUN.fetch_add(1, Relaxed));
    let measurement = Measurement { id, outer, since_ns: now_ns, totals: Totals::default() };
    lock(&STORE).measurements.push(measurement);
    id
}

pub(crate) fn end_measurement(id: MeasurementId) {
    lock(&STORE).measurements.retain(|measurement| measurement.id != id);
}

/// As [`read`], for the calls of one measurement. Its outermost calls are the tree's roots.
pub(crate) fn read_measurement(
    id: MeasurementId,
    wanted: &Wanted,
    limit: Duration,
) -> Option<Contents> {
    let store = lock_within(&STORE, limit)?;
    let measurement = store.measurements.iter().find(|measurement| measurement.id == id)?;
    let copied = Copied::of(&measurement.totals, measurement.outer.node, false);
    let since_ns = measurement.since_ns;
    drop(store);
    Some(Contents { tables: copied.into_tables(wanted, limit)?, since_ns, ..Contents::default() })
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
    pub activity: Activity,
}

/// Copies the sums under the lock, and builds the tables outside it. Gives `None` if a lock's
/// holder is stuck for longer than `limit`.
pub(crate) fn read(with_timeline: bool, wanted: &Wanted, limit: Duration) -> Option<Contents> {
    let store = lock_within(&STORE, limit)?;
    let copied = Copied::of(&store.totals, CallPath::ROOT.node, HAS_ESTIMATES.load(Relaxed));
    let recent = with_timeline.then(|| store.recent.clone());
    let (since_ns, activity) = (store.since_ns, store.activity);
    drop(store);

    let mut tables = copied.into_tables(wanted, limit)?;
    tables.timeline = recent.map(|recent| recent.into_timeline(&tables.row_places, limit));
    Some(Contents { tables, since_ns, activity })
}
