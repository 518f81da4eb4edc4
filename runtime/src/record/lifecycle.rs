//! A call's entry and its exit.
//!
//! Each does its bookkeeping under the recorder's lock. That is all that a call costs unless it is
//! measured on a device, which takes it on to `sources.rs`.

use super::{
    choice,
    open::{Closed, Kind, OpenCall, OpenCalls, Skips, State},
    recorder::{CallHandle, Calls},
    sampling::Plan,
    sources::{self, Exit, Running},
    switch,
    target::CallKey,
    thread::{Inside, ThreadState},
};
use crate::{
    call::{Named, Options},
    config::{MemoryMode, config},
    registry::{LabelId, Site},
    report::Untimed,
    source::{
        clock,
        kernels::{self, Stack},
    },
    stats::{CallPath, Durations, RowKey, Sample, Samples},
    stream::StreamOwner,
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
    let (id, is_counted, top) = (thread.id(), site.is_admitted(), thread.top.get());
    let recorder = top.map_or_else(|| thread.recorder(), |top| top.recorder);
    let top = top.map(|top| top.key);
    let (mut calls, target) = choice::choose(thread, recorder, top, site, stream);
    // Checked again under the lock, so that no span slips in behind a shutdown.
    if !switch::is_on() {
        drop(calls);
        return None;
    }

    let Calls { open, sampler, samples, .. } = &mut *calls;
    let parent = open.innermost(top);
    let plan = match is_counted {
        true => sampler.plan(
            open,
            parent,
            RowKey { site, label, device: target.device() },
            &target,
            options,
        ),
        false => Plan::inherited(open, parent),
    };
    let Plan { path, skips, .. } = plan;
    if let Some(name) = options.clues.other_stream.filter(|_| is_counted) {
        samples.push((path, Sample::OtherStream(name)));
    }
    if open.is_full() {
        let (choice, untimed) = (target.choice, Some(Untimed::Overflow));
        samples
            .extend(is_counted.then_some((path, Sample::Exited { choice, host: None, untimed })));
        recorder.finish_exit(calls);
        return None;
    }

    let stack = kernels::is_on().then(|| stack_below(open.get(parent), path, is_counted, skips));
    let wants_memory = || options.memory && config().memory != MemoryMode::Off;
    let (key, call) = open.open(top, kind);
    let handle = CallHandle { recorder, key };
    call.kind = kind;
    call.thread = id;
    call.path = path;
    call.stack = stack.unwrap_or_default();
    call.skips = skips;
    call.lends_to = (kind == Kind::Function).then_some(id);
    call.inner_host_ns = 0;
    call.was_seen_open = false;
    call.began_in_panic = std::thread::panicking();
    if kind != Kind::Task {
        thread.top.set(Some(handle));
    }
    match (plan.why_skipped, target.context) {
        _ if !is_counted => call.state = State::Filtered,
        (Some(reason), _) => call.state = State::Skipped(reason),
        (None, None) => {
            let why = target.stream.err().unwrap_or(Untimed::NoDevice);
            call.state = State::HostOnly { started_ns: clock::now(), why, memory: None };
        }
        (None, Some(context)) => {
            call.state = State::Skipped(Untimed::Unfinished);
            call.target = target.without_stream();
            // SAFETY: `target` owns the stream, or it is lent to this very call, or by a call that is
            // running on this thread.
            unsafe {
                sources::start(
                    handle,
                    calls,
                    target,
                    context,
                    plan.timed_call(options),
                    wants_memory(),
                )
            };
            return Some(handle);
        }
    }
    call.target = target;
    if stack.is_some() && matches!(call.state, State::HostOnly { .. }) && wants_memory() {
        sources::watch_all_devices(&mut calls, key);
    }
    Some(handle)
}

/// Closes a call, on any thread.
#[inline]
pub(crate) fn exit(handle: CallHandle, ending: Ending, inside: &Inside) {
    let (thread, CallHandle { recorder, key }) = (inside.thread(), handle);
    let mut calls = recorder.lock();
    let Calls { open, samples, .. } = &mut *calls;
    let Some(call) = open.get(Some(key)) else { return };
    // Under a budget nearly every call ends so: it has no time, and nothing else to report.
    if let (&State::Skipped(why), false, false) =
        (&call.state, call.was_seen_open, std::thread::panicking())
    {
        let exited = Sample::Exited { choice: call.target.choice, host: None, untimed: Some(why) };
        samples.push((call.path, exited));
        let _owner = close(thread, &mut calls, handle, None);
        return recorder.finish_exit(calls);
    }
    let exit = count_exit(thread, open, samples, key, call, ending);
    let running = open.get_mut(Some(key)).and_then(Running::take_from);
    let owner = close(thread, &mut calls, handle, exit.host_ns);
    if let Some(running) = running {
        // SAFETY: `count_exit` gives the call's stream only if it is still alive.
        calls = unsafe { sources::stop(handle, calls, running, owner, exit) };
    }
    recorder.finish_exit(calls);
}

/// Takes a call out of its stack, moves this thread's top if need be, and gives the owner of its
/// stream. That must outlive the lock, since dropping the last share of a stream calls the driver.
#[inline(always)]
fn close(
    thread: &ThreadState,
    calls: &mut Calls,
    handle: CallHandle,
    host_ns: Option<u64>,
) -> Option<StreamOwner> {
    let handle_of = |key: CallKey| CallHandle { key, ..handle };
    let Closed { owner, parent, child, returns_to_parent } =
        calls.open.close(handle.key, host_ns, thread.top.get() == Some(handle));
    if returns_to_parent {
        thread.top.set(parent.map(handle_of));
    } else if child.is_some() && child.map(handle_of) == thread.top.get() {
        make_sibling(calls, child, parent);
    }
    owner
}

/// Counts a call that is closing, with its host time, and decides on its end event.
#[inline]
fn count_exit(
    thread: &ThreadState,
    open: &OpenCalls,
    samples: &mut Samples,
    key: CallKey,
    call: &OpenCall,
    ending: Ending,
) -> Exit {
    let (started_ns, end_on) = match (&call.state, ending) {
        (State::Filtered, _) => (None, None),
        (&State::Skipped(why), _) | (_, Ending::Dropped(why)) => (None, Some(Err(why))),
        (&State::HostOnly { started_ns, why, .. }, _) => (Some(started_ns), Some(Err(why))),
        (&State::OnStream { started_ns, .. }, _) => {
            let has_moved = ending == Ending::Moved || call.thread != thread.id();
            (Some(started_ns), Some(choice::stream_at_exit(thread, open, &call.target, has_moved)))
        }
    };
    let host_ns = started_ns.map(|started_ns| clock::now().saturating_sub(started_ns));

    let mut add = |sample: Sample| samples.push((call.path, sample));
    if call.was_seen_open {
        add(Sample::NoLongerOpen);
    }
    if let Some(end_on) = end_on {
        let host = host_ns.map(|total_ns| Durations::new(total_ns, call.inner_host_ns));
        add(Sample::Exited { choice: call.target.choice, host, untimed: end_on.err() });
        if std::thread::panicking() && !call.began_in_panic {
            add(Sample::Panicked);
        }
    }
    if let Some((start_ns, duration_ns)) =
        started_ns.zip(host_ns).filter(|_| config().keeps_timeline)
    {
        add(Sample::RanOnHost { thread: call.thread, start_ns, duration_ns });
    }
    let end_on = end_on.and_then(Result::ok);
    Exit { parent: open.parent_of(key), host_ns, end_on }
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

/// The spans that a call's launches belong to. A filtered or warm-up call leaves them to its callers.
#[cold]
fn stack_below(parent: Option<&OpenCall>, path: CallPath, is_counted: bool, skips: Skips) -> Stack {
    let callers = parent.map(|parent| parent.stack).unwrap_or_default();
    let is_warm_up = [skips.inherited, skips.own].contains(&Some(Untimed::Warmup));
    if is_counted && !is_warm_up { kernels::push(callers, path) } else { callers }
}
