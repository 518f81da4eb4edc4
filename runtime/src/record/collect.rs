//! What concerns every recorder: collecting their samples, and letting go of CUDA.
//!
//! Recorders are visited one at a time, so one whose thread is stuck stalls no other.

use std::{mem, sync::atomic::Ordering::Relaxed, time::Duration};

use super::{
    adapter, guess,
    open::{OpenCall, Running, State},
    pending::PendingCalls,
    recorder::{self, CallHandle, Calls, Recorder},
    target::Target,
    thread::Inside,
};
use crate::{
    report::Untimed,
    source::{clock, contexts, incidents, kernels, memory},
    stats::{
        CallPath, Sample, Samples,
        store::{self, MeasurementId},
    },
    sync::{LOCK_LIMIT, MutexGuard, lock_within, poll, try_lock},
};

/// A kernel may never end.
pub(crate) const GPU_LIMIT: Duration = Duration::from_secs(10);

/// Moves every recorder's samples to the store, with its open calls, and gives the number of
/// recorders that stayed locked for all of `lock_limit`.
///
/// It waits up to `gpu_limit` for the calls that have ended by now, since other threads may never
/// stop adding more. It polls: a synchronisation has no time limit, and lets the pool give memory back.
pub(crate) fn collect(gpu_limit: Duration, lock_limit: Duration, _: &Inside) -> usize {
    collect_from(recorder::all().collect(), gpu_limit, lock_limit)
}

/// As [`collect`], for the one recorder that has the calls that were made inside `call`.
pub(crate) fn collect_inside(call: CallHandle, _: &Inside) -> usize {
    collect_from(vec![call.recorder], GPU_LIMIT, LOCK_LIMIT)
}

/// Makes the calls inside an open, uncounted call those of a new measurement.
pub(crate) fn begin_measurement(call: CallHandle, _: &Inside) -> MeasurementId {
    let outer = call.recorder.lock().open.get_mut(call.key).map(|call| call.path);
    let id = store::begin_measurement(outer.unwrap_or(CallPath::ROOT), clock::now());
    if let Some(call) = call.recorder.lock().open.get_mut(call.key) {
        call.path.measurement = Some(id);
    }
    id
}

fn collect_from(
    recorders: Vec<&'static Recorder>,
    gpu_limit: Duration,
    lock_limit: Duration,
) -> usize {
    if !gpu_limit.is_zero() {
        adapter::flush();
    }
    let mut unread: Vec<(&Recorder, u64)> = Vec::new();
    let stuck = visit_each(recorders, lock_limit, |recorder, pending, calls| {
        let ended_count = calls.ended_count;
        if read_into_store(recorder, calls, pending, ended_count) {
            unread.push((recorder, ended_count));
        }
    });
    if !gpu_limit.is_zero() {
        poll(gpu_limit, || {
            unread.retain(|&(recorder, ended_count)| {
                let Some((mut pending, calls)) = try_lock_both(recorder) else { return true };
                read_into_store(recorder, calls, &mut pending, ended_count)
            });
            unread.is_empty().then_some(())
        });
    }
    stuck
}

/// Moves the samples that need no event to the store, and counts stuck recorders as [`collect`] does.
pub(crate) fn collect_without_driver(lock_limit: Duration, _: &Inside) -> usize {
    visit_each(recorder::all().collect(), lock_limit, |_, pending, mut calls| {
        pending.results.samples.append(&mut calls.samples);
        drop(calls);
        store::add_within(&mut pending.results.samples, lock_limit);
    })
}

/// Counts each recorder's open calls and then visits it. Gives the number that stayed locked.
fn visit_each(
    mut unvisited: Vec<&'static Recorder>,
    lock_limit: Duration,
    mut visit: impl FnMut(&'static Recorder, &mut PendingCalls, MutexGuard<'_, Calls>),
) -> usize {
    poll(lock_limit, || {
        unvisited.retain(|&recorder| {
            let Some((mut pending, calls)) = try_lock_both(recorder) else { return true };
            let counted = count_open_calls(recorder, calls, &mut pending, lock_limit);
            let Some(calls) = counted else { return true };
            visit(recorder, &mut pending, calls);
            false
        });
        unvisited.is_empty().then_some(())
    });
    unvisited.len()
}

fn try_lock_both(
    recorder: &Recorder,
) -> Option<(MutexGuard<'_, PendingCalls>, MutexGuard<'_, Calls>)> {
    Some((try_lock(&recorder.pending)?, try_lock(&recorder.calls)?))
}

/// Gives `None` if the lock could not be taken again.
fn count_open_calls(
    recorder: &'static Recorder,
    calls: MutexGuard<'static, Calls>,
    pending: &mut PendingCalls,
    lock_limit: Duration,
) -> Option<MutexGuard<'static, Calls>> {
    let mut calls = in_parts(recorder, calls, lock_limit, |part, samples| {
        // Too many samples in the recorder would make its thread wait for `pending`.
        pending.results.samples.append(samples);
        for call in part.iter_mut().flatten().filter(|it| !matches!(it.state, State::Filtered)) {
            if !mem::replace(&mut call.was_seen_open, true) {
                pending.results.samples.push((call.path, Sample::SeenOpen(call.target.choice)));
            }
        }
    })?;
    let Calls { samples, tallies, .. } = &mut *calls;
    tallies.hand_over(samples);
    Some(calls)
}

/// Visits the open calls a few hundred at a time, and lets spans have the lock in between.
fn in_parts(
    recorder: &'static Recorder,
    mut calls: MutexGuard<'static, Calls>,
    lock_limit: Duration,
    mut visit: impl FnMut(&mut [Option<Box<OpenCall>>], &mut Samples),
) -> Option<MutexGuard<'static, Calls>> {
    let mut index = 0;
    loop {
        let Calls { open, samples, .. } = &mut *calls;
        visit(open.part(index)?, samples);
        index += 1;
        if open.part(index).is_none() {
            return Some(calls);
        }
        drop(calls);
        // The lock is not fair, so a span that waits for it needs time to wake.
        std::thread::sleep(Duration::from_micros(20));
        calls = lock_within(&recorder.calls, lock_limit)?;
    }
}

/// The ten oldest calls that the store counts as open, each with its start and its thread. A call
/// that `every` or a warm-up left out has no start, since it reads no clock.
pub(crate) fn oldest_open_calls(_: &Inside) -> Vec<(u64, u64, CallPath)> {
    let (mut oldest, resets, limit) = (Vec::new(), store::resets(), Duration::from_millis(100));
    for recorder in recorder::all() {
        let Some(calls) = lock_within(&recorder.calls, limit) else { continue };
        oldest.extend(calls.tallies.still_open());
        in_parts(recorder, calls, limit, |part, _| {
            for call in part.iter_mut().flatten().filter(|it| it.was_seen_open) {
                let started_ns = call.running().map(|it| it.started_ns);
                oldest.push((
                    started_ns.unwrap_or(call.offered_ns),
                    call.thread.0.get(),
                    call.path,
                ));
            }
            oldest.retain(|&(started_ns, _, path)| started_ns > 0 && path.resets == resets);
            oldest.sort_by_key(|&(started_ns, ..)| started_ns);
            oldest.truncate(10);
        });
    }
    oldest
}

/// Reads what the GPU has finished, and gives whether any of the first `count` calls is left.
fn read_into_store(
    recorder: &Recorder,
    calls: MutexGuard<'_, Calls>,
    pending: &mut PendingCalls,
    count: u64,
) -> bool {
    recorder::read_all(calls, pending, recorder.is_idle());
    store::add_within(&mut pending.results.samples, LOCK_LIMIT);
    pending.holds_any_of_first(count)
}

/// Forgets every call that has begun. It visits no recorder: the store drops their old samples.
pub(crate) fn reset(_: &Inside) {
    adapter::flush();
    store::reset(clock::now());
    incidents::forget();
    kernels::reset();
}

/// Destroys every event, and lets go of every stream and context. Recording must be off.
pub(crate) fn release(_: &Inside) {
    for recorder in recorder::all() {
        let _default_stream =
            lock_within(&recorder.default_stream, LOCK_LIMIT).map(|mut it| it.take());
        let out_of_driver = || try_lock_both(recorder).filter(|(_, calls)| calls.in_driver == 0);
        let locked =
            poll(GPU_LIMIT, out_of_driver).or_else(|| poll(LOCK_LIMIT, || try_lock_both(recorder)));
        let Some((mut pending, mut calls)) = locked else { continue };
        calls.shutdowns += 1;
        recorder.is_disturbed.store(true, Relaxed);
        let _held_by_open_calls: Vec<_> = calls.open.all().map(take_resources).collect();
        recorder::take_from(calls, &mut pending, true);
        pending.give_up(Untimed::Unfinished);
        pending.results.freed_timers.clear();
        let _timers =
            lock_within(&recorder.calls, LOCK_LIMIT).map(|mut it| mem::take(&mut it.timers));
    }
    memory::release_all();
    // In this order, since a thread learns its last stream again only once its context is released.
    guess::forget_on_every_thread();
    contexts::release_all();
}

/// Leaves an open call with its host time alone, and gives what it held of CUDA.
fn take_resources(call: &mut OpenCall) -> impl Sized + use<> {
    call.target = Target { choice: call.target.choice, ..Target::NO_DEVICE };
    let timer = call.running().map(|Running { timer, memory, .. }| {
        *memory = None;
        timer.is_ok().then(|| mem::replace(timer, Err(Untimed::Unfinished)))
    });
    (call.owner.take(), timer)
}
