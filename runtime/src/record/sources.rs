//! The part of an entry and of an exit that uses the sources of figures: events and memory.
//!
//! Each lets go of the recorder's lock once, and owns all that it uses meanwhile. That is the place
//! for another source to start and stop.

use std::{mem, ptr};

use super::{
    open::{OpenCall, State},
    pending::PendingCall,
    recorder::{self, CallHandle, Calls},
    target::{CallKey, Target},
};
use crate::{
    config::config,
    driver::StreamId,
    report::Untimed,
    source::{
        clock,
        contexts::TrackedContext,
        costs,
        events::{EventTimer, TimerPool},
        memory::{DeviceMemory, MemoryWatch},
    },
    stats::{CallPath, MemoryUse, Queue, Sample, TimedCall},
    stream::StreamOwner,
    sync::MutexGuard,
};

/// Reads the memory and records the start event of a call that has just been opened, and then gives
/// it its target and its state. Until then it holds nothing, and counts as unfinished.
///
/// # Safety
/// The target's stream is alive, and is of `context`.
#[inline]
pub(super) unsafe fn start(
    CallHandle { recorder, key }: CallHandle,
    mut calls: MutexGuard<'static, Calls>,
    target: Target,
    context: &'static TrackedContext,
    timed: TimedCall,
    wants_memory: bool,
) {
    let at_hand = target.stream.ok().and_then(|_| calls.timers.take(&context.timers));
    let watches = wants_memory.then(|| watches_around(&calls, Some(key), context.memory));
    let wants_probe = costs::wants_probe(timed.stands_for.is_some(), calls.ended_count);

    let (mut calls, state, was_shut_down) = recorder.unlocked(calls, || {
        let began_ns = timed.stands_for.map(|_| clock::now());
        let mut memory: Option<MemoryWatch> = None;
        let mut watch_memory = || memory = watches.and_then(|count| context.memory.watch(count));
        let find_timer = || at_hand.map_or_else(|| recorder::find_timer(&context.timers), Ok);
        let (stream, mut timer) = match target.stream.and_then(|id| Ok((id, find_timer()?))) {
            Ok(found) => found,
            Err(why) => {
                watch_memory();
                return State::HostOnly { started_ns: clock::now(), why, memory };
            }
        };
        timer.prepare(timed, wants_probe);
        let before_record = || {
            watch_memory();
            if let Some(began_ns) = began_ns {
                costs::BEFORE_RECORD.learn(clock::now().saturating_sub(began_ns));
            }
        };
        // The memory is read before the start event, to keep the reading out of the GPU time.
        // SAFETY: the caller vouches for the stream, and the timer is from its context's pool.
        if let Err(why) = unsafe { timer.start(stream.stream, before_record) } {
            timer.clear();
            TimerPool::give_back(timer);
            return State::HostOnly { started_ns: clock::now(), why, memory };
        }
        let started_ns = clock::now();
        timer.call.entered_ns = started_ns;
        State::OnStream { started_ns, stream, timer, memory, has_inner: false }
    });

    if let Some(call) = calls.open.get_mut(Some(key)).filter(|_| !was_shut_down) {
        call.target = target;
        call.state = state;
    }
    // After a shutdown the two are dropped instead, which calls the driver.
    drop(calls);
}

/// What an exit has settled by the time that the sources stop.
pub(super) struct Exit {
    pub parent: Option<CallKey>,
    /// Absent for a call that was discarded, and so has no figures at all.
    pub host_ns: Option<u64>,
    /// The stream to record the end on, if the call is to have a GPU time.
    pub end_on: Option<StreamId>,
}

/// The sources that a closing call has running.
pub(super) struct Running {
    path: CallPath,
    device: Option<u32>,
    started_ns: u64,
    memory: Option<MemoryWatch>,
    /// With its queue, and whether a call inside it was timed on that.
    timed: Option<(Box<EventTimer>, Queue, bool)>,
}

impl Running {
    #[inline(always)]
    pub fn take_from(call: &mut OpenCall) -> Option<Self> {
        if !matches!(call.state, State::OnStream { .. } | State::HostOnly { memory: Some(_), .. }) {
            return None;
        }
        let (started_ns, memory, timed) = match mem::replace(&mut call.state, State::Filtered) {
            State::OnStream { started_ns, stream, timer, memory, has_inner } => {
                (started_ns, memory, Some((timer, Queue::new(stream, call.thread), has_inner)))
            }
            State::HostOnly { started_ns, memory, .. } => (started_ns, memory, None),
            State::Filtered | State::Skipped(_) => return None,
        };
        Some(Self { path: call.path, device: call.target.device(), started_ns, memory, timed })
    }
}

/// Records the end event and reads the memory of a call that has just been closed, lets go of its
/// stream, and queues it until the GPU is done.
///
/// # Safety
/// `exit.end_on` is the call's own stream, and is alive while `owner` is.
#[inline]
pub(super) unsafe fn stop(
    CallHandle { recorder, key }: CallHandle,
    calls: MutexGuard<'static, Calls>,
    Running { path, device, started_ns, memory, mut timed }: Running,
    owner: Option<StreamOwner>,
    exit: Exit,
) -> MutexGuard<'static, Calls> {
    let (mut calls, (mut recorded, used), was_shut_down) = recorder.unlocked(calls, || {
        let recorded = timed.as_mut().zip(exit.end_on).map(|((timer, ..), stream)| {
            timer.call.host_ns = exit.host_ns.unwrap_or(0);
            // SAFETY: the caller vouches for the stream, and `owner` is dropped only below.
            unsafe { timer.stop(stream.stream) }
        });
        let used = memory.and_then(MemoryWatch::finish);
        drop(owner);
        (recorded, used)
    });

    if was_shut_down {
        drop(calls);
        timed = None;
        recorded = recorded.and(Some(Err(Untimed::Unfinished)));
        calls = recorder.lock();
    }
    if let Some(Err(reason)) = recorded {
        calls.samples.push((path, Sample::Untimed(reason)));
    }
    // What is allocated under capture comes from the graph, not from the pool.
    if let Some(used) =
        used.filter(|_| exit.host_ns.is_some() && recorded != Some(Err(Untimed::Captured)))
    {
        add_memory(&mut calls, path, used, device, started_ns);
    }
    if let Some((timer, queue, has_inner)) = timed {
        let call = PendingCall {
            path,
            queue,
            timer,
            has_end: recorded == Some(Ok(())),
            key: has_inner.then_some(key),
            outer: calls.open.add_timed_inner_call(exit.parent, queue),
            order: calls.ended_count,
        };
        calls.ended_count += 1;
        calls.ended.push(call);
    }
    calls
}

/// In the kernels mode, watches the memory of a call that has no device. This reading makes no
/// driver call, so it may be taken under the recorder's lock.
#[cold]
pub(super) fn watch_all_devices(calls: &mut Calls, key: CallKey) {
    let all = DeviceMemory::of_all_devices();
    let watch = all.watch(watches_around(calls, Some(key), all));
    if let Some(OpenCall { state: State::HostOnly { memory, .. }, .. }) =
        calls.open.get_mut(Some(key))
    {
        *memory = watch;
    }
}

/// The number of calls from `innermost` outwards that are watching this device's memory.
#[inline]
fn watches_around(calls: &Calls, innermost: Option<CallKey>, memory: &DeviceMemory) -> u32 {
    let mut watches = calls.open.outwards(innermost).filter_map(|(_, outer)| outer.state.memory());
    watches.find(|watch| ptr::eq(watch.on, memory)).map_or(0, |watch| watch.depth)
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
