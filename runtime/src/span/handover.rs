//! Starts the span of an `async fn` from inside the block that holds its body.
//!
//! A pattern such as `Batch { stream, .. }` has to be matched in that block, or what it leaves over
//! would drop out of order. Options and probes that use its variables can only run there.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Mutex,
    task::{Context, Poll, Waker},
};

use super::Task;
use crate::sync::lock;

pub struct Handover<'a>(Mutex<Task<'a>>);

impl<'a> Handover<'a> {
    pub fn empty() -> Self {
        Self(Mutex::new(Task::__inactive()))
    }

    /// The block's first `.await`, which returns control to [`Handover::run`].
    pub fn give(&self, task: Task<'a>) -> impl Future<Output = ()> + use<> {
        self.swap(task);
        let mut has_paused = false;
        poll_fn(move |_| match std::mem::replace(&mut has_paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }

    /// Runs the block up to [`Handover::give`], and returns the rest of it under its span.
    pub fn run<'p, F: Future>(
        &self,
        block: Pin<&'p mut Option<F>>,
    ) -> impl Future<Output = F::Output> + use<'a, 'p, F> {
        let mut block = Owned(block);
        let _paused = Pin::new(&mut block).poll(&mut Context::from_waker(Waker::noop()));
        self.swap(Task::__inactive()).run(block)
    }

    fn swap(&self, task: Task<'a>) -> Task<'a> {
        std::mem::replace(&mut lock(&self.0), task)
    }
}

/// Drops a block that is pinned elsewhere, so that it goes before its span does.
struct Owned<'p, F>(Pin<&'p mut Option<F>>);

impl<F: Future> Future for Owned<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        self.0.as_mut().as_pin_mut().map_or(Poll::Pending, |block| block.poll(context))
    }
}

impl<F> Drop for Owned<'_, F> {
    fn drop(&mut self) {
        self.0.set(None);
    }
}
