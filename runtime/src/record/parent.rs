//! Calls that another thread or task makes on a call's behalf.
//!
//! A scope is a task whose own call is an uncounted copy of the parent. It is in the parent's recorder,
//! so the calls inside it find the calls around them as any others do.

use std::sync::{Arc, Weak};

use super::{
    budget::sampler::Nest,
    inheritance,
    open::{Callers, Handed, Kind, OpenCall, OpenCalls, State},
    recorder::{CallHandle, Recorder},
    switch,
    target::Target,
    thread::Inside,
};
use crate::{
    report::Untimed,
    source::{clock, kernels::Stack},
    stats::{CallKey, CallPath},
    stream::StreamObject,
};

/// What a call passes on to those inside it.
#[derive(Clone)]
pub(crate) struct Origin {
    recorder: &'static Recorder,
    callers: Callers,
    path: CallPath,
    stack: Stack,
    target: Target,
    /// It is weak, since a shutdown could not take it away.
    owner: Option<Weak<dyn StreamObject>>,
    skip: Option<Untimed>,
    nest: Nest,
}

impl Origin {
    /// Gives `None` outside spans.
    pub fn current(inside: &Inside) -> Option<Self> {
        inside.thread().open_frames();
        let CallHandle { recorder, key } = inside.thread().top.get()?;
        let open = &recorder.lock().open;
        let call = Some(open.innermost(key)).filter(|call| call.key != CallKey::ROOT)?;
        let &OpenCall { path, stack, skip, nest, .. } = call;
        let (callers, target) = (callers_from(call, open), inheritance::for_scope(call));
        let owner = call.owner.as_ref().map(|owner| Arc::downgrade(&owner.object));
        Some(Self { recorder, callers, path, stack, target, owner, skip, nest })
    }

    /// Opens a scope's own call.
    pub fn open(&self, inside: &Inside) -> Option<CallHandle> {
        let &Self { recorder, callers, path, stack, skip, nest, .. } = self;
        let thread = inside.thread().id();
        let open = &mut recorder.lock().open;
        // Checked under the lock, so that no stream is taken behind a shutdown.
        (switch::is_on() && !open.are_too_many()).then_some(())?;
        let mut call = open.take_spare();
        call.begin_inside(open.innermost(first_open(callers, open)));
        (call.kind, call.thread, call.path, call.stack) = (Kind::Task, thread, path, stack);
        (call.skip, call.nest, call.handed, call.callers) = (skip, nest, Handed::PassesOn, callers);
        inheritance::regain(&mut call, self.target, self.owner.as_ref());
        let key = call.key;
        open.push(call, key);
        Some(CallHandle { recorder, key })
    }
}

/// The list ends at a task or an unmeasured call, since its caller's self time keeps running.
fn callers_from(innermost: &OpenCall, open: &OpenCalls) -> Callers {
    if innermost.handed == Handed::PassesOn && matches!(innermost.state, State::Filtered) {
        return innermost.callers;
    }
    let mut next = Some(innermost);
    std::array::from_fn(|_| {
        let Some(call) = next.take() else { return CallKey::ROOT };
        if call.kind != Kind::Task && matches!(call.state, State::Measured(_)) {
            next = open.get(call.parent);
        }
        call.key
    })
}

fn first_open(callers: Callers, open: &OpenCalls) -> CallKey {
    callers.into_iter().find(|&key| open.get(key).is_some()).unwrap_or(CallKey::ROOT)
}

/// Pauses the host self time of a handed call's callers as it begins, or with `false` lets it run
/// again. So calls that run side by side take each moment from their parent only once.
#[cold]
pub(super) fn pause_callers(call: &mut OpenCall, open: &mut OpenCalls, pauses: bool) {
    call.handed = if pauses { Handed::Pauses } else { Handed::No };
    let now_ns = clock::now();
    for key in call.callers.into_iter().filter(|&key| key != CallKey::ROOT) {
        let until_ns = open.callee_started_ns(key).unwrap_or(now_ns);
        let Some(caller) = open.get_mut(key) else { continue };
        if caller.pauses == 0 {
            caller.paused_at_ns = until_ns.saturating_sub(caller.inner_host_ns);
        }
        caller.inner_host_ns = caller.inner_host_ns_at(until_ns);
        caller.pauses = if pauses { caller.pauses + 1 } else { caller.pauses - 1 };
    }
    // The parent may have returned since the scope began.
    let parent = first_open(call.callers, open);
    if let Some(scope) = open.get_mut(call.parent).filter(|outer| outer.kind == Kind::Task) {
        scope.parent = parent;
    }
}
