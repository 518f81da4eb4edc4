//! The span of an `async fn`: open from first poll to completion, innermost only while polled.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use super::{
    call::{Call, Held, Named},
    lifecycle::{self, Ending, Scope},
    thread,
};
use crate::{
    record::{Busy, Open, ThreadId, switch},
    registry::Site,
};

/// The attribute's guard in an `async fn`. Dropping it cancels the span.
pub struct Task<'a>(Option<Running>, PhantomData<&'a ()>);

struct Running {
    span: Open,
    /// The task's own innermost span, between polls.
    innermost: Option<Open>,
    first_thread: ThreadId,
    moved: bool,
    lends: bool,
}

impl<'a> Task<'a> {
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self(None, PhantomData)
    }

    #[inline(never)]
    pub fn __enter(site: &'static Site, call: Call<'a, '_>) -> Self {
        let lends =
            matches!(call.stream, Named::Explicit(Held::Lent(_)) | Named::Argument(Held::Lent(_)));
        // SAFETY: the task holds the borrow, and only the task closes the span.
        let span = unsafe { lifecycle::open(site, call, Scope::Task) };
        let running = span.map(|span| Running {
            span,
            innermost: Some(span),
            first_thread: thread::own().1,
            moved: false,
            lends,
        });
        Self(running, PhantomData)
    }

    #[inline]
    pub fn run<F: Future>(self, body: F) -> Timed<'a, F> {
        Timed { body, task: self }
    }

    #[inline(never)]
    fn end(&mut self, has_returned: bool) {
        let Some(Running { span, moved, .. }) = self.0.take() else { return };
        let ending = match (has_returned, moved) {
            (false, _) => Ending::Cancelled,
            (true, true) => Ending::Moved,
            (true, false) => Ending::Returned,
        };
        lifecycle::close(span, Scope::Task, ending);
    }
}

impl Drop for Task<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.end(false);
        }
    }
}

/// A body with its span. The body comes first, so that the spans inside it are dropped first.
pub struct Timed<'a, F> {
    body: F,
    task: Task<'a>,
}

impl<F: Future> Future for Timed<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: the body is never moved out, and `Timed` has no `Drop` or `Unpin` of its own.
        let (body, task) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.body), &mut this.task)
        };
        let polling = task.0.as_mut().and_then(Polling::begin);
        let poll = body.poll(context);
        drop(polling);
        if poll.is_ready() && task.0.is_some() {
            task.end(true);
        }
        poll
    }
}

/// Makes a task's spans those of the thread, until it is dropped.
struct Polling<'a> {
    running: &'a mut Running,
    interrupted: Option<Open>,
}

impl<'a> Polling<'a> {
    fn begin(running: &'a mut Running) -> Option<Self> {
        if switch::is_halted() {
            return None;
        }
        let _busy = Busy::new();
        let (_, this_thread) = thread::leave_shortcut();
        running.moved |= this_thread != running.first_thread;
        running.lend_to(Some(this_thread));
        Some(Self { interrupted: thread::replace_innermost(running.innermost), running })
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.running.innermost = thread::replace_innermost(self.interrupted);
        self.running.lend_to(None);
    }
}

impl Running {
    /// A future can be leaked between polls, and its borrow end, so it lends only during one.
    fn lend_to(&self, thread: Option<ThreadId>) {
        if self.lends
            && !switch::is_halted()
            && let Some(slot) = self.span.recorder.lock().slots.open_mut(self.span.key)
        {
            slot.lending_to = thread;
        }
    }
}
