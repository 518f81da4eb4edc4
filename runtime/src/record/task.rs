//! The stacks of `async fn`s and of `Parent`s' scopes, which are a thread's only while they run on it.

use std::{mem, sync::atomic::Ordering::Release};

use super::{
    slots::{CallHandle, Loan},
    stack::{Callers, Frame, Stack, Target},
    thread::{Inside, Local},
};
use crate::{report::Untimed, stats::CallId};

const MAX_SPARE_STACKS: usize = 8;

/// What a call passes on to the calls in its scopes. It keeps no call open and no stream alive.
#[derive(Clone)]
pub(crate) struct Origin {
    frame: Frame,
    callers: Callers,
}

impl Origin {
    /// Gives `None` outside spans.
    pub fn current(inside: &Inside) -> Option<Self> {
        let stack = &mut inside.local()?.stack;
        let mut frame =
            Some(stack.innermost()).filter(|frame| frame.call.id != CallId::NONE)?.clone();
        let Target { stream, loan, stays_on_host, .. } = frame.target;
        match loan {
            _ if !frame.target.is_named() => {
                frame.target = Target { stays_on_host, ..Target::NO_DEVICE }
            }
            Loan::Own | Loan::From(_) => {
                (frame.target.stream, frame.target.loan) = (Err(Untimed::NoStream), Loan::None)
            }
            Loan::None if frame.stream.is_none() && stream.is_ok_and(|id| !id.is_built_in()) => {
                frame.target.loan = Loan::WhileOpen(frame.call)
            }
            Loan::None | Loan::WhileOpen(_) => {}
        }
        // The list ends at a task, since its caller's self time keeps running.
        let own = stack.frames().iter().skip(stack.callers.is_some().into()).rev().take(64);
        let own = own.filter(|frame| frame.measured == frame.call.id).map(|frame| frame.call);
        let mut measured =
            own.chain(stack.callers.into_iter().flatten()).filter(|call| call.is_open());
        Some(Self { frame, callers: std::array::from_fn(|_| measured.next().unwrap_or_default()) })
    }
}

/// The open calls of an `async fn` or a scope.
pub(crate) struct TaskStack {
    /// While it runs, this is the stack that it has taken the place of.
    stack: Option<Box<Stack>>,
    /// A scope has no call of its own.
    pub own: Option<CallHandle>,
    first_thread: u32,
    /// Whether it has been polled on another thread than its first.
    pub has_moved: bool,
    lends_stream: bool,
}

impl TaskStack {
    /// Moves the call that has just been entered from the thread's stack to one of its own.
    pub fn of_call(own: CallHandle, inside: &Inside) -> Self {
        let Some(mut local) = inside.local() else { return Self::new(None, Some(own), 0) };
        let mut stack = local.spare_stacks.pop().unwrap_or_default();
        let frame = local.stack.innermost();
        let lends_stream = matches!(frame.target.loan, Loan::Own);
        stack.restart(frame, None);
        local.stack.pop(own.id());
        let mut task = Self::new(Some(stack), Some(own), local.writer.thread);
        task.lends_stream = lends_stream;
        task
    }

    pub fn of_scope(origin: Option<&Origin>, inside: &Inside) -> Self {
        let mut stack =
            inside.local().and_then(|mut local| local.spare_stacks.pop()).unwrap_or_default();
        match origin {
            Some(origin) => stack.restart(&origin.frame, Some(origin.callers)),
            None => stack.restart(&Frame::default(), None),
        }
        Self::new(Some(stack), None, 0)
    }

    fn new(stack: Option<Box<Stack>>, own: Option<CallHandle>, first_thread: u32) -> Self {
        Self { stack, own, first_thread, has_moved: false, lends_stream: false }
    }

    /// Makes the task's calls those of this thread, or with `false` gives the thread its own back.
    #[inline]
    pub fn swap(&mut self, is_resumed: bool, inside: &Inside) -> Option<()> {
        let Local { stack, writer, .. } = &mut *inside.local()?;
        mem::swap(stack, self.stack.as_mut()?);
        writer.turn(stack.innermost().owner);
        self.has_moved |= writer.thread != self.first_thread;
        // A future can be leaked between polls, and its borrow end, so it lends only during one.
        if let Some(own) = self.own.filter(|_| self.lends_stream) {
            own.0.lent_to.store(if is_resumed { writer.thread } else { 0 }, Release);
        }
        Some(())
    }

    /// Keeps its stack for this thread's next task.
    pub fn recycle(self, inside: &Inside) {
        if let Some(mut local) =
            inside.local().filter(|local| local.spare_stacks.len() < MAX_SPARE_STACKS)
        {
            local.spare_stacks.extend(self.stack);
        }
    }
}
