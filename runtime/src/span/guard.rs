//! The guards of a function and of a block.

use std::marker::PhantomData;

use super::{
    call::Call,
    lifecycle::{self, Ending, Scope},
    thread::Open,
};
use crate::registry::Site;

/// Holds a lent stream's borrow, and keeps the guard on the thread whose innermost span it is.
type OnThisThread<'a> = PhantomData<(&'a (), *const ())>;

/// The attribute's guard.
pub struct Guard<'a>(Option<Open>, OnThisThread<'a>);

impl<'a> Guard<'a> {
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self(None, PhantomData)
    }

    /// For the attribute alone, which puts the guard where the program cannot leak it.
    #[inline(never)]
    pub fn __enter(site: &'static Site, call: Call<'a, '_>) -> Self {
        // SAFETY: the guard holds the borrow, and closes the span when the function ends.
        Self(unsafe { lifecycle::open(site, call, Scope::Function) }, PhantomData)
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn leave(span: Open) {
            lifecycle::close(span, Scope::Function, Ending::Returned);
        }
        if let Some(span) = self.0 {
            leave(span);
        }
    }
}

#[doc = include_str!("span.md")]
#[must_use = "the span ends when this is dropped: bind it with `let _span = …`"]
pub struct Span<'a>(Option<Open>, OnThisThread<'a>);

impl<'a> Span<'a> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self(None, PhantomData)
    }

    #[doc(hidden)]
    #[inline(never)]
    pub fn __enter(site: &'static Site, call: Call<'a, '_>) -> Self {
        // SAFETY: the guard holds the borrow, and only the guard closes the span.
        Self(unsafe { lifecycle::open(site, call, Scope::Free) }, PhantomData)
    }

    /// Ends the span and drops its measurement. The call counts as `discarded`.
    #[inline]
    pub fn discard(mut self) {
        if let Some(span) = self.0.take() {
            leave_block(span, Ending::Discarded);
        }
    }
}

impl Drop for Span<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(span) = self.0 {
            leave_block(span, Ending::Returned);
        }
    }
}

#[inline(never)]
fn leave_block(span: Open, ending: Ending) {
    lifecycle::close(span, Scope::Free, ending);
}
