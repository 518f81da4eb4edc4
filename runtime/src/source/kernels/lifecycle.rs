//! Starts the mode, and gathers what it has seen for a report.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Instant,
};

use rustc_hash::FxHashSet;

use super::{
    allocations,
    figures::Figures,
    lacks::Lacks,
    launches::Launch,
    listener::Attribution,
    stacks::Place,
    state::{CALLER, CALLS, Caller, SESSION},
    sums::Sums,
    totals::{self, Totals},
};
use crate::{
    config::config,
    driver::cupti::{self, Listener, Loans, Session},
    report::Note,
    stats::store::MeasurementId,
    sync::{lock, poll},
};

/// How far a report goes to get the records that CUPTI still has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flush {
    /// It makes no call into CUPTI, which may be stuck.
    Nothing,
    /// It takes those whose work has ended.
    WhatIsDone,
    /// It waits until this time for the work launched so far, unless the program keeps launching.
    WaitUntil(Instant),
    /// It waits likewise, and then takes all, since there is no later report.
    LastUntil(Instant),
}

/// Subscribes to CUPTI, the first time that it is called. Other threads wait for that.
pub(crate) fn start(caller: Caller) {
    SESSION.get_or_init(|| {
        CALLER.get_or_init(|| caller);
        let session = Session::start::<Attribution>(config().cupti.as_deref())?;
        Attribution::buffer_ended(0, &|| session.now_ns());
        Ok(session)
    });
}

#[inline]
pub(crate) fn session() -> Option<&'static Session> {
    SESSION.get()?.as_ref().ok()
}

#[inline]
pub(crate) fn is_on() -> bool {
    session().is_some()
}

/// For a report that got no figures from [`collect`]. `None` if the mode was not asked for.
pub(crate) fn why_unavailable() -> Option<Note> {
    let cause = match SESSION.get()? {
        Ok(_) => "a thread is stuck in one of its callbacks",
        Err(cause) => cause,
    };
    let text = format!("The kernels mode has no figures: {cause}. The other figures are whole.");
    Some(Note { kind: "kernels_unavailable".to_owned(), text })
}

impl Place {
    /// The place that encloses both. Of two nested measurements, the outer has the lower number.
    pub fn common(self, other: Self) -> Self {
        let stack = lock(&CALLS).stacks.frames.common(self.stack, other.stack);
        Self { stack, measurement: self.measurement.min(other.measurement) }
    }
}

pub(crate) fn reset() {
    let Some(session) = session() else { return };
    session.take_dropped();
    allocations::reset();
    let Some(mut totals) = totals::current() else { return };
    totals.reset();
}

/// Starts sums of their own for the launches that will carry this id.
pub(crate) fn begin_measurement(id: MeasurementId, around: Place) {
    let Some(mut totals) = session().and_then(|_| totals::current()) else { return };
    totals.ledgers.measurements.insert(id, (around, Sums::default()));
}

pub(crate) fn end_measurement(id: MeasurementId) {
    let Some(mut totals) = session().and_then(|_| totals::current()) else { return };
    totals.ledgers.measurements.remove(&id);
}

/// The figures of a measurement, or else all since the last reset. `None` if the mode is off, or if
/// the holder of one of its locks is stuck.
pub(crate) fn collect(
    flush: Flush,
    measurement: Option<MeasurementId>,
    with_timeline: bool,
) -> Option<Figures> {
    let session = session()?;
    if flush != Flush::Nothing {
        receive(session, flush, measurement)?;
        Attribution::buffer_ended(session.take_dropped(), &|| session.now_ns());
    }

    let totals = &mut *totals::current()?;
    let loans = cupti::loans(0)?;
    totals.launches.count_lost(&loans, &mut totals.ledgers);
    let (mut late, mut has_pending): (u64, bool) = (0, false);
    for launch in pending(totals, &loans, measurement) {
        late += u64::from(launch.is_waiting);
        has_pending = true;
    }
    let sums = match measurement {
        Some(id) => &mut totals.ledgers.measurements.get_mut(&id)?.1,
        None => &mut totals.ledgers.since_reset,
    };
    let (lacks, late) = match flush {
        Flush::LastUntil(_) => (Lacks { unended: sums.lacks.unended + late, ..sums.lacks }, 0),
        // A replay that has some of its records may lack others, so it counts as one late launch.
        _ => (sums.lacks, late.max(has_pending.into())),
    };

    let mut overlaps = sums.overlaps_so_far(&totals.stacks.frames);
    let mut figures = Figures::of(sums, &overlaps, &totals.stacks.frames, &totals.names);
    figures.calls = totals.spans.calls.clone();
    figures.unrecorded = lacks.unrecorded(late);
    figures.notes = lacks.notes(late, totals.stacks.has_lost_callers);
    // A measurement has only a part of the devices' work.
    if measurement.is_none() {
        overlaps.account.settle(&totals.spans, &totals.clocks);
        figures.gpus = overlaps.account.export(&mut figures.notes);
    }
    if with_timeline {
        figures.work = totals.timeline.export(&totals.names, &totals.stacks.frames, &totals.clocks);
        figures.dropped_work = totals.timeline.dropped;
    }
    Some(figures)
}

/// The launches of a report whose records these buffers may still hold.
fn pending<'a>(
    totals: &'a Totals,
    loans: &'a Loans,
    measurement: Option<MeasurementId>,
) -> impl Iterator<Item = &'a Launch> {
    totals.launches.by_id.values().filter(move |launch| {
        let is_inside = |id| totals.ledgers.is_inside(launch.place, id);
        measurement.map_or(launch.is_since_reset, is_inside) && launch.is_pending_in(loans)
    })
}

/// A flush holds back each buffer whose work has not all ended. A thread that keeps launching always
/// has such work in its buffer, so a wait for that buffer would last until it is full.
fn receive(session: &Session, flush: Flush, measurement: Option<MeasurementId>) -> Option<()> {
    /// Earlier buffers are not waited for a second time, since one may hold a kernel that never ends.
    static WAITED_FOR: AtomicU32 = AtomicU32::new(0);
    // A flush takes the locks, so it must not begin if this very thread holds one.
    let last_earlier = totals::current()?.launches.latest_id;
    let (this_thread, buffers_lent) = (Attribution::thread(), cupti::buffers_lent());
    let (deadline, is_last) = match flush {
        Flush::WaitUntil(deadline) => (deadline, false),
        Flush::LastUntil(deadline) => (deadline, true),
        _ => (Instant::now(), false),
    };
    let has_all = || {
        let totals = totals::current()?;
        let loans = cupti::loans(WAITED_FOR.load(Relaxed))?;
        let new_ids = 1..=totals.launches.latest_id.wrapping_sub(last_earlier);
        let is_new = |launch: &&Launch| new_ids.contains(&launch.id.wrapping_sub(last_earlier));
        let new = totals.launches.by_id.values().filter(is_new);
        let busy: FxHashSet<u32> = new.map(|launch| launch.thread).collect();
        // If some threads keep launching, the exit waits only for the others, and a snapshot only for
        // the thread that takes it.
        let is_awaited = |Launch { thread, .. }: &Launch| {
            let is_chosen = if is_last { !busy.contains(thread) } else { *thread == this_thread };
            measurement.is_some() || busy.is_empty() || loans.are_per_thread && is_chosen
        };
        let mut earlier = pending(&totals, &loans, measurement).filter(|it| !is_new(it));
        Some(!earlier.any(is_awaited))
    };
    let ended = poll(deadline.saturating_duration_since(Instant::now()), || {
        session.flush(false);
        (flush == Flush::WhatIsDone || has_all() != Some(false)).then_some(())
    });
    if ended.is_none() && measurement.is_none() {
        WAITED_FOR.fetch_max(buffers_lent, Relaxed);
    }
    if is_last {
        totals::current()?.is_ending = true;
        session.flush(true);
    }
    Some(())
}
