//! Chooses the stream to time a call on. An event sees only its own stream, so this decides
//! whether the figure is true.
//!
//! It is the first of these: the one that the call names, its parent's, the thread's default, a guess.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    guess::NamedStreams,
    slots::Loan,
    stack::{Frame, Target, shared_address},
    switch,
    writer::{NEEDS_HOUSEKEEPER, Writer},
};
use crate::{
    call::{Held, Named, NamedBy},
    driver::{self, Context, DriverError, StreamId},
    registry::Site,
    report::{StreamChoice, Untimed},
    source::{
        contexts::{self, TrackedContext},
        incidents,
    },
    stats::CallId,
    stream::Stream,
    sync::lock,
};

/// The handles of a stream and its context, its binding's object or 0, and whether that is shared.
type StreamIdentity = (usize, usize, usize, bool);

#[inline]
fn identity(Stream { handles, owner }: &Stream) -> StreamIdentity {
    (handles.stream, handles.context, handles.object().unwrap_or(0), owner.is_some())
}

#[inline(always)]
fn choice_of(held: &Held) -> StreamChoice {
    if held.named_by == NamedBy::Option { StreamChoice::Explicit } else { StreamChoice::Argument }
}

/// Whether a call's buffer was not allocated on the stream of the span around it.
#[inline(always)]
fn disagrees(held: &Held, frame: &Frame, outer: &Frame) -> bool {
    held.named_by == NamedBy::Buffer
        && outer.target.is_named()
        && matches!((frame.target.stream, outer.target.stream), (Ok(own), Ok(others)) if own != others)
}

impl Target {
    #[inline(always)]
    fn named(
        stream: &Stream,
        choice: StreamChoice,
        context: Option<&'static TrackedContext>,
        is_lent: bool,
    ) -> Self {
        let id = context.map(|_| stream.handles.id()).ok_or(Untimed::Error);
        let loan = if is_lent { Loan::Own } else { Loan::None };
        Self { choice: Some(choice), context, stream: id, loan, stays_on_host: false }
    }
}

impl Frame {
    #[inline(always)]
    fn inherit(&mut self, outer: &Self, thread: u32) {
        self.target = outer.target;
        self.target.choice = Some(StreamChoice::Inherited);
        if let Loan::Own = outer.target.loan {
            self.target.loan = Loan::From(outer.call);
        }
        if !self.target.loan.is_alive(thread) {
            self.target.stream = Err(Untimed::NoStream);
        }
    }
}

/// What a thread remembers of the streams and contexts that it has met.
#[derive(Default)]
pub(super) struct Chooser {
    pub has_default_stream: bool,
    pub named: NamedStreams,
    /// Most calls name the stream that the call before them did, which teaches nothing new.
    last_named: Option<(StreamIdentity, &'static TrackedContext)>,
    /// Saves a shared lock. It is indexed by device, and has whether the context came with a binding.
    recent_contexts: [Option<(&'static TrackedContext, bool)>; 8],
}

impl Chooser {
    /// Gives `frame` its target and its stream.
    #[inline(always)]
    pub fn choose(
        &mut self,
        frame: &mut Frame,
        outer: &Frame,
        named: &Named,
        site: &'static Site,
        on: &Writer,
    ) {
        if driver::present().is_err() {
            frame.target = Target::NO_DEVICE;
        } else if !self.choose_again(frame, outer, named, on.thread) {
            self.choose_anew(frame, outer, named, site, on);
        }
    }

    #[inline(never)]
    fn choose_anew(
        &mut self,
        frame: &mut Frame,
        outer: &Frame,
        named: &Named,
        site: &'static Site,
        on: &Writer,
    ) {
        match named {
            Named::Stream(held) => {
                self.name(frame, &held.stream, choice_of(held), held.is_lent);
                if disagrees(held, frame, outer) {
                    incidents::buffer_disagreed(site);
                }
            }
            // A stream that was only guessed is guessed again inside, so that those rows are marked too.
            _ if outer.target.is_named()
                && outer.target.context.is_none_or(TrackedContext::confirm) =>
            {
                frame.inherit(outer, on.thread);
                frame.remember_weak(&outer.stream);
            }
            _ => self.default_or_guess(frame, outer, matches!(named, Named::Host), site, on),
        }
    }

    /// Succeeds if the call names or inherits a stream that the thread and the frame have just had.
    #[inline(always)]
    pub fn choose_again(
        &self,
        frame: &mut Frame,
        outer: &Frame,
        named: &Named,
        thread: u32,
    ) -> bool {
        let address = match (named, self.last_named) {
            (Named::Stream(held), Some((last, context))) if last == identity(&held.stream) => {
                frame.target =
                    Target::named(&held.stream, choice_of(held), Some(context), held.is_lent);
                if disagrees(held, frame, outer) {
                    return false;
                }
                shared_address(&held.stream)
            }
            (Named::Nothing | Named::Host, _) if outer.target.is_named() => {
                frame.inherit(outer, thread);
                outer.stream_address
            }
            _ => return false,
        };
        frame.stream_address == address
            && frame.target.context.is_some_and(TrackedContext::is_confirmed)
    }

    #[inline(always)]
    fn name(&mut self, frame: &mut Frame, stream: &Stream, choice: StreamChoice, is_lent: bool) {
        let context = match self.last_named {
            Some((last, context)) if last == identity(stream) && context.confirm() => Some(context),
            _ => self.name_another(stream),
        };
        frame.target = Target::named(stream, choice, context, is_lent);
        frame.remember(stream);
    }

    #[cold]
    fn name_another(&mut self, stream: &Stream) -> Option<&'static TrackedContext> {
        let handles = &stream.handles;
        // SAFETY: the stream is alive. One without a binding comes from `from_raw`, whose caller
        // vouches for its context.
        let adopt =
            || unsafe { Context::adopt(handles.context, handles.share_context()) }.map(Some);
        let context =
            incidents::noted(self.context(handles.context, handles.object().is_some(), adopt))??;
        self.named.learn(stream, context);
        self.last_named = Some((identity(stream), context));
        Some(context)
    }

    /// Finds the context with this handle. If it is new, `adopt` is asked to keep it alive.
    fn context(
        &mut self,
        raw: usize,
        has_binding: bool,
        adopt: impl FnOnce() -> Result<Option<Context>, DriverError>,
    ) -> Result<Option<&'static TrackedContext>, DriverError> {
        let mut recent = self.recent_contexts.iter().flatten();
        if let Some(known) =
            recent.find(|it| it.0.raw == raw && it.1 >= has_binding && it.0.confirm())
        {
            return Ok(Some(known.0));
        }
        // Checked under the contexts' lock, so that none is adopted behind a shutdown.
        let found = contexts::find_or_track(raw, has_binding, || {
            if switch::is_shut_down() { Ok(None) } else { adopt() }
        })?;
        if let Some(found) = found {
            NEEDS_HOUSEKEEPER.store(true, Relaxed);
            self.recent_contexts[found.device as usize % 8] = Some((found, has_binding));
        }
        Ok(found)
    }

    /// Takes the thread's default stream, or else a guess, unless the call's values are on the host.
    fn default_or_guess(
        &mut self,
        frame: &mut Frame,
        outer: &Frame,
        is_on_host: bool,
        site: &'static Site,
        on: &Writer,
    ) {
        if let Some(default) =
            self.has_default_stream.then(|| lock(&on.journal.default_stream).clone()).flatten()
        {
            return self.name(frame, &default, StreamChoice::Default, false);
        }
        frame.target =
            Target { stays_on_host: is_on_host || outer.target.stays_on_host, ..Target::NO_DEVICE };
        if frame.target.stays_on_host {
            return;
        }
        match self.guess(frame) {
            // A context that the program has dropped is still the thread's current one.
            Err(error) if !error.means_no_context() => {
                incidents::driver_failed(error);
                frame.target.stream = Err(Untimed::Error);
            }
            Ok(())
                if outer.call.id == CallId::NONE
                    && on.thread > 1
                    && frame.target.choice.is_some() =>
            {
                incidents::GUESSED_ROOT.get_or_init(|| site);
            }
            _ => {}
        }
    }

    fn guess(&mut self, frame: &mut Frame) -> Result<(), DriverError> {
        if let NamedStreams::One { context, .. } | NamedStreams::Several { context, .. } =
            self.named
        {
            context.confirm();
        }
        let (context, stream) = match *self.named.current() {
            // A built-in stream needs no owner for as long as we hold its context.
            NamedStreams::One { context, id, .. } if id.is_built_in() => {
                frame.remember_weak(&None);
                (Some(context), context.is_held.then_some(id).ok_or(Untimed::NoStream))
            }
            NamedStreams::One { context, id, ref owner, .. } => {
                frame.remember_weak(owner);
                let is_alive = owner.as_ref().is_some_and(|owner| owner.strong_count() > 0);
                (Some(context), is_alive.then_some(id).ok_or(Untimed::NoStream))
            }
            NamedStreams::Several { context, is_shared } => {
                (is_shared.then_some(context), Err(Untimed::NoStream))
            }
            NamedStreams::Nothing => {
                let Some(raw) = driver::current_context()? else { return Ok(()) };
                let context = self.context(raw, false, Context::retain_current)?;
                frame.remember_weak(&None);
                let is_held = context.is_some_and(|context| context.is_held);
                (context, is_held.then_some(StreamId::per_thread(raw)).ok_or(Untimed::Unsupported))
            }
        };
        frame.target =
            Target { choice: Some(StreamChoice::Guessed), context, stream, ..Target::NO_DEVICE };
        Ok(())
    }
}
