//! A call's entry and its exit.
//!
//! Each does its bookkeeping under the recorder's lock. A call on a device also lets go of the lock
//! once, in [`start_sources`] or [`stop_sources`], which is where every source of figures is used.

use std::ptr;

use super::{
    choice,
    open::{Closed, Kind, OpenCall, Skips, State},
    pending::PendingCall,
    recorder::{self, CallHandle, Calls},
    sampling::Plan,
    switch,
    target::{CallKey, Target},
    thread::{self, Inside, ThreadState},
};
use crate::{
    call::{Named, Options},
    config::{MemoryMode, config},
    driver::StreamId,
    registry::{LabelId, Site},
    report::Untimed,
    source::{
        clock,
        contexts::TrackedContext,
        costs,
        events::{EventTimer, TimerPool},
        kernels::{self, Stack},
        memory::{DeviceMemory, MemoryWatch},
    },
    stats::{CallPath, Durations, MemoryUse, Queue, RowKey, Sample, TimedCall},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Returned,
    /// Returned, after having run on more than one thread.
    Moved,
    /// Discarded or cancelled: it is counted under this reason, and has no figures.
    Dropped(Untimed),
}

/// Opens a call, and makes it the thread's innermost unless it is a task's.
///
/// # Safety
/// If `stream` is lent, the call is closed while that borrow lasts, or never. With
/// [`Kind::Function`] it is sure to be closed.
#[inline]
pub(crate) unsafe fn enter(
    site: &'static Site,
    label: LabelId,
    stream: Named<'_>,
    options: &Options,
    kind: Kind,
    _: &Inside,
) -> Option<CallHandle> {
    thread::with(|thread| {
        let (id, is_counted, top) = (thread.id(), site.is_admitted(), thread.top.get());
        let recorder = top.map_or_else(|| thread.recorder(), |top| top.recorder);
        let top = top.map(|top| top.key);
        let (mut calls, target) = choice::choose(thread, recorder, top, site, stream);
        // Checked again under the lock, so that no span slips in behind a shutdown.
        if !switch::is_on() {
            drop(calls);
            return None;
        }

        let parent = calls.open.innermost(top);
        let plan = if is_counted {
            let (Calls { open, sampler, .. }, device) = (&mut *calls, target.device());
            sampler.plan(open, parent, RowKey { site, label, device }, &target, options)
        } else {
            Plan::inherited(&calls.open, parent)
        };
        let Plan { path, skips, .. } = plan;
        if let Some(name) = options.clues.other_stream.filter(|_| is_counted) {
            calls.samples.push((path, Sample::OtherStream(name)));
        }
        if calls.open.is_full() {
            let (choice, untimed) = (target.choice, Some(Untimed::Overflow));
            let overflowed = (path, Sample::Exited { choice, host: None, untimed });
            calls.samples.extend(is_counted.then_some(overflowed));
            recorder.finish_exit(calls);
            return None;
        }

        let is_traced = kernels::is_on();
        let stack = match is_traced {
            true => stack_below(calls.open.get(parent), path, is_counted, skips),
            false => Stack::default(),
        };
        let wants_memory = || options.memory && config().memory != MemoryMode::Off;
        let new_call = |target: Target, state: State| {
            OpenCall::new(kind, id, path, stack, skips, target, state)
        };
        let key = match (plan.why_skipped(), target.context) {
            _ if !is_counted => calls.open.open(top, new_call(target, State::Filtered)),
            (Some(reason), _) => calls.open.open(top, new_call(target, State::Skipped(reason))),
            (None, None) => {
                let why = target.stream.err().unwrap_or(Untimed::NoDevice);
                let memory = match is_traced && wants_memory() {
                    true => watch_all_devices(&calls, parent),
                    false => None,
                };
                let state = State::HostOnly { started_ns: clock::now(), why, memory };
                calls.open.open(top, new_call(target, state))
            }
            (None, Some(context)) => {
                // The call counts while it waits for a full queue, and holds nothing meanwhile.
                let waiting =
                    new_call(target.without_stream(), State::Skipped(Untimed::Unfinished));
                let key = calls.open.open(top, waiting);
                let at_hand = target.stream.ok().and_then(|_| calls.timers.take(&context.timers));
                let watches_around =
                    wants_memory().then(|| watches_around(&calls, parent, context.memory));
                let (timed, ended_count) = (plan.timed_call(options), calls.ended_count);
                // SAFETY: `target` owns the stream, or it is lent to this very call, or by a call
                // that is running on this thread.
                let start = || unsafe {
                    start_sources(
                        context,
                        target.stream,
                        at_hand,
                        watches_around,
                        timed,
                        ended_count,
                    )
                };
                let (mut calls, state, was_shut_down) = recorder.unlocked(calls, start);
                if let Some(call) = calls.open.get_mut(Some(key)).filter(|_| !was_shut_down) {
                    call.target = target;
                    call.state = state;
                }
                drop(calls);
                key
            }
        };
        let handle = CallHandle { recorder, key };
        if kind != Kind::Task {
            thread.top.set(Some(handle));
        }
        Some(handle)
    })
}

/// The spans that a call's launches belong to. A filtered or warm-up call leaves them to its callers.
#[cold]
fn stack_below(parent: Option<&OpenCall>, path: CallPath, is_counted: bool, skips: Skips) -> Stack {
    let callers = parent.map(|parent| parent.stack).unwrap_or_default();
    let is_warm_up = [skips.inherited, skips.own].contains(&Some(Untimed::Warmup));
    if is_counted && !is_warm_up { kernels::push(callers, path) } else { callers }
}

/// This reading makes no driver call, so it may be taken under the recorder's lock.
#[cold]
fn watch_all_devices(calls: &Calls, parent: Option<CallKey>) -> Option<MemoryWatch> {
    let memory = DeviceMemory::of_all_devices();
    memory.watch(watches_around(calls, parent, memory))
}

/// The number of enclosing calls that are watching this device's memory.
#[inline]
fn watches_around(calls: &Calls, parent: Option<CallKey>, memory: &DeviceMemory) -> u32 {
    let mut watches = calls.open.outwards(parent).filter_map(|(_, outer)| outer.state.memory());
    watches.find(|watch| ptr::eq(watch.on, memory)).map_or(0, |watch| watch.depth)
}

/// Reads the memory, records the start event and reads the clock, outside any lock.
///
/// # Safety
/// `stream` is alive, and is of `context`.
#[inline]
unsafe fn start_sources(
    context: &'static TrackedContext,
    stream: Result<StreamId, Untimed>,
    at_hand: Option<Box<EventTimer>>,
    watches_around: Option<u32>,
    call: TimedCall,
    ended_count: u64,
) -> State {
    let began_ns = call.stands_for.map(|_| clock::now());
    let mut memory: Option<MemoryWatch> = None;
    let mut watch_memory = || memory = watches_around.and_then(|count| context.memory.watch(count));
    let find_timer = |stream: StreamId| {
        Ok((stream, at_hand.map_or_else(|| recorder::find_timer(&context.timers), Ok)?))
    };
    let why = match stream.and_then(find_timer) {
        Ok((stream, mut timer)) => {
            timer.call = call;
            if config().keeps_timeline {
                timer.anchor_precisely();
            }
            if costs::wants_probe(began_ns.is_some(), ended_count) {
                timer.add_probe();
            }
            // The memory is read before the start event, to keep the reading out of the GPU time.
            // SAFETY: the caller vouches for the stream, and the timer is from its context's pool.
            match unsafe { timer.start(stream.stream, watch_memory) } {
                Ok(()) => {
                    let started_ns = clock::now();
                    timer.call.entered_ns = started_ns;
                    if let Some(began_ns) = began_ns {
                        costs::START.learn(started_ns.saturating_sub(began_ns));
                    }
                    return State::OnStream { started_ns, stream, timer, memory, has_inner: false };
                }
                Err(why) => {
                    timer.clear();
                    TimerPool::give_back(timer);
                    why
                }
            }
        }
        Err(why) => {
            watch_memory();
            why
        }
    };
    State::HostOnly { started_ns: clock::now(), why, memory }
}

/// Closes a call, on any thread.
#[inline]
pub(crate) fn exit(handle: CallHandle, ending: Ending) {
    thread::with(|thread| {
        let CallHandle { recorder, key } = handle;
        let mut calls = recorder.lock();
        let Some(closed) = calls.open.close(key, thread.top.get() == Some(handle)) else { return };
        let Closed { call, parent, child, returns_to_parent } = closed;
        if returns_to_parent {
            thread.top.set(parent.map(|key| CallHandle { recorder, key }));
        } else if child.is_some()
            && child.map(|key| CallHandle { recorder, key }) == thread.top.get()
        {
            make_sibling(&mut calls, child, parent);
        }

        let (end_stream, host_ns) = count_exit(thread, &mut calls, &call, parent, ending);
        let OpenCall { path, target, state, thread: began_on, .. } = call;
        let (started_ns, mut timer, memory) = match state {
            State::OnStream { started_ns, stream, mut timer, memory, has_inner } => {
                timer.call.host_ns = host_ns;
                (started_ns, Some((Queue::new(stream, began_on), timer, has_inner)), memory)
            }
            State::HostOnly { started_ns, memory: memory @ Some(_), .. } => {
                (started_ns, None, memory)
            }
            // `target` outlives the lock: dropping the last share of a stream calls the driver.
            _ => return recorder.finish_exit(calls),
        };

        let device = target.device();
        let end =
            timer.as_mut().zip(end_stream).map(|((_, timer, _), stream)| (&mut **timer, stream));
        // SAFETY: `count_exit` gives a stream only if it is still alive.
        let stop = || unsafe { stop_sources(end, memory, target) };
        let (mut calls, (recorded, used), was_shut_down) = recorder.unlocked(calls, stop);
        let recorded = recorded.map(|it| if was_shut_down { Err(Untimed::Unfinished) } else { it });
        if let Some(Err(reason)) = recorded {
            calls.samples.push((path, Sample::Untimed(reason)));
        }
        // What is allocated under capture comes from the graph, not from the pool.
        let has_figures =
            !matches!(ending, Ending::Dropped(_)) && recorded != Some(Err(Untimed::Captured));
        if let Some(used) = used.filter(|_| has_figures) {
            add_memory(&mut calls, path, used, device, started_ns);
        }
        match timer {
            Some((queue, timer, has_inner)) if !was_shut_down => {
                let call = PendingCall {
                    path,
                    queue,
                    timer,
                    has_end: recorded == Some(Ok(())),
                    key: has_inner.then_some(key),
                    outer: calls.open.add_timed_inner_call(parent, queue),
                    order: calls.ended_count,
                };
                calls.ended_count += 1;
                calls.ended.push(call);
                recorder.finish_exit(calls);
            }
            _ => recorder.finish_exit(calls),
        }
    });
}

/// Counts a call that has just been closed, with its host time. Gives the stream to record its end
/// on, if it is to have a GPU time, and that host time.
#[inline]
fn count_exit(
    thread: &ThreadState,
    calls: &mut Calls,
    call: &OpenCall,
    parent: Option<CallKey>,
    ending: Ending,
) -> (Option<StreamId>, u64) {
    let (started_ns, stream): (Option<u64>, Result<StreamId, Option<Untimed>>) =
        match (&call.state, ending) {
            (State::Filtered, _) => (None, Err(None)),
            (&State::Skipped(reason), _) | (_, Ending::Dropped(reason)) => {
                (None, Err(Some(reason)))
            }
            (&State::HostOnly { started_ns, why, .. }, _) => (Some(started_ns), Err(Some(why))),
            (&State::OnStream { started_ns, .. }, _) => {
                let has_moved = ending == Ending::Moved || call.thread != thread.id();
                let stream = choice::stream_at_exit(thread, &calls.open, &call.target, has_moved);
                (Some(started_ns), stream.map_err(Some))
            }
        };
    let total_ns = started_ns.map(|started_ns| clock::now().saturating_sub(started_ns));
    // A call without a time of its own hands on the time of the calls inside it.
    if let Some(parent) = calls.open.get_mut(parent) {
        parent.inner_host_ns =
            parent.inner_host_ns.saturating_add(total_ns.unwrap_or(call.inner_host_ns));
    }
    if call.was_seen_open {
        calls.samples.push((call.path, Sample::NoLongerOpen));
    }
    if stream != Err(None) {
        let host = total_ns.map(|total_ns| Durations::new(total_ns, call.inner_host_ns));
        let (choice, untimed) = (call.target.choice, stream.err().flatten());
        calls.samples.push((call.path, Sample::Exited { choice, host, untimed }));
        if std::thread::panicking() && !call.began_in_panic {
            calls.samples.push((call.path, Sample::Panicked));
        }
    }
    if let (Some(start_ns), Some(duration_ns), true) =
        (started_ns, total_ns, config().keeps_timeline)
    {
        calls
            .samples
            .push((call.path, Sample::RanOnHost { thread: call.thread, start_ns, duration_ns }));
    }
    (stream.ok(), total_ns.unwrap_or(0))
}

/// Records the end event, reads the memory and lets go of the stream, outside any lock.
///
/// # Safety
/// The stream in `end` is alive while `target` is, and is of the timer's context.
#[inline]
unsafe fn stop_sources(
    end: Option<(&mut EventTimer, StreamId)>,
    memory: Option<MemoryWatch>,
    target: Target,
) -> (Option<Result<(), Untimed>>, Option<MemoryUse>) {
    // SAFETY: the caller vouches for the stream, and `target` is dropped only below.
    let recorded = end.map(|(timer, stream)| unsafe { timer.stop(stream.stream) });
    let used = memory.and_then(MemoryWatch::finish);
    drop(target);
    (recorded, used)
}

#[inline]
fn add_memory(
    calls: &mut Calls,
    path: CallPath,
    used: MemoryUse,
    device: Option<u32>,
    started_ns: u64,
) {
    calls.samples.push((path, Sample::Memory(used)));
    if let Some(device) = device.filter(|_| config().keeps_timeline) {
        for (at_ns, used_bytes) in [(started_ns, used.at_entry), (clock::now(), used.at_exit)] {
            calls.samples.push((path, Sample::MemoryAt { device, at_ns, used_bytes }));
        }
    }
}

/// Moves the innermost call out of the call that has just closed beneath it, to `parent`.
///
/// In `guard = span!(…)` the new span opens before the old one closes. It was never meant to be
/// inside it, and without this a loop of them would be one endless recursion.
#[cold]
fn make_sibling(calls: &mut Calls, key: Option<CallKey>, parent: Option<CallKey>) {
    let Calls { open, sampler, samples, .. } = calls;
    let Plan { path: outer_path, skips, .. } = Plan::inherited(open, parent);
    let Some(call) = open.get(key) else { return };
    let path = match call.state {
        State::Filtered => outer_path,
        // Once calls have run inside it, they are in the tree under the path that it had.
        _ if call.inner_host_ns > 0 => call.path,
        _ => {
            CallPath { resets: call.path.resets, ..sampler.path(open, parent, call.path.row_key()) }
        }
    };
    let skips = Skips { own: call.skips.own, ..skips };
    let is_counted = !matches!(call.state, State::Filtered);
    let stack = kernels::is_on().then(|| stack_below(open.get(parent), path, is_counted, skips));
    let Some(call) = open.get_mut(key) else { return };
    if std::mem::take(&mut call.was_seen_open) {
        samples.push((call.path, Sample::NoLongerOpen));
    }
    call.path = path;
    call.stack = stack.unwrap_or_default();
    call.skips = skips;
}
