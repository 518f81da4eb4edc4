//! Takes a thread's place in the call tree to another thread or task.

use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
};

use crate::span::control::{self, Origin};

/// The spans that were open when it was made, for work that another thread or task will do.
///
/// ```
/// # use gpu_timed::{Parent, gpu_timed};
/// # #[gpu_timed] fn load_shard(_: usize) {}
/// #[gpu_timed]
/// fn load_weights() {
///     let parent = &Parent::current();
///     std::thread::scope(|threads| {
///         for index in 0..4 {
///             threads.spawn(move || parent.scope(|| load_shard(index)));
///         }
///     });
/// }
/// # load_weights();
/// ```
///
/// Calls in its scope take the parent's place in the call tree, its warm-up, its sampling and its
/// [`measure`](crate::measure). In the kernels mode, all that the scope launches belongs to the
/// parent's spans.
///
/// The parent's host self time stands still while any of those calls is running, so calls that run
/// side by side take each moment from it once. So does its GPU self time, for those that end on its stream
/// before it returns. Its totals never grow by theirs, but for the kernels, each of which counts once.
///
/// They inherit its stream, unless that was guessed, only borrowed, or is gone. One from
/// [`Stream::from_raw`](crate::Stream::from_raw) is inherited only until the parent returns.
///
/// It keeps no call open and no stream alive, and can be used at any later time. The default is
/// outside every span.
#[derive(Clone, Default)]
pub struct Parent(Option<Origin>);

impl Parent {
    /// The spans that are open on this thread or task.
    #[must_use]
    #[inline]
    pub fn current() -> Self {
        Self(control::origin())
    }

    /// Runs `work` as if it were called where this was made. The thread's own spans are set aside.
    #[inline]
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        control::scope(self.0.as_ref(), work)
    }

    /// Runs each poll of `future` in this [`scope`](Self::scope), as in
    /// `tokio::spawn(parent.wrap(future))`.
    #[inline]
    pub fn wrap<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        control::wrap(self.0.as_ref(), future)
    }
}

impl UnwindSafe for Parent {}
impl RefUnwindSafe for Parent {}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parent").finish_non_exhaustive()
    }
}
