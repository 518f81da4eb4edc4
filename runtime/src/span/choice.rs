//! Chooses the stream to time a call on. An event sees only its own stream, so this decides
//! whether the figure is true.

use super::{
    call::{Held, Named},
    default_stream,
    guess::{self, Guess},
};
use crate::{
    driver::{self, Context, DriverError, StreamId},
    record::{self, Calls, Place, PoolId, Slot, SlotKey, Target, Tenure, ThreadId},
    registry::Site,
    report::{StreamChoice, Untimed},
    stream::{Handles, Stream},
};

#[inline]
pub(super) fn choose(
    calls: &mut Calls,
    site: &'static Site,
    named: Named<'_>,
    parent: Option<SlotKey>,
    thread: ThreadId,
) -> Place {
    if driver::present().is_err() {
        return Place::nowhere(Untimed::NoDevice);
    }
    choose_with_driver(calls, site, named, parent, thread)
}

#[inline(never)]
fn choose_with_driver(
    calls: &mut Calls,
    site: &'static Site,
    named: Named<'_>,
    parent: Option<SlotKey>,
    thread: ThreadId,
) -> Place {
    let enclosing = parent.and_then(|key| Some((key, calls.open_slot(key)?)));
    let stays_on_host =
        matches!(named, Named::Host) || enclosing.is_some_and(|(_, slot)| slot.place.stays_on_host);
    // What an enclosing span only guessed is guessed again, so that the row is marked too.
    let enclosing = enclosing.filter(|(_, slot)| slot.place.is_named());

    let (choice, held) = match named {
        Named::Explicit(held) => (StreamChoice::Explicit, held),
        Named::Argument(held) => (StreamChoice::Argument, held),
        Named::Buffer(stream) => {
            let outer = enclosing.and_then(|(_, slot)| slot.place.stream_id());
            if outer.is_some_and(|outer| outer != stream.handles.id()) {
                record::buffer_disagreed(site);
            }
            (StreamChoice::Argument, Held::Owned(stream))
        }
        Named::Nothing | Named::Host => match enclosing {
            Some((key, slot)) => return inherit(calls, key, slot, thread),
            None => match default_stream::get() {
                Some(stream) => (StreamChoice::Default, Held::Owned(stream)),
                None if stays_on_host => {
                    return Place { stays_on_host, ..Place::nowhere(Untimed::NoDevice) };
                }
                None => return guessed(calls),
            },
        },
    };
    let target = match held {
        Held::Owned(stream) => Target { stream, tenure: Tenure::Owned },
        Held::Lent(lent) => {
            Target { stream: Stream { handles: lent.handles, owner: None }, tenure: Tenure::Lent }
        }
    };
    guess::learn(&target.stream);
    refute_guesses(calls, parent, target.stream.handles.id());

    let handles = target.stream.handles;
    // SAFETY: the target is owned or lent, so it is alive. A stream without a binding comes from
    // `from_raw`, whose caller vouches for its context.
    let adopt = || unsafe { Context::adopt(handles.context, handles.share_context()) }.map(Some);
    match calls.pools.find_or_track(handles.context, adopt) {
        Ok(pool) => Place::new(choice, pool, Ok(target)),
        Err(error) => failed(choice, error),
    }
}

#[inline]
fn inherit(calls: &Calls, key: SlotKey, outer: &Slot, thread: ThreadId) -> Place {
    let target = outer.place.target.clone().and_then(|Target { stream, tenure }| {
        let tenure = if tenure == Tenure::Lent { Tenure::LentBy(key) } else { tenure };
        if is_usable(calls, tenure, thread) {
            Ok(Target { stream, tenure })
        } else {
            Err(Untimed::NoStream)
        }
    });
    Place::new(StreamChoice::Inherited, outer.place.pool, target)
}

/// A lender that is running on this thread cannot end, and so its borrow cannot, until we return.
#[inline]
fn is_usable(calls: &Calls, tenure: Tenure, thread: ThreadId) -> bool {
    match tenure {
        Tenure::Owned | Tenure::Lent => true,
        Tenure::LentBy(lender) => {
            calls.open_slot(lender).is_some_and(|slot| slot.lending_to == Some(thread))
        }
    }
}

fn guessed(calls: &mut Calls) -> Place {
    let mut known = |context: usize| calls.pools.find_or_track(context, || Ok(None)).ok().flatten();
    let (pool, stream) = match guess::guess() {
        Guess::NoneNamed => return legacy(calls),
        Guess::Stream(stream) => (known(stream.handles.context), Some(stream)),
        Guess::BuiltIn(id) => {
            let pool = known(id.context);
            (pool, built_in(calls, pool, id))
        }
        Guess::Unknown { context } => (context.and_then(known), None),
    };
    let target =
        stream.filter(|_| pool.is_some()).map(|stream| Target { stream, tenure: Tenure::Owned });
    Place::new(StreamChoice::Guessed, pool, target.ok_or(Untimed::NoStream))
}

fn legacy(calls: &mut Calls) -> Place {
    let found = driver::current_context().and_then(|context| {
        let Some(context) = context else { return Ok(None) };
        Ok(Some((context, calls.pools.find_or_track(context, Context::retain_current)?)))
    });
    match found {
        Ok(Some((context, pool))) => {
            let stream = built_in(calls, pool, StreamId::legacy(context));
            let target = stream.map(|stream| Target { stream, tenure: Tenure::Owned });
            Place::new(StreamChoice::Guessed, pool, target.ok_or(Untimed::Unsupported))
        }
        // A context that the program has dropped is still the thread's current one.
        Err(error) if !error.means_no_context() => failed(StreamChoice::Guessed, error),
        Ok(None) | Err(_) => Place::nowhere(Untimed::NoDevice),
    }
}

/// A built-in stream needs no owner for as long as we hold its context.
fn built_in(calls: &Calls, pool: Option<PoolId>, id: StreamId) -> Option<Stream> {
    let is_held = calls.pools.context(pool?).is_held();
    is_held.then(|| Stream { handles: Handles::raw(id.stream, id.context), owner: None })
}

#[cold]
fn failed(choice: StreamChoice, error: DriverError) -> Place {
    record::driver_failed(error);
    Place::new(choice, None, Err(Untimed::Error))
}

/// The thread's own record would miss this if the enclosing task has moved here from another.
#[inline]
fn refute_guesses(calls: &mut Calls, mut next: Option<SlotKey>, named: StreamId) {
    while let Some(slot) = next.and_then(|key| calls.open_slot_mut(key))
        && !slot.place.is_named()
    {
        slot.place.is_refuted |= slot.place.stream_id() != Some(named);
        next = slot.parent;
    }
}

/// Why the stream that was chosen at entry cannot give this call a true time after all.
#[inline]
pub(super) fn why_spoiled(
    calls: &Calls,
    slot: &Slot,
    thread: ThreadId,
    moved: bool,
) -> Option<Untimed> {
    let target = slot.place.target.as_ref().ok()?;
    let id = target.stream.handles.id();
    let is_wrong_guess = !slot.place.is_named() && (slot.place.is_refuted || !guess::allows(id));
    if is_wrong_guess || !is_usable(calls, target.tenure, thread) {
        return Some(Untimed::NoStream);
    }
    (moved && id.is_per_thread()).then_some(Untimed::Migrated)
}
