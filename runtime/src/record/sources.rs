//! The part of an entry and of an exit that uses the sources of figures: the clock, events and memory.
//!
//! `start` and `stop` each let go of the recorder's lock once, and own all that they use meanwhile.
//! That is the place for another source to start and stop.

use std::mem;

use super::{
    open::{OpenCall, OpenCalls, Running, State},
    recorder::{self, CallHandle, Calls, Recorder},
};
use crate::{
    call::Options,
    config::{MemoryMode, config},
    driver::StreamId,
    report::Untimed,
    source::{
        clock,
        contexts::TrackedContext,
        costs,
        events::{EventTimer, TimerPool},
        kernels,
        memory::{DeviceMemory, MemoryWatch},
    },
    stats::{CallKey, GpuTime, Sample, Workload},
    sync::MutexGuard,
};

/// Opens and starts a call that has no device, in the stack whose top is `top`.
#[inline]
pub(super) fn start_on_host(
    handle: CallHandle,
    mut calls: MutexGuard<'static, Calls>,
    mut call: Box<OpenCall>,
    top: CallKey,
    options: &Options,
) {
    let timer = Err(call.target.stream.err().unwrap_or(Untimed::NoDevice));
    call.state = State::Measured(Running { started_ns: clock::now(), timer, memory: None });
    calls.open.push(call, top);
    if kernels::is_on() && wants_memory(options) {
        watch_all_devices(handle, calls);
    }
}

/// Only the kernels mode knows of memory without a context.
#[cold]
fn watch_all_devices(CallHandle { recorder, key }: CallHandle, mut calls: MutexGuard<Calls>) {
    let count = watches(&mut calls.open, key, DeviceMemory::ALL_DEVICES);
    let watch = || DeviceMemory::of(DeviceMemory::ALL_DEVICES).watch(count);
    let (mut calls, watch, was_shut_down) = recorder.unlocked(calls, watch);
    if let Some(running) = calls.open.get_mut(key).and_then(OpenCall::running) {
        running.memory = watch.filter(|_| !was_shut_down);
    }
}

/// Reads the memory and records the start event of a call that has just been opened. Until that is
/// done, the call counts as unfinished.
///
/// # Safety
/// The call's stream is of `context`. It is alive for as long as the call's owner is, or without one
/// until this returns.
#[inline(always)]
pub(super) unsafe fn start(
    CallHandle { recorder, key }: CallHandle,
    mut calls: MutexGuard<'static, Calls>,
    context: &'static TrackedContext,
    options: &Options,
) {
    let Some(call) = calls.open.get_mut(key) else { return };
    call.state = State::Skipped(Untimed::Unfinished);
    let (owner, queue) = (call.owner.take(), call.queue());
    let (parent, is_under_budget) = (call.parent, call.weights.is_under_budget);
    let at_hand = queue.ok().and_then(|_| calls.timers.take(&context.timers));
    let watches = wants_memory(options).then(|| watches(&mut calls.open, parent, context.device));
    let wants_probe = costs::wants_probe(is_under_budget, calls.ended_count);

    let mut memory: Option<MemoryWatch> = None;
    let (mut calls, mut timer, was_shut_down) = recorder.unlocked(calls, || {
        let began_ns = is_under_budget.then(clock::now);
        let mut watch_memory = || memory = watches.and_then(|count| context.memory.watch(count));
        let find_timer = || at_hand.map_or_else(|| recorder::find_timer(&context.timers), Ok);
        let found = queue.and_then(|queue| Ok((queue, find_timer()?)));
        let (queue, mut timer) = found.inspect_err(|_| watch_memory())?;
        timer.call.queue = queue;
        timer.prepare(wants_probe);
        // The memory is read before the start event, to keep the reading out of the GPU time.
        let before_record = || {
            watch_memory();
            if let Some(began_ns) = began_ns {
                costs::BEFORE_RECORD.learn(clock::now().saturating_sub(began_ns));
            }
        };
        // SAFETY: the caller vouches for the stream, and the timer is from its context's pool.
        if let Err(why) = unsafe { timer.start(queue.stream.stream, before_record) } {
            timer.clear();
            TimerPool::give_back(timer);
            return Err(why);
        }
        Ok(timer)
    });

    if let Some(call) = calls.open.get_mut(key).filter(|_| !was_shut_down) {
        if let Ok(EventTimer { call: timed, .. }) = timer.as_deref_mut() {
            (timed.key, timed.has_inner) = (key, false);
            timed.workload = Workload { flops: options.flops, bytes: options.bytes };
        }
        call.owner = owner;
        call.state = State::Measured(Running { started_ns: clock::now(), timer, memory });
    }
    // After a shutdown the owner and the timer are dropped instead, which calls the driver.
    drop(calls);
}

/// Records the end event and reads the memory of a call that has just been closed, lets go of its
/// stream, and queues its timer until the GPU is done.
///
/// A call that was discarded has no `host_ns`, and one that is to have no GPU time no `end_on`.
///
/// # Safety
/// `end_on` is the call's own stream, and is alive while its owner is.
#[inline]
pub(super) unsafe fn stop(
    recorder: &'static Recorder,
    calls: MutexGuard<'static, Calls>,
    call: &mut OpenCall,
    host_ns: Option<u64>,
    end_on: Option<StreamId>,
) -> MutexGuard<'static, Calls> {
    let OpenCall { state: State::Measured(running), owner, path, parent, target, weights, .. } =
        call
    else {
        unreachable!("only a measured call is stopped");
    };
    let (path, started_ns) = (*path, running.started_ns);
    let mut timer = mem::replace(&mut running.timer, Err(Untimed::Unfinished)).ok();
    if let Some(timer) = &mut timer {
        timer.call.weights = *weights;
    }
    let (mut calls, (mut recorded, used), was_shut_down) = recorder.unlocked(calls, || {
        // SAFETY: the caller vouches for the stream, and `owner` is dropped only below.
        let recorded = timer.as_mut().zip(end_on).map(|(it, on)| unsafe { it.stop(on.stream) });
        let used = running.memory.take().and_then(MemoryWatch::finish);
        *owner = None;
        (recorded, used)
    });

    if was_shut_down {
        drop(calls);
        timer = None;
        recorded = recorded.and(Some(Err(Untimed::Unfinished)));
        calls = recorder.lock();
    }
    let Calls { open, samples, ended, ended_count, .. } = &mut *calls;
    if let Some(Err(reason)) = recorded {
        samples.push((path, Sample::Untimed(reason)));
    }
    // What is allocated under capture comes from the graph, not from the pool.
    if let Some(used) =
        used.filter(|_| host_ns.is_some() && recorded != Some(Err(Untimed::Captured)))
    {
        samples.push((path, Sample::Memory(used)));
        if let Some(&TrackedContext { device, .. }) =
            target.context.filter(|_| config().keeps_timeline)
        {
            for (at_ns, used_bytes) in [(started_ns, used.at_entry), (clock::now(), used.at_exit)] {
                samples.push((path, Sample::MemoryAt { device, at_ns, used_bytes }));
            }
        }
    }
    if let Some(mut timer) = timer {
        let call = &mut timer.call;
        call.path = path;
        call.entered_ns = started_ns;
        call.host_ns = host_ns.unwrap_or(0);
        call.gpu_time = if recorded == Some(Ok(())) { GpuTime::Unread } else { GpuTime::NoEnd };
        call.order = *ended_count;
        call.outer = open.search(*parent, |outer| {
            outer.timer().filter(|outer| outer.call.queue == call.queue)?.call.has_inner = true;
            Some(outer.key)
        });
        *ended_count += 1;
        ended.push(timer);
    }
    calls
}

#[inline]
fn wants_memory(options: &Options) -> bool {
    options.memory && config().memory != MemoryMode::Off
}

/// The number of calls from `innermost` outwards that are watching this device's memory.
#[inline]
fn watches(open: &mut OpenCalls, innermost: CallKey, device: u32) -> u32 {
    let nearest = open.search(innermost, |call| {
        let watch = call.running()?.memory.as_ref()?;
        (watch.on.device == device).then_some(watch.depth)
    });
    nearest.unwrap_or(0)
}
