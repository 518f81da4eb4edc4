//! A call's entry and its exit.
//!
//! Each does its bookkeeping under the recorder's lock. That is all that a call costs unless it is
//! measured on a device, which takes it on to `sources.rs`. Most calls that are sampled out never
//! come here: see `shortcut.rs`.

use std::{mem, sync::atomic::Ordering::Relaxed};

use super::{
    choice,
    open::{Handed, Kind, OpenCall, OpenCalls, Running, State},
    parent,
    recorder::{CallHandle, Calls, Recorder},
    sampling, shortcut, sources, switch,
    thread::{self, Inside, ThreadState},
};
use crate::{
    call::{Named, Options},
    config::config,
    registry::{LabelId, Site},
    report::Untimed,
    source::{clock, kernels},
    stats::{CallKey, CallPath, Clock, Durations, Sample, Samples},
    sync::MutexGuard,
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
    stream: &mut Named<'_>,
    options: &Options,
    kind: Kind,
    inside: &Inside,
) -> Option<CallHandle> {
    let thread = inside.thread();
    let is_counted = site.is_admitted();
    thread.open_frames();
    let CallHandle { recorder, key: top } = thread.top();
    let (mut calls, mut call) = choice::new_call(thread, recorder, top, kind, site, stream);
    // Checked again under the lock, so that no span slips in behind a shutdown.
    if !switch::is_on() {
        return turn_away(recorder, calls, call);
    }

    let Calls { open, samples, .. } = &mut *calls;
    let mut is_measured = false;
    if is_counted && let Some(mut local) = thread.local() {
        match local.planner.plan(&mut call, open, site, label, options) {
            Ok(()) => is_measured = true,
            Err(why) => {
                call.state = State::Skipped(why);
                if why == Untimed::SampledOut {
                    site.turns.note_left_out();
                }
            }
        }
        if let Some(name) = options.clues.other_stream {
            samples.push((call.path, Sample::OtherStream(name)));
        }
    }
    if open.are_too_many() {
        if is_counted {
            calls.count_skipped(&call, Untimed::Overflow);
        }
        return turn_away(recorder, calls, call);
    }
    if kernels::is_on() {
        set_kernel_stack(&mut call, open, is_counted);
        if kind != Kind::Task {
            kernels::turn(call.thread, call.stack);
        }
    }
    if call.handed == Handed::PassesOn && is_measured {
        parent::pause_callers(&mut call, open, true);
    }
    let handle = CallHandle { recorder, key: call.key };
    if kind != Kind::Task {
        thread.top.set(Some(handle));
    }
    match (is_measured, call.target.context) {
        (false, _) => open.push(call, top),
        (true, None) => sources::start_on_host(handle, calls, call, top, options),
        (true, Some(context)) => {
            open.push(call, top);
            // SAFETY: the call owns its stream, or it is lent to this very call, or by a call that is
            // running on this thread.
            unsafe { sources::start(handle, calls, context, options) };
        }
    }
    Some(handle)
}

/// Gives up a call that may not be opened.
#[cold]
fn turn_away(
    recorder: &Recorder,
    calls: MutexGuard<Calls>,
    call: Box<OpenCall>,
) -> Option<CallHandle> {
    recorder.recycle_and_unlock(calls, call);
    None
}

/// Closes a call, on any thread.
#[inline]
pub(crate) fn exit(CallHandle { recorder, key }: CallHandle, ending: Ending, inside: &Inside) {
    inside.thread().open_frames();
    let mut calls = recorder.lock();
    let key = shortcut::key_once_opened(key, &mut calls);
    let Some(mut call) = key.and_then(|key| calls.open.take(key)) else { return };
    let host_ns = match (&call.state, ending) {
        (State::Filtered, _) => None,
        (&State::Skipped(why), _) => {
            calls.count_skipped(&call, why);
            note_how_it_ended(&mut calls.samples, &mut call);
            None
        }
        (
            &State::Measured(Running { started_ns, timer: Err(why), memory: None }),
            Ending::Returned,
        ) => count_exit(&mut calls, &mut call, Some(started_ns), Some(why)),
        _ => return stop_and_exit(inside.thread(), recorder, calls, call, ending),
    };
    leave_stack(inside.thread(), recorder, &mut calls, &mut call, host_ns);
    recorder.recycle_and_unlock(calls, call);
}

/// Closes a call that may have more to stop than the host's clock.
#[inline(always)]
fn stop_and_exit(
    thread: &ThreadState,
    recorder: &'static Recorder,
    mut calls: MutexGuard<'static, Calls>,
    mut call: Box<OpenCall>,
    ending: Ending,
) {
    let State::Measured(running) = &call.state else {
        unreachable!("`exit` has closed the others")
    };
    let end_on = match (ending, &running.timer) {
        (Ending::Dropped(why), _) | (_, &Err(why)) => Err(why),
        _ => choice::stream_at_exit(thread, &calls.open, &call, ending == Ending::Moved),
    };
    let started_ns = (!matches!(ending, Ending::Dropped(_))).then_some(running.started_ns);
    let host_ns = count_exit(&mut calls, &mut call, started_ns, end_on.err());
    leave_stack(thread, recorder, &mut calls, &mut call, host_ns);
    // SAFETY: `stream_at_exit` gives the call's stream only if it is still alive.
    let calls = unsafe { sources::stop(recorder, calls, &mut call, host_ns, end_on.ok()) };
    recorder.recycle_and_unlock(calls, call);
}

/// Counts a call that is closing, and gives its host time if it has a start.
#[inline(always)]
fn count_exit(
    calls: &mut Calls,
    call: &mut OpenCall,
    started_ns: Option<u64>,
    untimed: Option<Untimed>,
) -> Option<u64> {
    let host = started_ns.map(|started_ns| {
        let now_ns = clock::now();
        Durations::new(now_ns.saturating_sub(started_ns), call.inner_host_ns_at(now_ns))
    });
    let host_ns = host.map(|host| host.total_ns);
    calls.samples.push((call.path, Sample::Exited { choice: call.target.choice, host, untimed }));
    if let Some(host_ns) = host_ns.filter(|_| call.weights.is_weighed) {
        count_weight(calls, call, host_ns);
    }
    let samples = &mut calls.samples;
    note_how_it_ended(samples, call);
    if let (Some(start_ns), Some(duration_ns)) = (started_ns, host_ns)
        && config().keeps_timeline
    {
        samples.push((call.path, Sample::RanOnHost { thread: call.thread, start_ns, duration_ns }));
    }
    host_ns
}

#[cold]
fn count_weight(Calls { open, samples, .. }: &mut Calls, call: &mut OpenCall, ns: u64) {
    let outer = open.search(call.parent, |it| (it.queue() == call.queue()).then_some(it.path.node));
    call.weights.outer_node = outer.unwrap_or(CallPath::ROOT.node);
    samples.push((call.path, Sample::StandsFor(call.weights, Clock::Host, ns)));
    thread::with(|thread| {
        if let Some(mut local) = thread.local().filter(|_| call.thread == thread.id()) {
            local.planner.learn(call, ns);
        }
    });
}

/// Takes back a report's count of the call as open, and notes a panic that began inside it.
#[inline(always)]
fn note_how_it_ended(samples: &mut Samples, call: &mut OpenCall) {
    if call.was_seen_open {
        call.was_seen_open = false;
        samples.push((call.path, Sample::NoLongerOpen));
    }
    if std::thread::panicking() && !call.began_in_panic {
        samples.push((call.path, Sample::Panicked));
    }
}

/// Takes a call out of its stack, and moves this thread's top if need be.
#[inline(always)]
fn leave_stack(
    thread: &ThreadState,
    recorder: &'static Recorder,
    calls: &mut Calls,
    call: &mut OpenCall,
    host_ns: Option<u64>,
) {
    let handle = |key: CallKey| Some(CallHandle { recorder, key });
    // A call without a time of its own hands on the time of the calls inside it.
    let mut covered_ns = host_ns.unwrap_or(call.inner_host_ns);
    if call.handed == Handed::Pauses {
        parent::pause_callers(call, &mut calls.open, false);
        covered_ns = 0;
    }
    if thread.top.get() == handle(call.key) {
        calls.open.pop(call, covered_ns);
        thread.top.set(handle(call.parent));
        if kernels::is_on() {
            turn_from(thread, recorder, &calls.open, call);
        }
        return;
    }
    let child = calls.open.unlink(call, covered_ns);
    if call.kind == Kind::Free {
        recorder.is_disturbed.store(true, Relaxed);
    }
    close_kernel_stack(call);
    if call.kind == Kind::Function {
        thread.top.set(handle(call.parent));
    } else if let Some(child) = child.filter(|&child| thread.top.get() == handle(child)) {
        make_sibling(calls, child, call);
    }
    if kernels::is_on() {
        turn_from(thread, recorder, &calls.open, call);
    }
}

/// Moves the innermost call out of the call that has just closed beneath it.
///
/// In `guard = span!(…)` the new span opens before the old one closes. It was never meant to be
/// inside it, and without this a loop of them would be one endless recursion.
#[cold]
fn make_sibling(Calls { open, samples, .. }: &mut Calls, key: CallKey, ended: &OpenCall) {
    let Some(mut call) = open.take(key) else { return };
    let (path, parent) = (call.path, open.innermost(call.parent));
    if mem::take(&mut call.was_seen_open) {
        samples.push((path, Sample::NoLongerOpen));
    }
    call.parent = parent.key;
    call.skip = parent.skip.or(call.own_skip);
    let every = parent.nest.every * call.nest.every / ended.nest.every;
    (call.nest, call.nest.every) = (parent.nest, every);
    let is_counted = !matches!(call.state, State::Filtered);
    // Once calls have run inside a counted call, they are in the tree under the path that it had.
    if !is_counted || call.inner_host_ns == 0 {
        call.path = parent.path;
    }
    if is_counted && call.inner_host_ns == 0 {
        let inside_parent = CallPath::below(call.path.node, path.row_key());
        sampling::descend(&mut call, inside_parent, open);
        call.path.resets = path.resets;
    }
    if kernels::is_on() {
        set_kernel_stack(&mut call, open, is_counted);
    }
    let top = call.parent;
    open.push(call, top);
}

/// Notes the spans that a call's launches belong to. A filtered or warm-up call leaves them to its
/// callers.
#[cold]
fn set_kernel_stack(call: &mut OpenCall, open: &OpenCalls, is_counted: bool) {
    let callers = open.innermost(call.parent).stack;
    let is_warm_up = [call.skip, call.own_skip].contains(&Some(Untimed::Warmup));
    close_kernel_stack(call);
    call.is_in_stack = is_counted && !is_warm_up;
    call.stack = match call.is_in_stack {
        true => kernels::call_opened(callers, call.path, call.queue().ok()),
        false => callers,
    };
}

fn close_kernel_stack(call: &mut OpenCall) {
    if mem::take(&mut call.is_in_stack) {
        kernels::call_closed(call.stack);
    }
}

/// Tells the kernels mode which span is innermost now that `call` has ended.
#[cold]
fn turn_from(thread: &ThreadState, recorder: &Recorder, open: &OpenCalls, call: &mut OpenCall) {
    close_kernel_stack(call);
    if let Some(top) = thread.top.get().filter(|top| std::ptr::eq(top.recorder, recorder)) {
        kernels::turn(thread.id(), open.innermost(top.key).stack);
    }
}
