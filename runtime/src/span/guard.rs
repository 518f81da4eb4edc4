//! The guards of a function and of a block.

use std::marker::PhantomData;

use super::entry;
use crate::{
    call::Call,
    record::{CallHandle, Ending, Kind},
    registry::Site,
    report::Untimed,
};

/// Holds a lent stream's borrow, and keeps the guard on the thread whose innermost span it is.
type OnThisThread<'a> = PhantomData<(&'a (), *const ())>;

/// The attribute's guard. Two words, so that it stays in registers.
pub struct Guard<'a> {
    _span: Span<'a>,
}

impl<'a> Guard<'a> {
    #[inline]
    pub fn __inactive() -> Self {
        Self { _span: Span::__inactive() }
    }

    /// For the attribute alone, which puts the guard where the program cannot leak it.
    #[inline]
    pub fn __enter(site: &'static Site, call: Call<'a, '_>) -> Self {
        // SAFETY: the guard holds the borrow, and closes the span when the function ends.
        let handle = unsafe { entry::open(site, call, Kind::Function) };
        Self { _span: Span(handle, PhantomData) }
    }
}

/// The guard of [`span!`](crate::span!), which times a block until it is dropped.
///
/// It belongs to the thread that made it. To time work that awaits, annotate an `async fn`.
///
/// ```
/// let span = gpu_timed::span!("lookup");
/// let was_cached = true;
/// if was_cached {
///     span.discard();
/// }
/// ```
#[must_use = "the span ends when this is dropped: bind it with `let _span = …`"]
pub struct Span<'a>(Option<CallHandle>, OnThisThread<'a>);

impl<'a> Span<'a> {
    #[doc(hidden)]
    #[inline]
    pub fn __inactive() -> Self {
        Self(None, PhantomData)
    }

    #[doc(hidden)]
    #[inline]
    pub fn __enter(site: &'static Site, call: Call<'a, '_>) -> Self {
        // SAFETY: the guard holds the borrow, and only the guard closes the span.
        Self(unsafe { entry::open(site, call, Kind::Free) }, PhantomData)
    }

    /// Ends the span and drops its measurement. The call counts as `discarded`.
    #[inline]
    pub fn discard(mut self) {
        if let Some(handle) = self.0.take() {
            entry::close(handle, Ending::Dropped(Untimed::Discarded));
        }
    }
}

impl Drop for Span<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(handle) = self.0 {
            entry::close(handle, Ending::Returned);
        }
    }
}
