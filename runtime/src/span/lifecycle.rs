//! Opens and closes a span, for every kind of guard.

use super::{call::Call, choice, strays, thread};
use crate::{
    config::config,
    output,
    record::{Busy, Calls, Open, Slot, SlotKey, Slots, Work, switch},
    registry::{LabelId, LabelText, Site},
    report::Untimed,
};

/// How far a guard can be trusted to end where it began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The attribute's guard, which the body cannot name, leak or reorder.
    Function,
    /// A guard in the program's hands.
    Free,
    /// A future's guard, which sees to the innermost span itself, poll by poll.
    Task,
}

#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Returned,
    /// Returned, after having run on more than one thread.
    Moved,
    Discarded,
    Cancelled,
}

/// Opens a span, and makes it the thread's innermost unless it is a task's.
///
/// # Safety
/// If `call` lends a stream, the span is closed while that borrow lasts, or never. With
/// [`Scope::Function`] it is sure to be closed.
#[inline(always)]
pub(crate) unsafe fn open(
    site: &'static Site,
    mut call: Call<'_, '_>,
    scope: Scope,
) -> Option<Open> {
    let label = label_of(site, &call);
    // SAFETY: the caller's promise.
    unsafe { open_labelled(site, label, &mut call, scope) }
}

/// # Safety
/// As for [`open`].
#[inline(never)]
pub(super) unsafe fn open_labelled(
    site: &'static Site,
    label: LabelId,
    call: &mut Call<'_, '_>,
    scope: Scope,
) -> Option<Open> {
    let busy = Busy::new();
    if busy.was_already {
        return None;
    }
    let (own, this_thread) = thread::leave_shortcut();
    let is_admitted = site.is_admitted();
    let enclosing = thread::innermost();
    let recorder = enclosing.map_or(own, |enclosing| enclosing.recorder);
    let mut calls = recorder.lock();
    // Checked again under the lock, so that no span slips in behind a shutdown.
    if !switch::is_on() {
        return None;
    }
    let parent = enclosing.and_then(|enclosing| match calls.slots.open(enclosing.key) {
        Some(_) => Some(enclosing.key),
        None => step_out_of(&calls.slots, enclosing),
    });
    let key = calls.begin(parent, this_thread);
    choice::choose(&mut calls, key, site, &mut call.stream);
    if is_admitted {
        let is_outermost = calls.is_outermost(key);
        calls.count(key, site, label);
        let slot = &mut calls.slots[key];
        if let Some(reason) = why_skipped(site, call, slot, is_outermost) {
            slot.skip(reason);
        }
    }
    let slot = &mut calls.slots[key];
    slot.lending_to = (scope == Scope::Function).then_some(this_thread);
    let is_on_device = slot.place.pool.is_some();
    let work = Work { flops: call.flops, bytes: call.bytes };
    // SAFETY: `choose` gives a stream that is owned, lent to this very call, or lent by a call that
    // is running on this thread.
    let span =
        unsafe { recorder.start(calls, key, call.memory, work) }.then_some(Open { recorder, key });
    if is_on_device {
        output::stay_ahead_of_driver();
    }
    if span.is_some() && scope != Scope::Task {
        thread::replace_innermost(span);
    }
    span
}

/// Makes the nearest open span the innermost, in place of one that was closed elsewhere.
#[cold]
fn step_out_of(slots: &Slots, closed: Open) -> Option<SlotKey> {
    let enclosing = strays::take_enclosing(slots, closed);
    thread::replace_innermost(enclosing);
    enclosing.map(|enclosing| enclosing.key)
}

#[inline(always)]
pub(super) fn label_of(site: &'static Site, call: &Call<'_, '_>) -> LabelId {
    call.label.map_or(LabelId::NONE, |label| label_id(site, label))
}

#[inline(never)]
fn label_id(site: &'static Site, label: &dyn std::fmt::Display) -> LabelId {
    // The label's `Display` is the program's code, and may itself make annotated calls.
    LabelText::with(label, |text| {
        let busy = Busy::new();
        if busy.was_already {
            return LabelId::NONE;
        }
        // The fork handler must be in place before the table's lock is first taken.
        thread::own();
        site.labels.id(text)
    })
}

/// The call's own reason to go unmeasured.
#[inline]
fn why_skipped(
    site: &Site,
    call: &Call<'_, '_>,
    slot: &Slot,
    is_outermost: bool,
) -> Option<Untimed> {
    if site.turns.is_warmup(call.skip_first) {
        return Some(Untimed::Warmup);
    }
    // A step is timed whole or not at all, and so is a recursion.
    if slot.skipped.is_some() || slot.is_recursive() {
        return None;
    }
    let every = call.every.unwrap_or_else(|| if is_outermost { config().every } else { 1 });
    (!site.turns.is_sampled(every)).then_some(Untimed::SampledOut)
}

/// Closes a span, on any thread.
#[inline(never)]
pub(crate) fn close(span: Open, scope: Scope, ending: Ending) {
    if switch::is_halted() {
        return;
    }
    let _busy = Busy::new();
    let (_, this_thread) = thread::leave_shortcut();
    let mut calls = span.recorder.lock();
    let Some(slot) = calls.slots.open(span.key) else { return };
    let parent = slot.parent;
    let spoiled = match ending {
        Ending::Discarded => Some(Untimed::Discarded),
        Ending::Cancelled => Some(Untimed::Cancelled),
        Ending::Returned | Ending::Moved => {
            let moved = matches!(ending, Ending::Moved) || slot.thread != this_thread;
            choice::why_spoiled(&calls.slots, &slot.place, this_thread, moved)
        }
    };
    // Whatever a function's body left open stops being the innermost span with the function.
    if scope == Scope::Function || scope == Scope::Free && unlink(&mut calls, span, parent) {
        thread::replace_innermost(parent.map(|key| Open { key, ..span }));
    }
    // SAFETY: an owned stream is alive, a lent one is by `open`'s contract, and `why_spoiled` has
    // checked one that an enclosing call lends.
    unsafe { span.recorder.stop(calls, span.key, spoiled) };
}

/// Whether `span` is the innermost. If it is further out, the span inside it passes to its parent.
#[inline]
fn unlink(calls: &mut Calls, span: Open, parent: Option<SlotKey>) -> bool {
    let innermost = thread::innermost().filter(|open| std::ptr::eq(open.recorder, span.recorder));
    let innermost = innermost.map(|open| open.key);
    if innermost == Some(span.key) {
        return true;
    }
    let child = calls.slots.chain(innermost).find(|(_, slot)| slot.parent == Some(span.key));
    if let Some((child, _)) = child {
        calls.slots[child].parent = parent;
        if innermost == Some(child) {
            calls.hand_over(child, parent);
        }
    } else if let Some(parent) = parent {
        strays::add(&calls.slots, span, parent);
    }
    false
}
