//! A call's entry and its exit.
//!
//! A call that is left out is only tallied. One that is measured writes two records, and if it has a
//! device it goes on to `timing.rs`.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{
    paths,
    sampling::Plan,
    shortcut,
    slots::{CallHandle, Facts, Kind, Slot, State},
    stack::Frame,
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
    let Some(slot) = slots.take() else { return overflow(local, site, label, stream, options) };
    let (outer, frame) = stack.push();
    frame.begin_inside(outer);
    outer.has_callees = true;
    chooser.choose(frame, outer, stream, site, writer);
    let (mut state, mut offered_ns, choice) = (State::Filtered, 0, frame.target.choice);
    if site.is_admitted() {
        (state, offered_ns) = planner.plan(frame, (site, label), options);
        writer.tally(Tallied { path: frame.path, choice, stage: Stage::Began });
    }
    let (is_function, began_in_panic) = (kind == Kind::Function, std::thread::panicking());
    let facts = Facts { choice, state, is_function, began_in_panic };
    frame.call = slot.open(frame.path, facts, outer.call.id, writer.thread, offered_ns);

    match state {
        State::Filtered => return Some(CallHandle(slot)),
        State::LeftOut(_) => {
            writer.turn(frame.owner);
            shortcut::open();
        }
        // SAFETY: the caller makes the same promise about a lent stream.
        State::Measured | State::Running => unsafe { begin_measured(local, slot, stream, options) },
    }
    if options.has_notes() {
        note_options(local, options, state == State::Measured);
    }
    Some(CallHandle(slot))
}

/// Counts a call that finds too many open.
#[cold]
fn overflow(
    Local { writer, stack, planner, chooser, .. }: &mut Local,
    site: &'static Site,
    label: LabelId,
    stream: &Named<'_>,
    options: &Options,
) -> Option<CallHandle> {
    let (outer, frame) = (site.is_admitted().then(|| stack.innermost())?, &mut Frame::default());
    frame.begin_inside(outer);
    chooser.choose(frame, outer, stream, site, writer);
    planner.plan(frame, (site, label), options);
    for stage in [Stage::Began, Stage::Ended(Untimed::Overflow, false)] {
        writer.tally(Tallied { path: frame.path, choice: frame.target.choice, stage });
    }
    None
}

/// # Safety
/// As for [`enter`].
#[inline(never)]
unsafe fn begin_measured(
    local: &mut Local,
    slot: &'static Slot,
    stream: &mut Named<'_>,
    options: &Options,
) {
    let (frame, is_traced) = (local.stack.newest(), records::are_on());
    let (call, node, path, target) = (frame.call.id, frame.owner, frame.path, &frame.target);
    let (caller, choice) = (std::mem::replace(&mut frame.measured, call), target.choice);
    let follows_memory = is_traced && timing::follows_memory(options);
    let timing = match target.context {
        // SAFETY: the caller makes the same promise about a lent stream.
        Some(context) => unsafe { timing::start(local, context, stream, options, follows_memory) },
        None => Err(target.stream.err().unwrap_or(Untimed::NoDevice)),
    };
    let Local { writer, stack, planner, .. } = local;
    let now_ns = if is_traced { writer.now_in_trace() } else { clock::now() };
    slot.entered_ns.store(now_ns, Release);
    writer.journal.innermost.store(node, Relaxed);
    let entry = Entry { call, caller, path, choice, timing, follows_memory };
    writer.write(now_ns, Record::Entered(entry));

    if let Plan { weight: Some(weight), is_under_budget, .. } = planner.latest {
        let target = stack.newest().target;
        let mut outward = stack.frames().iter().rev().skip(1).take(300);
        let outer =
            outward.find(|it| it.target.stream == target.stream || it.call.id == CallId::NONE);
        let outer_on_stream = outer.map(|it| it.path.node());
        let weighing = Weighing { weight, is_under_budget, outer_on_stream };
        writer.write(0, Record::Weighed(call, weighing));
    }
}

#[inline(never)]
fn note_options(local: &mut Local, options: &Options, is_measured: bool) {
    let Local { writer, stack, traced, planner, .. } = local;
    let frame = stack.innermost();
    if let Some(name) = options.clues.other_stream {
        writer.write(0, Record::OtherStream(frame.path, name));
    }
    // Against kernel time a recursion's amount counts once, as its kernels do.
    let runs = traced
        .capturing_since_ns
        .map(|_| Runs::AtEachReplay)
        .or(records::are_on().then_some(Runs::Now));
    let runs = runs.filter(|_| frame.owner == frame.path.node() && !planner.repeats_row());
    if options.flops.or(options.bytes).is_some() && (runs.is_some() || is_measured) {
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
