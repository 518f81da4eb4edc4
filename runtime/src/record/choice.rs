//! Chooses the stream to time a call on. An event sees only its own stream, so this decides
//! whether the figure is true.
//!
//! It is the first of these: the one that the call names, its parent's, the thread's default, a guess.

use super::{
    guess::Guess,
    inheritance::{inherit, is_alive},
    open::{Kind, OpenCall, OpenCalls},
    recorder::{Calls, Recorder},
    target::{Loan, Target},
    thread::ThreadState,
};
use crate::{
    call::{Held, Named, NamedBy},
    driver::{self, Context, DriverError, StreamId},
    registry::Site,
    report::{StreamChoice, Untimed},
    source::{contexts::TrackedContext, incidents},
    stats::{CallKey, ThreadId},
    stream::StreamOwner,
    sync::MutexGuard,
};

/// Locks the recorder, and gives a call that has its parent and its target, and is not yet open.
/// Whatever may call the driver is done outside the lock.
#[inline]
pub(super) fn new_call(
    thread: &ThreadState,
    recorder: &'static Recorder,
    top: CallKey,
    kind: Kind,
    site: &'static Site,
    stream: &mut Named<'_>,
) -> (MutexGuard<'static, Calls>, Box<OpenCall>) {
    let has_driver = driver::present().is_ok();
    let context = match stream {
        Named::Stream(held) if has_driver => thread.name_stream(&held.stream),
        _ => None,
    };
    let id = thread.id();
    let mut calls = recorder.lock();
    let mut call = calls.open.take_spare();
    let parent = calls.open.innermost(top);
    call.kind = kind;
    call.thread = id;
    call.begin_inside(parent);
    match stream {
        _ if !has_driver => call.target = Target::NO_DEVICE,
        Named::Stream(held) => {
            use_named(&mut call, held, context);
            let is_buffer = held.named_by == NamedBy::Buffer;
            if is_buffer && parent.target.is_named() && parent.target.differs_from(&call.target) {
                incidents::buffer_disagreed(site);
            }
            if call.parent != CallKey::ROOT && !parent.target.is_named() {
                cancel_wrong_guesses(&call, &mut calls.open);
            }
        }
        _ if parent.target.can_be_inherited() => inherit(&mut call, parent, &calls.open),
        _ => {
            let stays_on_host = matches!(stream, Named::Host) || parent.target.stays_on_host;
            drop(calls);
            use_default_or_guess(&mut call, thread, stays_on_host);
            if top == CallKey::ROOT
                && id.0.get() > 1
                && call.target.choice == Some(StreamChoice::Guessed)
            {
                incidents::GUESSED_ROOT.get_or_init(|| site);
            }
            calls = recorder.lock();
            // Another thread may have closed the parent meanwhile.
            call.begin_inside(calls.open.innermost(top));
            if call.target.is_named() {
                cancel_wrong_guesses(&call, &mut calls.open);
            }
        }
    }
    (calls, call)
}

/// Gives a call the stream that it names, and takes over the share of it.
#[inline]
fn use_named(call: &mut OpenCall, held: &mut Held, context: Option<&'static TrackedContext>) {
    call.target = named_target(held, context, call.kind, call.thread);
    call.owner = held.stream.owner.take();
}

#[inline]
pub(super) fn named_target(
    held: &Held,
    context: Option<&'static TrackedContext>,
    kind: Kind,
    thread: ThreadId,
) -> Target {
    let is_explicit = held.named_by == NamedBy::Option;
    let lent_to = || (kind == Kind::Function).then_some(thread);
    Target {
        choice: Some(if is_explicit { StreamChoice::Explicit } else { StreamChoice::Argument }),
        context,
        stream: context.map(|_| held.stream.handles.id()).ok_or(Untimed::Error),
        loan: if held.is_lent { Loan::Own { lent_to: lent_to() } } else { Loan::None },
        stays_on_host: false,
    }
}

/// Gives a call the thread's default stream, or else a guess, unless its values are on the host.
#[inline(never)]
fn use_default_or_guess(call: &mut OpenCall, thread: &ThreadState, stays_on_host: bool) {
    let (target, owner) = default_or_guess(thread, stays_on_host);
    call.target = target;
    call.owner = owner;
}

pub(super) fn default_or_guess(
    thread: &ThreadState,
    stays_on_host: bool,
) -> (Target, Option<StreamOwner>) {
    if let Some(default) = thread.default_stream() {
        let context = thread.name_stream(&default);
        let stream = context.map(|_| default.handles.id()).ok_or(Untimed::Error);
        let choice = Some(StreamChoice::Default);
        return (Target { choice, context, stream, ..Target::NO_DEVICE }, default.owner);
    }
    if stays_on_host {
        return (Target { stays_on_host, ..Target::NO_DEVICE }, None);
    }
    guessed(thread).unwrap_or_else(|error| {
        // A context that the program has dropped is still the thread's current one.
        if error.means_no_context() {
            return (Target::NO_DEVICE, None);
        }
        incidents::driver_failed(error);
        (Target { stream: Err(Untimed::Error), ..Target::NO_DEVICE }, None)
    })
}

fn guessed(thread: &ThreadState) -> Result<(Target, Option<StreamOwner>), DriverError> {
    let known = |raw: usize| thread.context(raw, || Ok(None)).ok().flatten();
    let (context, id, owner, otherwise): (Option<&TrackedContext>, _, _, Untimed) =
        match thread.named_streams.guess() {
            Guess::Stream(id, owner) => (known(id.context), Some(id), owner, Untimed::NoStream),
            Guess::Unknown { context } => (context.and_then(known), None, None, Untimed::NoStream),
            Guess::NoneNamed => {
                let Some(raw) = driver::current_context()? else {
                    return Ok((Target::NO_DEVICE, None));
                };
                let context = thread.context(raw, Context::retain_current)?;
                (context, Some(StreamId::legacy(raw)), None, Untimed::Unsupported)
            }
        };
    // A built-in stream needs no owner for as long as we hold its context.
    let is_safe = context.is_some_and(|context| owner.is_some() || context.is_held);
    let (choice, stream) = (Some(StreamChoice::Guessed), id.filter(|_| is_safe).ok_or(otherwise));
    Ok((Target { choice, context, stream, ..Target::NO_DEVICE }, owner))
}

/// Takes the stream from each enclosing call that guessed another than this call has named. The
/// thread's own record would miss that if the task has moved.
#[inline(never)]
fn cancel_wrong_guesses(call: &OpenCall, open: &mut OpenCalls) {
    let ends_search = |outer: &mut OpenCall| {
        (outer.target.is_named() || outer.target.differs_from(&call.target)).then_some(outer.key)
    };
    // One search goes only so far, so the next starts above the wrong guess that it found.
    let mut next = call.parent;
    while let Some(key) = open.search(next, ends_search)
        && let Some(wrong) = open.get_mut(key).filter(|outer| !outer.target.is_named())
    {
        wrong.target.stream = Err(Untimed::NoStream);
        next = wrong.parent;
    }
}

/// Gives the stream to record a call's end on, or why the one that was chosen at entry cannot give
/// a true time after all. `has_moved` says that it has run on another thread in between.
#[inline]
pub(super) fn stream_at_exit(
    thread: &ThreadState,
    open: &OpenCalls,
    OpenCall { target, thread: began_on, .. }: &OpenCall,
    has_moved: bool,
) -> Result<StreamId, Untimed> {
    let id = target.stream?;
    let is_wrong_guess = !target.is_named() && !thread.named_streams.allows(id);
    if is_wrong_guess || !is_alive(target.loan, thread.id(), open) {
        return Err(Untimed::NoStream);
    }
    let has_moved = has_moved || *began_on != thread.id();
    if has_moved && id.is_per_thread() { Err(Untimed::Migrated) } else { Ok(id) }
}
