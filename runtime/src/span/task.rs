//! The span of an `async fn`: open from first poll to completion, innermost only while polled.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use super::entry;
use crate::{
    call::Call,
    os::errno::KeptErrno,
    output,
    record::{Ending, Inside, Kind, Origin, TaskStack, adapter, switch},
    registry::Site,
    report::Untimed,
};

/// The attribute's guard in an `async fn`. Dropping it cancels the span.
pub struct Task<'a>(Option<TaskStack>, PhantomData<&'a ()>);

impl<'a> Task<'a> {
    #[inline]
    pub fn __inactive() -> Self {
        Self(None, PhantomData)
    }

    #[inline(never)]
    pub fn __enter(site: &'static Site, call: Call<'a, '_>) -> Self {
        // SAFETY: the task holds the borrow, and only the task closes the span.
        let handle = unsafe { entry::open(site, call, Kind::Task) };
        let _errno = KeptErrno::new();
        Self(handle.map(|handle| TaskStack::of_call(handle, &Inside::regardless())), PhantomData)
    }

    /// The task of a scope.
    pub(super) fn under(origin: Option<&Origin>) -> Self {
        let _errno = KeptErrno::new();
        // Before the first annotated call there is no span to set aside, and no state is made for one.
        Self(
            Inside::unless_halted()
                .filter(|_| output::has_started())
                .map(|inside| TaskStack::of_scope(origin, &inside)),
            PhantomData,
        )
    }

    /// Makes the task's spans those of the thread while `work` runs.
    #[inline]
    pub(super) fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _polling = self.0.as_mut().and_then(Polling::begin);
        work()
    }

    #[inline]
    pub fn run<F: Future>(self, body: F) -> Timed<'a, F> {
        Timed { body, task: self }
    }

    #[inline(never)]
    fn end(&mut self, has_returned: bool) {
        let Some(stack) = self.0.take() else { return };
        let ending = match (has_returned, stack.has_moved) {
            (false, _) => Ending::Dropped(Untimed::Cancelled),
            (true, true) => Ending::Moved,
            (true, false) => Ending::Returned,
        };
        if let Some(own) = stack.own {
            entry::close(own, ending);
        }
        let _errno = KeptErrno::new();
        if let Some(inside) = Inside::unless_halted() {
            stack.recycle(&inside);
        }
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
        let poll = task.during(|| body.poll(context));
        if poll.is_ready() && task.0.is_some() {
            task.end(true);
        }
        poll
    }
}

/// Makes a task's spans those of the thread, until it is dropped.
struct Polling<'a>(&'a mut TaskStack);

impl<'a> Polling<'a> {
    fn begin(stack: &'a mut TaskStack) -> Option<Self> {
        let _errno = KeptErrno::new();
        stack.swap(true, &Inside::unless_halted()?)?;
        adapter::spans_changed();
        Some(Self(stack))
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        let _errno = KeptErrno::new();
        if !switch::is_halted() {
            self.0.swap(false, &Inside::regardless());
        }
        adapter::spans_changed();
    }
}
