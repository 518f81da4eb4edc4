//! The open calls of one thread or task, with what each passes on to the calls inside it.

use std::sync::{Arc, Weak};

use super::{
    budget::sampler::Nest,
    slots::{CallRef, Loan},
};
use crate::{
    driver::StreamId,
    report::{StreamChoice, Untimed},
    source::contexts::TrackedContext,
    stats::{CallId, CallPath, NodeId, Owner},
    stream::{Stream, StreamObject},
};

/// Where a call's work goes: the outcome of the choice of stream.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub choice: Option<StreamChoice>,
    pub context: Option<&'static TrackedContext>,
    /// The stream to time on, or why there is none.
    pub stream: Result<StreamId, Untimed>,
    pub loan: Loan,
    /// The call's values are not on a GPU, so the calls inside it make no guess either.
    pub stays_on_host: bool,
}

impl Default for Target {
    fn default() -> Self {
        Self::NO_DEVICE
    }
}

impl Target {
    pub const NO_DEVICE: Self = Self {
        choice: None,
        context: None,
        stream: Err(Untimed::NoDevice),
        loan: Loan::None,
        stays_on_host: false,
    };

    /// Whether the program chose the stream, for this call or for one around it.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.choice.is_some_and(|choice| choice != StreamChoice::Guessed)
    }
}

#[derive(Clone, Default)]
pub(super) struct Frame {
    pub call: CallRef,
    /// The nearest measured call, which may be this one.
    pub measured: CallId,
    /// For a call that is filtered out, its parent's.
    pub path: CallPath,
    /// The node that its launches belong to. A filtered or warm-up call leaves them to its caller.
    pub owner: NodeId,
    pub target: Target,
    /// The binding's stream. A share of it would be out of a shutdown's reach, so only a call with events
    /// has one, in its slot.
    pub stream: Option<Weak<dyn StreamObject>>,
    /// That stream's address, or 0.
    pub stream_address: usize,
    /// Warm-up or sampling, its own or an enclosing call's. It holds for the calls inside too.
    pub skip: Option<Untimed>,
    pub own_skip: Option<Untimed>,
    pub nest: Nest,
    /// The device and the depth of the nearest call whose memory this thread watches.
    pub watch: (u32, u32),
    /// It is the copy of a parent that has returned.
    pub has_returned: bool,
    pub has_callees: bool,
}

impl Frame {
    /// Takes over what a call passes on to those inside it, but for its stream.
    #[inline(always)]
    pub fn begin_inside(&mut self, outer: &Self) {
        (self.measured, self.path, self.owner, self.watch) =
            (outer.measured, outer.path, outer.owner, outer.watch);
        (self.skip, self.own_skip, self.nest) = (outer.skip, None, outer.nest);
        (self.has_returned, self.has_callees) = (outer.has_returned, false);
    }

    /// The frame's last call likely had the same stream, which saves counting a reference.
    #[inline(always)]
    pub fn remember(&mut self, stream: &Stream) {
        if self.stream_address != shared_address(stream) {
            self.stream_address = shared_address(stream);
            self.stream = stream.owner.as_ref().map(|owner| Arc::downgrade(&owner.object));
        }
    }

    #[inline(always)]
    pub fn remember_weak(&mut self, stream: &Option<Weak<dyn StreamObject>>) {
        if !matches!((&self.stream, stream), (Some(own), Some(other)) if own.ptr_eq(other)) {
            self.stream_address = stream.as_ref().map_or(0, |it| it.as_ptr().addr());
            self.stream.clone_from(stream);
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.begin_inside(other);
        self.remember_weak(&other.stream);
        (self.call, self.target, self.own_skip) = (other.call, other.target, other.own_skip);
    }

    pub fn owner(&self) -> Owner {
        Owner { node: self.owner, measurement: self.path.measurement() }
    }
}

/// The address of a stream's binding, or 0 unless it has a share of that.
#[inline(always)]
pub(super) fn shared_address(stream: &Stream) -> usize {
    stream.owner.as_ref().and(stream.handles.object()).unwrap_or(0)
}

/// The measured calls around a scope, the innermost first. The first that is still open is the caller
/// of the calls in the scope.
pub(super) type Callers = [CallRef; 4];

/// A call that ends on another thread or task stays in its stack, and is dropped once it is on top.
pub(super) struct Stack {
    /// The first is the root, a task's own call, or the copy of a scope's parent. Those above `top` are spare.
    frames: Vec<Frame>,
    top: usize,
    pub callers: Option<Callers>,
}

impl Default for Stack {
    fn default() -> Self {
        Self { frames: vec![Frame::default(); 2], top: 0, callers: None }
    }
}

impl Stack {
    #[inline(always)]
    pub fn innermost(&mut self) -> &mut Frame {
        let (frames, mut top) = (&mut self.frames[..], self.top);
        while top > 0 && !frames[top].call.is_open() {
            top -= 1;
            self.top = top;
        }
        &mut frames[top]
    }

    /// The frame that has just been pushed.
    #[inline(always)]
    pub fn newest(&mut self) -> &mut Frame {
        &mut self.frames[self.top]
    }

    /// The open frames, the innermost last.
    pub fn frames(&self) -> &[Frame] {
        &self.frames[..=self.top]
    }

    /// The innermost frame, a spare one above it and the index of the first, unless the stack needs tidying.
    #[inline(always)]
    pub fn at_hand(&mut self) -> Option<(&mut Frame, &mut Frame, &mut usize)> {
        let [outer, frame] = self.frames.get_mut(self.top..)?.first_chunk_mut()?;
        let is_tidy = outer.call.is_open() && (self.top > 0 || self.callers.is_none());
        is_tidy.then_some((outer, frame, &mut self.top))
    }

    /// Gives the innermost frame, and a new one inside it. That one's `call` is still to be set.
    #[inline(always)]
    pub fn push(&mut self) -> (&mut Frame, &mut Frame) {
        if self.at_hand().is_none() {
            self.tidy();
        }
        self.top += 1;
        let [.., outer, frame] = &mut self.frames[..=self.top] else { unreachable!() };
        (outer, frame)
    }

    #[inline(never)]
    fn tidy(&mut self) {
        self.innermost();
        if self.top + 2 > self.frames.len() {
            let first = self.frames[0].call.id;
            self.frames.retain(|frame| frame.call.id == first || frame.call.is_open());
            self.top = self.frames.len() - 1;
            self.frames.resize_with(2 * self.frames.len(), Frame::default);
        }
        if self.top == 0 && self.callers.is_some() {
            self.find_caller();
        }
    }

    fn find_caller(&mut self) {
        let (parent, callers) = (&mut self.frames[0], self.callers.iter().flatten());
        parent.measured =
            callers.copied().find(|call| call.is_open()).map_or(CallId::NONE, |call| call.id);
        if !parent.call.is_open() {
            (parent.has_returned, parent.watch) = (true, (0, 0));
        }
    }

    /// Takes a call off, if it is on top.
    #[inline(always)]
    pub fn pop(&mut self, call: CallId) -> bool {
        let is_on_top = self.top > 0 && self.frames[self.top].call.id == call;
        self.top -= usize::from(is_on_top);
        is_on_top
    }

    /// If a call is on top and the one under it is open, gives that one and the index of the top.
    #[inline(always)]
    pub fn under(&mut self, call: CallId) -> Option<(&Frame, &mut usize)> {
        let [outer, frame] = self.frames.get(self.top.wrapping_sub(1)..)?.first_chunk()?;
        (frame.call.id == call && outer.call.is_open()).then_some((outer, &mut self.top))
    }

    /// Takes a function's call off, with any whose guards have outlived it.
    #[cold]
    pub fn pop_through(&mut self, call: CallId) {
        self.top = self
            .frames()
            .iter()
            .rposition(|it| it.call.id == call)
            .map_or(self.top, |at| at.saturating_sub(1));
    }

    /// If a call lies directly under the innermost, takes it out. Gives the frame that is then under the
    /// innermost, the innermost, and the call's own.
    pub fn pull_out(&mut self, call: CallId) -> Option<&mut [Frame; 3]> {
        self.innermost();
        let at = self.top.checked_sub(2).filter(|at| self.frames[at + 1].call.id == call)?;
        self.frames.swap(at + 1, at + 2);
        self.top -= 1;
        self.frames[at..].first_chunk_mut()
    }

    /// Makes it a stack that holds only a copy of this frame.
    pub fn restart(&mut self, first: &Frame, callers: Option<Callers>) {
        self.frames[0].copy_from(first);
        (self.top, self.callers) = (0, callers);
    }
}
