//! Starts the span of an `async fn` from inside the block that holds its body.
//!
//! A pattern such as `Batch { stream, .. }` has to be matched in that block, or what it leaves over
//! would drop out of order. Options and probes that use its variables can only run there.

use std::{future::poll_fn, pin::Pin, task::Poll};

use super::task::Task;
use crate::sync::{Mutex, lock};

pub struct Handover<'a>(Mutex<Option<Task<'a>>>);

impl<'a> Handover<'a> {
    pub fn empty() -> Self {
        Self(Mutex::new(None))
    }

    /// Pauses the block once, which returns control to [`Handover::start`].
    pub fn give(&self, task: Task<'a>) -> impl Future<Output = ()> + use<> {
        *lock(&self.0) = Some(task);
        let mut has_paused = false;
        poll_fn(move |_| match std::mem::replace(&mut has_paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }

    /// Runs the block up to [`Handover::give`], and gives the span to run the rest of it under. If an
    /// option returns from the block before that, as `?` can, it gives the block's value instead.
    pub fn start<F: Future>(
        &self,
        mut block: Pin<&mut F>,
    ) -> impl Future<Output = Result<Task<'a>, F::Output>> {
        poll_fn(move |context| match block.as_mut().poll(context) {
            Poll::Ready(value) => Poll::Ready(Err(value)),
            Poll::Pending => {
                lock(&self.0).take().map_or(Poll::Pending, |task| Poll::Ready(Ok(task)))
            }
        })
    }
}
