//! A call's entry and its exit.
//!
//! A call that is left out is only tallied. One that is measured writes two records, and if it has a
//! device it goes on to `timing.rs`.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{
    paths,
    reading::IS_CUPTI_SILENT,
    sampling::Plan,
    slots::{CallHandle, Facts, Kind, Slot, State},
    thread::{Inside, Local},
    timing,
};
use crate::{
    call::{Named, Options},
    registry::{LabelId, Site},
    report::Untimed,
    source::{clock, records},
    stats::{CallId, Entry, Exit, NodeId, Record, Runs, Stage, Tallied, Weighing, Workload},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Returned,
    /// Returned, after having run on more than one thread.
    Moved,
    /// Discarded or cancelled: it is counted under this reason, and has no figures.
    Dropped(Untimed),
}

/// Opens a call, and makes it the thread's innermost.
///
/// # Safety
/// If `stream` is lent, the call is closed while that borrow lasts, or never. With
/// [`Kind::Function`] it is sure to be closed.
#[inline(always)]
pub(crate) unsafe fn enter(
    site: &'static Site,
    label: LabelId,
    stream: &mut Named<'_>,
    options: &Options,
    kind: Kind,
    inside: &Inside,
) -> Option<CallHandle> {
    let local = &mut *inside.local()?;
    let Local { writer, stack, slots, planner, chooser, .. } = local;
    let (outer, frame) = stack.prepare();
    frame.begin_inside(outer);
    chooser.choose(frame, outer, stream, site, writer);
    let is_traced = records::are_on();
    let has_events = !is_traced || IS_CUPTI_SILENT.load(Relaxed);
    let plan =
        site.is_admitted().then(|| planner.plan((outer, frame), site, label, options, has_events));

    let (path, choice) = (frame.path, frame.target.choice);
    if plan.is_some() {
        writer.tally(Tallied { path, choice, stage: Stage::Began });
    }
    let Some(slot) = slots.take() else {
        let stage = Stage::Ended(Untimed::Overflow, false);
        plan.inspect(|_| writer.tally(Tallied { path, choice, stage }));
        return None;
    };
    let state = plan
        .map_or(State::Filtered, |it| it.outcome.map_or_else(State::LeftOut, |_| State::Measured));
    let (is_function, began_in_panic) = (kind == Kind::Function, std::thread::panicking());
    let facts = Facts { choice, state, is_function, began_in_panic };
    frame.call =
        slot.open(path, facts, outer.call.id, writer.thread, plan.map_or(0, |it| it.offered_ns));
    outer.has_callees = true;
    let owner = stack.push().owner;

    let Some(plan) = plan else { return Some(CallHandle(slot)) };
    match state {
        // SAFETY: the caller makes the same promise about a lent stream.
        State::Measured | State::Running => unsafe {
            begin_measured(local, slot, stream, options, plan, is_traced)
        },
        _ => writer.turn(owner),
    }
    if options.flops.is_some() || options.bytes.is_some() || options.clues.other_stream.is_some() {
        note_options(local, options, plan, is_traced);
    }
    Some(CallHandle(slot))
}

/// # Safety
/// As for [`enter`].
#[inline(never)]
unsafe fn begin_measured(
    local: &mut Local,
    slot: &'static Slot,
    stream: &mut Named<'_>,
    options: &Options,
    plan: Plan,
    is_traced: bool,
) {
    let (frame, facts) = (local.stack.newest(), slot.facts());
    let (call, node) = (frame.call.id, frame.owner);
    let caller = std::mem::replace(&mut frame.measured, call);
    let follows_memory = is_traced && timing::follows_memory(options);
    let timing = match frame.target.context {
        // SAFETY: the caller makes the same promise about a lent stream.
        Some(context) => unsafe {
            timing::start(local, facts, context, stream, options, &plan, follows_memory)
        },
        None => Err(frame.target.stream.err().unwrap_or(Untimed::NoDevice)),
    };
    let Local { writer, stack, .. } = local;
    let now_ns = if is_traced { writer.now_in_trace() } else { clock::now() };
    slot.entered_ns.store(now_ns, Release);
    writer.journal.innermost.store(node, Relaxed);
    writer.write(
        now_ns,
        Record::Entered(Entry {
            call,
            caller,
            path: slot.path(),
            choice: facts.choice,
            timing,
            follows_memory,
        }),
    );

    if let Ok(Some(weight)) = plan.outcome {
        let target = stack.newest().target;
        let mut outward = stack.frames().iter().rev().skip(1).take(300);
        let is_task = stack.frames()[0].call.id != CallId::NONE;
        let outer =
            outward.find(|it| it.target.stream == target.stream || it.call.id == CallId::NONE);
        let outer_on_stream =
            outer.map(|it| it.path.node()).filter(|_| !is_task || outer.is_some());
        writer.write(
            0,
            Record::Weighed(
                call,
                Weighing { weight, is_under_budget: plan.is_under_budget, outer_on_stream },
            ),
        );
    }
}

#[inline(never)]
fn note_options(
    Local { writer, stack, traced, .. }: &mut Local,
    options: &Options,
    plan: Plan,
    is_traced: bool,
) {
    let frame = stack.innermost();
    if let Some(name) = options.clues.other_stream {
        writer.write(0, Record::OtherStream(frame.path, name));
    }
    // Against kernel time a recursion's amount counts once, as its kernels do.
    let runs = if traced.capturing_since_ns.is_some() {
        Some(Runs::AtEachReplay)
    } else {
        is_traced.then_some(Runs::Now)
    };
    let runs = runs.filter(|_| frame.owner == frame.path.node() && !plan.repeats_row);
    if options.flops.or(options.bytes).is_some() && (runs.is_some() || plan.outcome.is_ok()) {
        let amounts = [options.flops, options.bytes].map(|amount| amount.unwrap_or(f64::NAN));
        writer.write(0, Record::Workload(frame.call.id, frame.owner(), Workload { amounts, runs }));
    }
}

/// Closes a call, on any thread.
#[inline(always)]
pub(crate) fn exit(handle: CallHandle, ending: Ending, inside: &Inside) {
    let Some(mut local) = inside.local() else { return };
    let (local, slot, call, facts) = (&mut *local, handle.0, handle.id(), handle.0.facts());
    if !local.stack.pop(call) {
        leave_out_of_order(local, call, facts.is_function);
    }
    let has_panicked = !facts.began_in_panic && std::thread::panicking();
    let back_in = local.stack.innermost().owner;
    match facts.state {
        State::Filtered => {}
        State::LeftOut(why) => {
            let (writer, path, stage) =
                (&mut local.writer, slot.path(), Stage::Ended(why, has_panicked));
            writer.tally(Tallied { path, choice: facts.choice, stage });
            writer.turn(back_in);
            if records::are_on() && why != Untimed::Warmup {
                writer.write(
                    clock::now(),
                    Record::LeftOutInTrace(path, slot.entered_ns.load(Relaxed)),
                );
            }
        }
        State::Measured | State::Running => {
            end_measured(local, handle, ending, back_in, has_panicked)
        }
    }
    local.slots.close(slot);
}

#[inline(never)]
fn end_measured(
    local: &mut Local,
    handle: CallHandle,
    ending: Ending,
    back_in: NodeId,
    has_panicked: bool,
) {
    let (slot, facts) = (handle.0, handle.0.facts());
    let is_running = facts.state == State::Running;
    let untimed = if let Ending::Dropped(why) = ending { Some(why) } else { None };
    let mut exit = Exit {
        call: handle.id(),
        back_in,
        untimed,
        is_dropped: untimed.is_some(),
        has_panicked,
        has_moved: ending == Ending::Moved || slot.thread.load(Relaxed) != local.writer.thread,
        is_enclosed: true,
    };
    let (writer, entered_ns) = (&mut local.writer, slot.entered_ns.load(Relaxed));
    // The reader goes by time, and two cores' clocks can differ by a little.
    let now_ns =
        (entered_ns + 1).max(if records::are_on() { writer.now_in_trace() } else { clock::now() });
    writer.journal.innermost.store(exit.back_in, Relaxed);
    // Growth is given for each call, of all that have ended.
    writer.write_ended(slot.path().node());
    if local.traced.capturing_since_ns > Some(entered_ns) && !is_running {
        exit.untimed = exit.untimed.or(facts.choice.map(|_| Untimed::Captured));
    }
    match is_running {
        true => timing::stop(local, slot, facts, exit, now_ns),
        false => writer.write(now_ns, Record::Exited(exit)),
    }
}

/// Takes a call that is not the innermost out of this thread's stack, if it is there.
///
/// In `guard = span!(…)` the new span opens before the old one closes. It was never meant to be inside
/// it, and a loop of them would be one endless recursion. So it takes the old one's place.
#[cold]
fn leave_out_of_order(Local { writer, stack, .. }: &mut Local, call: CallId, is_function: bool) {
    if is_function {
        return stack.pop_through(call);
    }
    let Some([parent, new, old]) = stack.pull_out(call) else { return };
    let (slot, facts) = (new.call.slot, new.call.slot.facts());
    new.skip = parent.skip.or(new.own_skip);
    let every = parent.nest.every * new.nest.every / old.nest.every;
    (new.nest, new.nest.every) = (parent.nest, every);
    // Once calls have run inside a counted call, they are in the tree under the path that it had.
    if facts.state == State::Filtered {
        (new.path, new.owner) = (parent.path, parent.owner);
    } else if !new.has_callees {
        let found =
            paths::descend(parent.path.node(), paths::row_of(new.path.node()), parent.has_returned);
        new.path = new.path.moved_to(found.node, found.repeats_node);
        new.owner = if new.skip == Some(Untimed::Warmup) { parent.owner } else { found.node };
        writer.tally(Tallied { path: slot.path(), choice: facts.choice, stage: Stage::Moved });
        writer.tally(Tallied { path: new.path, choice: facts.choice, stage: Stage::Began });
        slot.path.store(new.path.0, Release);
    }
    match facts.state {
        State::Measured | State::Running => {
            writer.write(clock::now(), Record::Replaced(new.call.id, new.path))
        }
        _ => new.measured = parent.measured,
    }
}
