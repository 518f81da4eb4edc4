//! Chooses the stream to time a call on. An event sees only its own stream, so this decides
//! whether the figure is true.

use super::{
    call::{Held, Named},
    default_stream,
    guess::{self, Guess},
};
use crate::{
    driver::{self, Context, DriverError, StreamId},
    record::{self, Calls, Place, PoolId, SlotKey, Slots, Tenure, ThreadId},
    registry::Site,
    report::{StreamChoice, Untimed},
    stream::{Handles, Share},
};

/// Fills in the place of a call that has just begun, taking the owner out of `named`.
#[inline(always)]
pub(super) fn choose(calls: &mut Calls, key: SlotKey, site: &'static Site, named: &mut Named<'_>) {
    if driver::present().is_err() {
        return;
    }
    let (choice, held) = match named {
        Named::Explicit(held) => (StreamChoice::Explicit, held),
        Named::Argument(held) => (StreamChoice::Argument, held),
        Named::Buffer(stream) => {
            let outer = enclosing(&calls.slots, key).filter(|(_, place)| place.is_named());
            if outer
                .and_then(|(_, place)| place.stream_id())
                .is_some_and(|id| id != stream.handles.id())
            {
                record::buffer_disagreed(site);
            }
            return name(calls, key, StreamChoice::Argument, &stream.handles, stream.owner.take());
        }
        Named::Nothing => return choose_unnamed(calls, key, false),
        Named::Host => return choose_unnamed(calls, key, true),
    };
    match held {
        Held::Owned(stream) => name(calls, key, choice, &stream.handles, stream.owner.take()),
        Held::Lent(lent) => {
            name(calls, key, choice, &lent.handles, None);
            calls.slots[key].place.tenure = Tenure::Lent;
        }
    }
}

#[inline]
fn enclosing(slots: &Slots, key: SlotKey) -> Option<(SlotKey, &Place)> {
    slots[key].parent.map(|parent| (parent, &slots[parent].place))
}

/// `handles` are those of a stream that is alive.
#[inline(always)]
fn name(
    calls: &mut Calls,
    key: SlotKey,
    choice: StreamChoice,
    handles: &Handles,
    owner: Option<Share>,
) {
    guess::learn(handles, owner.as_ref());
    refute_guesses(&mut calls.slots, key, handles.id());
    // SAFETY: the stream is alive. One without a binding comes from `from_raw`, whose caller
    // vouches for its context.
    let adopt = || unsafe { Context::adopt(handles.context, handles.share_context()) }.map(Some);
    let found = calls.pools.find_or_track(handles.context, adopt);
    let slot = &mut calls.slots[key];
    (slot.place.choice, slot.place.stream, slot.owner) = (Some(choice), handles.id(), owner);
    match found {
        Ok(pool) => (slot.place.pool, slot.place.missing) = (pool, None),
        Err(error) => fail(&mut slot.place, error),
    }
}

#[inline(never)]
fn choose_unnamed(calls: &mut Calls, key: SlotKey, is_on_host: bool) {
    let outer = enclosing(&calls.slots, key);
    // What an enclosing span only guessed is guessed again, so that this row is marked too.
    // A span that was open at a shutdown has lost its stream.
    let has_stream = |place: &Place| place.is_named() && place.missing != Some(Untimed::NoDevice);
    if let Some((parent, _)) = outer.filter(|(_, place)| has_stream(place)) {
        inherit(&mut calls.slots, key, parent);
    } else if let Some(stream) = default_stream::get() {
        name(calls, key, StreamChoice::Default, &stream.handles, stream.owner);
    } else if is_on_host || outer.is_some_and(|(_, place)| place.stays_on_host) {
        calls.slots[key].place.stays_on_host = true;
    } else {
        make_guess(calls, key);
    }
}

#[inline]
fn inherit(slots: &mut Slots, key: SlotKey, parent: SlotKey) {
    let (mut place, owner) = (slots[parent].place, slots[parent].owner.clone());
    place.choice = Some(StreamChoice::Inherited);
    if place.tenure == Tenure::Lent {
        place.tenure = Tenure::LentBy(parent);
    }
    if !is_usable(slots, place.tenure, slots[key].thread) {
        place.missing = Some(Untimed::NoStream);
    }
    let slot = &mut slots[key];
    (slot.place, slot.owner) = (place, owner);
}

/// A lender that is running on this thread cannot end, and so its borrow cannot, until we return.
#[inline]
fn is_usable(slots: &Slots, tenure: Tenure, thread: ThreadId) -> bool {
    match tenure {
        Tenure::Owned | Tenure::Lent => true,
        Tenure::LentBy(lender) => {
            slots.open(lender).is_some_and(|slot| slot.lending_to == Some(thread))
        }
    }
}

#[inline]
fn make_guess(calls: &mut Calls, key: SlotKey) {
    let Calls { pools, slots, .. } = calls;
    let slot = &mut slots[key];
    let mut known = |context: usize| pools.find_or_track(context, || Ok(None)).ok().flatten();
    let (pool, stream, otherwise): (Option<PoolId>, Option<StreamId>, Untimed) =
        match guess::guess() {
            Guess::Created(id, owner) => {
                slot.owner = Some(owner);
                slot.place.stream = id;
                (known(id.context), Some(id), Untimed::NoStream)
            }
            Guess::BuiltIn(id) => (known(id.context), Some(id), Untimed::NoStream),
            Guess::Unknown { context } => (context.and_then(known), None, Untimed::NoStream),
            Guess::NoneNamed => {
                let found = driver::current_context().and_then(|context| {
                    let Some(context) = context else { return Ok(None) };
                    Ok(Some((context, pools.find_or_track(context, Context::retain_current)?)))
                });
                match found {
                    Ok(Some((context, pool))) => {
                        (pool, Some(StreamId::legacy(context)), Untimed::Unsupported)
                    }
                    // A context that the program has dropped is still the thread's current one.
                    Err(error) if !error.means_no_context() => return fail(&mut slot.place, error),
                    Ok(None) | Err(_) => return,
                }
            }
        };
    (slot.place.choice, slot.place.pool) = (Some(StreamChoice::Guessed), pool);
    // A built-in stream needs no owner for as long as we hold its context.
    match pool
        .zip(stream)
        .filter(|&(pool, _)| slot.owner.is_some() || pools.context(pool).is_held())
    {
        Some((_, stream)) => (slot.place.stream, slot.place.missing) = (stream, None),
        None => slot.place.missing = Some(otherwise),
    }
}

#[cold]
fn fail(place: &mut Place, error: DriverError) {
    record::driver_failed(error);
    place.missing = Some(Untimed::Error);
}

/// The thread's own record would miss this if the enclosing task has moved here from another.
#[inline]
fn refute_guesses(slots: &mut Slots, key: SlotKey, named: StreamId) {
    let mut next = slots[key].parent;
    while let Some(slot) = next.and_then(|key| slots.open_mut(key))
        && !slot.place.is_named()
    {
        slot.place.is_refuted |= slot.place.stream != named;
        next = slot.parent;
    }
}

/// Why the stream that was chosen at entry cannot give this call a true time after all.
#[inline(always)]
pub(super) fn why_spoiled(
    slots: &Slots,
    place: &Place,
    thread: ThreadId,
    moved: bool,
) -> Option<Untimed> {
    let id = place.stream_id()?;
    let is_wrong_guess = !place.is_named() && (place.is_refuted || !guess::allows(id));
    if is_wrong_guess || !is_usable(slots, place.tenure, thread) {
        return Some(Untimed::NoStream);
    }
    (moved && id.is_per_thread()).then_some(Untimed::Migrated)
}
