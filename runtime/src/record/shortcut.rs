//! The way of a call that is left out just as an earlier one was.
//!
//! It does what `lifecycle.rs` would, but only where all that it needs is at hand. So it calls only the
//! clock, and leaves `errno` alone. Where it gives `None` it has counted nothing, and the call goes that way.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::panicking,
};

use super::{
    budget,
    slots::{CallHandle, Facts, Kind, State},
    thread::{Inside, Local},
};
use crate::{
    call::Call,
    registry::Site,
    report::Untimed,
    source::{clock, ranges, records},
    stats::{Stage, Tallied},
};

static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Call it for a call that is left out. Until the first, no call tries the shortcut.
#[inline]
pub(super) fn open() {
    if !IS_OPEN.load(Relaxed) && !ranges::are_on() {
        IS_OPEN.store(true, Relaxed);
    }
}

#[inline(always)]
fn is_open() -> bool {
    IS_OPEN.load(Relaxed) && records::switches().is_multiple_of(2) && !panicking()
}

/// # Safety
/// As for [`enter`](super::enter).
#[inline(always)]
pub(crate) unsafe fn enter(
    site: &'static Site,
    call: &Call<'_, '_>,
    kind: Kind,
) -> Option<CallHandle> {
    (is_open() && call.label.is_none() && !call.options.has_notes()).then_some(())?;
    let inside = Inside::enter()?;
    let Local { writer, stack, slots, planner, chooser, .. } = &mut *inside.local_if_any()?;
    let (outer, frame, top) = stack.at_hand()?;
    chooser.choose_again(frame, outer, &call.stream, writer.thread).then_some(())?;
    let budget_ns = budget::share().map(|_| clock::now());
    frame.begin_inside(outer);
    let (known, sampler) = planner.at_hand(frame, site)?;
    let (path, choice) = (known.descend(frame), frame.target.choice);
    let tally = writer.tally_at_hand(Tallied { path, choice, stage: Stage::Began })?;
    let slot = slots.at_hand()?;
    let offered_ns = known.pass_over(frame, site, &call.options, Some(sampler).zip(budget_ns))?;

    tally.add();
    slots.take();
    let (state, is_function) = (State::LeftOut(Untimed::SampledOut), kind == Kind::Function);
    let facts = Facts { choice, state, is_function, began_in_panic: false };
    frame.call = slot.open(path, facts, outer.call.id, writer.thread, offered_ns);
    (outer.has_callees, *top) = (true, *top + 1);
    writer.journal.innermost.store(frame.owner, Relaxed);
    Some(CallHandle(slot))
}

#[inline(always)]
pub(crate) fn exit(call @ CallHandle(slot): CallHandle) -> Option<()> {
    let Facts { choice, state: State::LeftOut(why), .. } = slot.facts() else { return None };
    is_open().then_some(())?;
    let inside = Inside::unless_halted()?;
    let Local { writer, stack, slots, .. } = &mut *inside.local_if_any()?;
    let (path, stage) = (slot.path(), Stage::Ended(why, false));
    let tally = writer.tally_at_hand(Tallied { path, choice, stage })?;
    let (back_in, top) = stack.under(call.id())?;
    slots.close_if_room(slot)?;

    tally.add();
    *top -= 1;
    writer.journal.innermost.store(back_in.owner, Relaxed);
    Some(())
}
