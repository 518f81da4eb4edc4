//! The part of an entry and of an exit that needs the device: events, and memory readings.
//!
//! While CUPTI's records are on, the reader works both out from them, and most calls need nothing here
//! but their stream's number.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::{
    reading::{self, HOUSEKEEPER},
    slots::{Facts, Running, Slot, State},
    stack::Frame,
    switch,
    thread::Local,
    writer::{NEEDS_HOUSEKEEPER, Writer},
};
use crate::{
    call::{Named, Options},
    config::{Kernels, MemoryMode, config},
    driver::{DriverError, Lease, StreamId, StreamRef},
    report::{StreamChoice, Untimed},
    source::{
        clock,
        contexts::TrackedContext,
        costs,
        events::{self, MAX_PAIRS, RUNNING_LOW},
        incidents::noted,
        memory, records,
    },
    stats::{Exit, Queue, Record, Stream, Timing, TracedStream},
    stream::StreamOwner,
    sync::{lock, poll},
};

/// Without a budget, the cost of a thread's first timed calls is measured, and then of one in this many.
const COSTED_CALLS: u64 = 64;
/// How long a span waits for the housekeeping thread to make more events, which takes microseconds
/// unless that thread is kept waiting by the driver.
const LONGEST_WAIT_FOR_EVENTS: Duration = Duration::from_millis(50);

/// The captures that are under way, and a count that changes whenever a stream's number may have.
pub(super) static CAPTURES: AtomicU32 = AtomicU32::new(0);
pub(super) static STREAM_CHANGES: AtomicU32 = AtomicU32::new(0);

#[inline]
fn wants_memory(options: &Options) -> bool {
    options.memory && config().memory != MemoryMode::Off
}

/// For a traced call: whether every allocation has been seen, so that it needs no readings.
#[inline]
pub(super) fn follows_memory(options: &Options) -> bool {
    options.memory
        && config().kernels == Kernels::On
        && records::switches() == 1
        && memory::has_default_source()
}

/// Starts the innermost call, which has just been opened.
///
/// # Safety
/// If `named` is lent, the call is closed while that borrow lasts.
#[inline(always)]
pub(super) unsafe fn start(
    local: &mut Local,
    context: &'static TrackedContext,
    named: &mut Named<'_>,
    options: &Options,
    follows_memory: bool,
) -> Result<Timing, Untimed> {
    let has_events = reading::uses_events();
    let traced = (!has_events).then(|| start_traced(local, context));
    let watches = wants_memory(options) && !follows_memory;
    let Local { writer, stack, planner, timed_calls, .. } = local;
    let [.., outer, frame] = stack.frames() else { unreachable!("the call has its frame") };
    let (target, slot, parent) = (&frame.target, frame.call.slot, outer.call);
    let (facts, plan) = (slot.facts(), planner.latest);
    let may_prove_wrong = !target.is_named()
        || !facts.is_function && target.stream.is_ok_and(StreamId::is_per_thread);
    if let Some(timing) = traced.filter(|_| !watches && !may_prove_wrong) {
        return timing;
    }

    let began_ns = clock::now();
    let mut running = lock(&slot.running);
    // Checked under the lock, so that no span slips in behind a shutdown.
    if switch::is_shut_down() {
        return Err(Untimed::Unfinished);
    }
    let given = if let Named::Stream(held) = named { held.stream.owner.take() } else { None };
    let (stream, owner) = if has_events { keep_alive(frame, given) } else { (target.stream, None) };
    let on_device = |frame: &&Frame| frame.watch.0 == context.device && frame.watch.1 > 0;
    let enclosing =
        stack.frames().iter().rev().take(if frame.watch.1 == 0 { 0 } else { 300 }).find(on_device);
    let (enclosing, mut watch) = (enclosing.map_or(0, |frame| frame.watch.1), None);
    let mut watch_memory = |writer: &mut Writer| {
        let (new, are_levels_due) = match watches {
            true => context.memory.watch(enclosing, context.events, began_ns),
            false => (None, false),
        };
        watch = new;
        are_levels_due.then(|| note_levels(writer, context));
    };

    *timed_calls += 1;
    let is_costed = plan.is_under_budget
        || *timed_calls < COSTED_CALLS
        || timed_calls.is_multiple_of(COSTED_CALLS);
    let (mut events, mut cost_ns) = (None, None);
    let timing = match stream
        .and_then(|id| Ok((id, if has_events { Some(find_events(context)?) } else { None })))
    {
        Ok((id, Some(pair))) => {
            let mut recording_ns = 0;
            // SAFETY: the call has a share of its stream, or that is lent to it or to a call that is
            // running on this thread, or needs only the context that the events keep alive.
            let on = unsafe { StreamRef::new(id.stream, pair.start.context()) };
            // The memory is read before the start event, to keep the reading out of the GPU time.
            let recorded = was_recorded(on.record_after(&pair.start, || {
                watch_memory(writer);
                recording_ns = if is_costed { clock::now() } else { 0 };
            }));
            cost_ns = is_costed.then(clock::now).map(|now_ns| {
                (now_ns.saturating_sub(began_ns), now_ns.saturating_sub(recording_ns))
            });
            writer.on_stream(Stream {
                queue: queue_of(id, writer.thread),
                traced: Default::default(),
            });
            events = recorded.is_ok().then_some(pair);
            recorded.map(|()| Timing::Events)
        }
        found => {
            watch_memory(writer);
            traced.unwrap_or(found.map(|_| Timing::Events))
        }
    };

    // A shutdown does not wait for ever for a thread that is stuck here.
    if context.is_released() {
        return Err(Untimed::Unfinished);
    }
    let lottery = plan.is_under_budget.then(|| (plan.known, planner.chances()));
    let stream = timing.and(stream);
    *running = Some(Running {
        context,
        stream,
        loan: target.loan,
        _owner: owner,
        events,
        watch,
        parent,
        cost_ns,
        lottery,
    });
    slot.set(Facts { state: State::Running, ..facts });
    if let Some(watch) = watch {
        stack.newest().watch = (context.device, watch.depth);
    }
    timing
}

/// Ends a call that has a [`Running`], and writes its exit.
#[inline(always)]
pub(super) fn stop(local: &mut Local, slot: &Slot, facts: Facts, mut exit: Exit, now_ns: u64) {
    let Local { writer, chooser, planner, traced, .. } = local;
    let mut locked = lock(&slot.running);
    let Some(running) = &mut *locked else {
        exit.untimed = exit.untimed.or(Some(Untimed::Unfinished));
        return writer.write(now_ns, Record::Exited(exit));
    };
    let (context, entered_ns) = (running.context, slot.entered_ns.load(Relaxed));
    let is_guessed = facts.choice == Some(StreamChoice::Guessed);
    let mut recording_ns = 0;
    let ended = exit.untimed.map_or(running.stream, Err).and_then(|id| match &running.events {
        _ if is_guessed && !chooser.named.allows(id) => Err(Untimed::NoStream),
        // A guess sees the work on the legacy stream from any thread.
        _ if exit.has_moved && id.is_per_thread() && !is_guessed => Err(Untimed::Migrated),
        None if traced.capturing_since_ns > Some(entered_ns) => Err(Untimed::Captured),
        None => Ok(()),
        Some(_) if !running.loan.is_alive(writer.thread) => Err(Untimed::NoStream),
        Some(pair) => {
            // SAFETY: the stream is kept alive as it was for the start, and its loan has been checked.
            let recorded =
                unsafe { StreamRef::new(id.stream, pair.end.context()) }.record(&pair.end);
            recording_ns = running.cost_ns.map_or(0, |_| clock::now().saturating_sub(now_ns));
            was_recorded(recorded)
        }
    });
    let (used, are_levels_due) = running
        .watch
        .map(|it| context.memory.finish(it, context.events, now_ns))
        .unwrap_or_default();
    are_levels_due.then(|| note_levels(writer, context));
    used.into_iter().for_each(|(at_ns, used)| writer.write(at_ns, Record::Memory(exit.call, used)));

    exit.untimed = ended.err().or(context.is_released().then_some(Untimed::Unfinished));
    exit.is_enclosed = running.parent.is_open();
    writer.write_with(
        now_ns,
        Record::Exited(exit),
        running.events.take().filter(|_| exit.untimed.is_none()),
    );
    if let Some(lottery) = running.lottery.filter(|_| !exit.has_moved && !exit.is_dropped) {
        planner.learn(lottery, slot.path(), now_ns - entered_ns);
    }
    let cost_ns = running.cost_ns.filter(|_| exit.untimed.is_none());
    *locked = None;
    if let Some((entry_ns, first_ns)) = cost_ns {
        costs::learn_call(entry_ns + clock::now().saturating_sub(now_ns), first_ns + recording_ns);
    }
}

/// Gives a call's stream with a share of it, unless it is gone. A built-in one needs only its context.
#[inline(always)]
fn keep_alive(
    frame: &Frame,
    given: Option<StreamOwner>,
) -> (Result<StreamId, Untimed>, Option<StreamOwner>) {
    match (frame.target.stream, &frame.stream) {
        (Ok(id), Some(weak)) if given.is_none() && !id.is_built_in() => {
            let owner = weak.upgrade().map(|object| StreamOwner::new(object, id.context));
            (owner.as_ref().map(|_| id).ok_or(Untimed::NoStream), owner)
        }
        (stream, _) => (stream, given),
    }
}

#[inline]
fn queue_of(id: StreamId, thread: u32) -> Queue {
    Queue {
        stream: id.stream,
        context: id.context,
        thread: if id.is_per_thread() { thread } else { 0 },
    }
}

#[inline]
fn was_recorded(recorded: Result<bool, DriverError>) -> Result<(), Untimed> {
    noted(recorded).ok_or(Untimed::Error)?.then_some(()).ok_or(Untimed::Captured)
}

#[cold]
fn note_levels(writer: &mut Writer, context: &TrackedContext) {
    let levels =
        context.events.context().and_then(|it| context.memory.levels(&it, records::are_on()));
    levels
        .into_iter()
        .for_each(|levels| writer.write(clock::now(), Record::DeviceRead(context.device, levels)));
}

#[inline(always)]
fn find_events(context: &TrackedContext) -> Result<Lease, Untimed> {
    match context.events.take() {
        Some((pair, left)) => {
            if left == RUNNING_LOW && !HOUSEKEEPER.wake() {
                NEEDS_HOUSEKEEPER.store(true, Relaxed);
            }
            Ok(pair)
        }
        None => wait_for_events(context),
    }
}

/// Creating an event could wait for any other thread. So a span reads the calls that the GPU has
/// finished, and then waits briefly for the housekeeping thread.
#[cold]
fn wait_for_events(context: &TrackedContext) -> Result<Lease, Untimed> {
    static REFUSED: AtomicU64 = AtomicU64::new(0);
    let take = || context.events.take().map(|(pair, _)| pair);
    let is_in_vain = context.events.counts().1 >= MAX_PAIRS || context.is_starved.load(Relaxed);
    if !is_in_vain || REFUSED.fetch_add(1, Relaxed).is_multiple_of(64) {
        reading::read_events(LONGEST_WAIT_FOR_EVENTS, false);
    }
    if let Some(pair) = take() {
        return Ok(pair);
    }
    if context.events.context().is_none() {
        return Err(Untimed::Unfinished);
    }
    if !HOUSEKEEPER.wake() {
        events::restock(context.events);
    }
    let limit = if is_in_vain { Duration::ZERO } else { LONGEST_WAIT_FOR_EVENTS };
    let pair = poll(limit, take);
    context.is_starved.store(pair.is_none(), Relaxed);
    pair.ok_or(if context.events.counts().1 == 0 { Untimed::Error } else { Untimed::Overflow })
}

/// Tells the reader the innermost call's stream, by CUPTI's numbers.
#[inline(always)]
fn start_traced(local: &mut Local, context: &TrackedContext) -> Result<Timing, Untimed> {
    let id = local.stack.newest().target.stream?;
    let is_as_known =
        local.traced.streams_as_of == STREAM_CHANGES.load(Relaxed) && CAPTURES.load(Relaxed) == 0;
    let numbers = match local.traced.last_stream {
        Some((last, numbers)) if last == id && is_as_known => numbers,
        _ => look_up_stream(local, context, id)?,
    };
    local.writer.on_stream(Stream { queue: queue_of(id, local.writer.thread), traced: numbers });
    Ok(Timing::Records)
}

#[inline(never)]
fn look_up_stream(
    local: &mut Local,
    context: &TrackedContext,
    id: StreamId,
) -> Result<[TracedStream; 2], Untimed> {
    let Local { stack, traced, writer, .. } = local;
    let changes = STREAM_CHANGES.load(Relaxed);
    if std::mem::replace(&mut traced.streams_as_of, changes) != changes {
        traced.streams.clear();
    }
    traced.last_stream = None;
    let known = traced.streams.get(&id).copied();
    if known.is_none() || CAPTURES.load(Relaxed) > 0 {
        let (stream, _owner) = keep_alive(stack.newest(), None);
        let held = stream.and(context.events.context().ok_or(Untimed::Unfinished))?;
        // SAFETY: the stream is kept alive as for a record.
        was_recorded(unsafe { StreamRef::new(id.stream, &held) }.is_captured().map(|it| !it))?;
        if known.is_none() {
            let _current = noted(held.enter()).ok_or(Untimed::Error)?;
            // The two default streams wait for each other.
            let other = if id.is_per_thread() {
                StreamId::new(0, id.context)
            } else {
                StreamId::per_thread(id.context)
            };
            // SAFETY: both are alive.
            let number = |id: StreamId| unsafe { records::session()?.number_of(id) }.ok();
            let numbers = number(id)
                .and_then(|own| Some([own, if id.is_built_in() { number(other)? } else { own }]));
            traced.streams.insert(id, numbers.ok_or(Untimed::Unrecorded)?);
            // The reader learns what the pool holds from before the first annotated call.
            context.memory.are_levels_due(clock::now()).then(|| note_levels(writer, context));
        }
    }
    Ok(traced.last_stream.insert((id, traced.streams[&id])).1)
}
