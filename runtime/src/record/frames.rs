//! The calls that have taken the shortcut, which only their own thread sees.

use std::sync::{Arc, Weak};

use super::{
    budget::sampler::Nest,
    inheritance,
    open::{Kind, OpenCalls, State},
    sampling::Planner,
    tally::Tally,
    target::Target,
};
use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed},
    stats::{CallKey, CallPath, ThreadId},
    stream::{StreamObject, StreamOwner},
};

/// The part of a recorder that only its thread uses, and so needs no lock for.
#[derive(Default)]
pub(super) struct Local {
    pub planner: Planner,
    pub frames: Frames,
}

#[derive(Default)]
pub(super) struct Frames {
    /// The first is a copy of the thread's innermost open call.
    pub all: [Frame; 32],
    pub top: usize,
    /// How many have been entered, which gives each a key of its own.
    pub ever: u64,
}

pub(super) struct Frame {
    pub key: CallKey,
    pub kind: Kind,
    pub path: CallPath,
    pub target: Target,
    /// If its stream is not named: the nearest guess, its own or one around it, that still stands.
    pub guess: Option<StreamId>,
    pub skip: Option<Untimed>,
    pub own_skip: Option<Untimed>,
    pub nest: Nest,
    pub offered_ns: u64,
    pub tally: Option<Tally>,
    /// It is weak, since a shutdown could not take it away. The next call will likely have the same.
    pub owner: Option<Weak<dyn StreamObject>>,
}

impl Default for Frame {
    fn default() -> Self {
        let (key, kind, path) = (CallKey::ROOT, Kind::Function, CallPath::ROOT);
        let (target, nest) = (Target::NO_DEVICE, Nest::NONE);
        let (guess, skip, own_skip, offered_ns, tally, owner) = Default::default();
        Self { key, kind, path, target, guess, skip, own_skip, nest, offered_ns, tally, owner }
    }
}

impl Frame {
    #[inline]
    pub fn remember(&mut self, owner: Option<&StreamOwner>) {
        let new = owner.map(|owner| Arc::as_ptr(&owner.object).cast::<()>());
        if self.owner.as_ref().map(|known| known.as_ptr().cast::<()>()) != new {
            self.owner = owner.map(|owner| Arc::downgrade(&owner.object));
        }
    }

    /// Puts it on the stack whose top is `top`, as a call that the store counts as open. Gives its key.
    pub fn open(&self, open: &mut OpenCalls, top: CallKey, thread: ThreadId) -> CallKey {
        let mut call = open.take_spare();
        call.begin_inside(open.innermost(top));
        (call.kind, call.thread, call.path, call.nest) = (self.kind, thread, self.path, self.nest);
        (call.skip, call.own_skip, call.was_seen_open) = (self.skip, self.own_skip, true);
        (call.state, call.began_in_panic) = (State::Skipped(Untimed::SampledOut), false);
        call.offered_ns = self.offered_ns;
        if self.target.choice == Some(StreamChoice::Inherited) {
            inheritance::inherit(&mut call, open.innermost(top), open);
        } else {
            inheritance::regain(&mut call, self.target, self.owner.as_ref());
        }
        let key = call.key;
        open.push(call, top);
        key
    }
}
