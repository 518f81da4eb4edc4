//! Chooses the stream to time a call on. An event sees only its own stream, so this decides
//! whether the figure is true.

use super::{
    guess::Guess,
    open::{OpenCall, OpenCalls},
    recorder::{Calls, Recorder},
    target::{CallKey, Loan, Target},
    thread::ThreadState,
};
use crate::{
    call::{Held, Named},
    driver::{self, Context, DriverError, StreamId},
    registry::Site,
    report::{StreamChoice, Untimed},
    source::{contexts::TrackedContext, incidents},
    stats::ThreadId,
    sync::MutexGuard,
};

/// Chooses the target of a call inside the stack whose top is `top`, and locks the recorder. What may
/// call the driver is done outside that lock.
#[inline(always)]
pub(super) fn choose<'r>(
    thread: &ThreadState,
    recorder: &'r Recorder,
    top: Option<CallKey>,
    site: &'static Site,
    stream: &mut Named<'_>,
) -> (MutexGuard<'r, Calls>, Target) {
    let buffer_at = matches!(stream, Named::Buffer(_)).then_some(site);
    let lock_with = |target: Target| (recorder.lock(), target);
    let (mut calls, target) = match stream {
        _ if driver::present().is_err() => return lock_with(Target::NO_DEVICE),
        Named::Nothing | Named::Host => {
            let calls = recorder.lock();
            let parent = calls.open.innermost(top);
            let outer = calls.open.get(parent).map(|parent| &parent.target);
            if let Some((parent, outer)) =
                parent.zip(outer).filter(|(_, outer)| outer.can_be_inherited())
            {
                let target = inherited(&calls.open, parent, outer, thread.id());
                return (calls, target);
            }
            let stays_on_host =
                matches!(stream, Named::Host) || outer.is_some_and(|it| it.stays_on_host);
            drop(calls);
            lock_with(default_or_guess(thread, stays_on_host))
        }
        Named::Explicit(held) => lock_with(on_held(thread, StreamChoice::Explicit, held)),
        Named::Argument(held) | Named::Buffer(held) => {
            lock_with(on_held(thread, StreamChoice::Argument, held))
        }
    };
    if let (Ok(stream), true) = (target.stream, target.is_named()) {
        let parent = calls.open.innermost(top);
        check_enclosing(&mut calls.open, parent, stream, buffer_at);
    }
    (calls, target)
}

/// Takes the owner out of a stream that the program has named.
#[inline(always)]
fn on_held(thread: &ThreadState, choice: StreamChoice, held: &mut Held<'_>) -> Target {
    let (handles, owner, loan) = match held {
        Held::Owned(stream) => (&stream.handles, stream.owner.take(), Loan::None),
        Held::Lent(stream) => (&stream.handles, None, Loan::Own),
    };
    thread.named_streams.learn(handles, owner.as_ref());
    // SAFETY: the stream is alive. One without a binding comes from `from_raw`, whose caller
    // vouches for its context.
    let adopt = || unsafe { Context::adopt(handles.context, handles.share_context()) }.map(Some);
    let context = incidents::noted(thread.context(handles.context, adopt)).flatten();
    Target {
        choice: Some(choice),
        context,
        stream: context.map(|_| handles.id()).ok_or(Untimed::Error),
        owner,
        loan,
        stays_on_host: false,
    }
}

/// The stream of the enclosing call `parent`, whose target is `outer`.
#[inline(always)]
fn inherited(open: &OpenCalls, parent: CallKey, outer: &Target, on: ThreadId) -> Target {
    let loan = if outer.loan == Loan::Own { Loan::From(parent) } else { outer.loan };
    Target {
        choice: Some(StreamChoice::Inherited),
        context: outer.context,
        stream: if is_alive(open, loan, on) { outer.stream } else { Err(Untimed::NoStream) },
        owner: outer.owner.clone(),
        loan,
        stays_on_host: false,
    }
}

/// A lender that is running on this thread cannot end, and so its borrow cannot, until we return.
#[inline]
fn is_alive(open: &OpenCalls, loan: Loan, on: ThreadId) -> bool {
    match loan {
        Loan::From(lender) => {
            open.get(Some(lender)).is_some_and(|lender| lender.lends_to == Some(on))
        }
        _ => true,
    }
}

/// The thread's default stream, or else a guess, unless the call's values are known to be on the host.
#[inline(never)]
fn default_or_guess(thread: &ThreadState, stays_on_host: bool) -> Target {
    if let Some(stream) = thread.default_stream() {
        on_held(thread, StreamChoice::Default, &mut Held::Owned(stream))
    } else if stays_on_host {
        Target { stays_on_host, ..Target::NO_DEVICE }
    } else {
        guessed(thread).unwrap_or_else(|error| {
            // A context that the program has dropped is still the thread's current one.
            if error.means_no_context() {
                return Target::NO_DEVICE;
            }
            incidents::driver_failed(error);
            Target { stream: Err(Untimed::Error), ..Target::NO_DEVICE }
        })
    }
}

fn guessed(thread: &ThreadState) -> Result<Target, DriverError> {
    let known = |raw: usize| thread.context(raw, || Ok(None)).ok().flatten();
    let (context, id, owner, otherwise): (Option<&TrackedContext>, _, _, Untimed) =
        match thread.named_streams.guess() {
            Guess::Stream(id, owner) => (known(id.context), Some(id), owner, Untimed::NoStream),
            Guess::Unknown { context } => (context.and_then(known), None, None, Untimed::NoStream),
            Guess::NoneNamed => {
                let Some(raw) = driver::current_context()? else { return Ok(Target::NO_DEVICE) };
                let context = thread.context(raw, Context::retain_current)?;
                (context, Some(StreamId::legacy(raw)), None, Untimed::Unsupported)
            }
        };
    // A built-in stream needs no owner for as long as we hold its context.
    let is_safe = context.is_some_and(|context| owner.is_some() || context.is_held);
    Ok(Target {
        choice: Some(StreamChoice::Guessed),
        context,
        stream: id.filter(|_| is_safe).ok_or(otherwise),
        owner,
        loan: Loan::None,
        stays_on_host: false,
    })
}

/// Compares a stream that a call has named with those of the calls around it. An enclosing call that
/// guessed another stream loses it: the thread's own record would miss that if its task has moved.
#[inline]
fn check_enclosing(
    open: &mut OpenCalls,
    parent: Option<CallKey>,
    named: StreamId,
    buffer_at: Option<&'static Site>,
) {
    if open.get(parent).is_none_or(|parent| parent.target.is_named() && buffer_at.is_none()) {
        return;
    }
    let differs = |call: &OpenCall| call.target.stream.is_ok_and(|stream| stream != named);
    if let Some(site) = buffer_at
        && open.get(parent).is_some_and(|parent| parent.target.is_named() && differs(parent))
    {
        incidents::buffer_disagreed(site);
    }
    let wrong_guess = |open: &OpenCalls, from: Option<CallKey>| {
        let mut guesses = open.outwards(from).take_while(|(_, call)| !call.target.is_named());
        guesses.find(|(_, call)| differs(call)).map(|(key, _)| key)
    };
    let mut from = parent;
    while let Some(key) = wrong_guess(open, from) {
        if let Some(call) = open.get_mut(Some(key)) {
            call.target.stream = Err(Untimed::NoStream);
        }
        from = open.parent_of(key);
    }
}

/// Gives the stream to record a call's end on, or why the one that was chosen at entry cannot give
/// a true time after all.
#[inline]
pub(super) fn stream_at_exit(
    thread: &ThreadState,
    open: &OpenCalls,
    target: &Target,
    has_moved: bool,
) -> Result<StreamId, Untimed> {
    let id = target.stream?;
    let is_wrong_guess = !target.is_named() && !thread.named_streams.allows(id);
    if is_wrong_guess || !is_alive(open, target.loan, thread.id()) {
        return Err(Untimed::NoStream);
    }
    if has_moved && id.is_per_thread() { Err(Untimed::Migrated) } else { Ok(id) }
}
