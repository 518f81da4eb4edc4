//! Starts the span of an `async fn` from inside the block that holds its body.
//!
//! A pattern such as `Batch { stream, .. }` has to be matched in that block, or what it leaves over
//! would drop out of order. Options and probes that use its variables can only run there.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use super::task::Task;
use crate::sync::{Mutex, lock};

pub struct Handover<'a>(Mutex<Task<'a>>);

impl<'a> Handover<'a> {
    pub fn empty() -> Self {
        Self(Mutex::new(Task::__inactive()))
    }

    /// The block's first `.await`, which returns control to [`Handover::start`].
    pub fn give(&self, task: Task<'a>) -> impl Future<Output = ()> + use<> {
        self.swap(task);
        let mut has_paused = false;
        poll_fn(move |_| match std::mem::replace(&mut has_paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }

    /// Runs the block up to [`Handover::give`], and returns the span to run the rest of it under.
    pub fn start<F: Future>(&self, block: &mut Pin<&mut F>) -> Task<'a> {
        let _paused = block.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        self.swap(Task::__inactive())
    }

    fn swap(&self, task: Task<'a>) -> Task<'a> {
        std::mem::replace(&mut lock(&self.0), task)
    }
}
