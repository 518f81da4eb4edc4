//! The guards of a function and of a block.

use std::marker::PhantomData;

use super::{
    call::Call,
    lifecycle::{self, Ending, Scope},
    thread,
};
use crate::{
    record::{Busy, Open, Recorder, SlotKey, switch},
    registry::Site,
};

/// Holds a lent stream's borrow, and keeps the guard on the thread whose innermost span it is.
type OnThisThread<'a> = PhantomData<(&'a (), *const ())>;

/// The attribute's guard. Two words, so that it stays in registers.
pub struct Guard<'a> {
    recorder: Option<&'static Recorder>,
    /// Absent for a call on the recorder's shortcut.
    key: Option<SlotKey>,
    on_this_thread: OnThisThread<'a>,
}

impl<'a> Guard<'a> {
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self { recorder: None, key: None, on_this_thread: PhantomData }
    }

    /// For the attribute alone, which puts the guard where the program cannot leak it.
    #[inline(never)]
    pub fn __enter(site: &'static Site, mut call: Call<'a, '_>) -> Self {
        let label = lifecycle::label_of(site, &call);
        if let Some(own @ Recorder { shortcut: Some(shortcut), .. }) = thread::with_shortcut()
            && call.every.is_none()
            && call.skip_first == 0
            && !Busy::is_set()
            && shortcut.enter(own, site, label, thread::innermost())
        {
            return Self { recorder: Some(own), key: None, on_this_thread: PhantomData };
        }
        // SAFETY: the guard holds the borrow, and closes the span when the function ends.
        match unsafe { lifecycle::open_labelled(site, label, &mut call, Scope::Function) } {
            Some(Open { recorder, key }) => {
                Self { recorder: Some(recorder), key: Some(key), on_this_thread: PhantomData }
            }
            None => Self::__inactive(),
        }
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(recorder) = self.recorder {
            leave_function(recorder, self.key);
        }
    }
}

#[inline(never)]
fn leave_function(recorder: &'static Recorder, key: Option<SlotKey>) {
    let span = match (key, &recorder.shortcut) {
        (None, Some(shortcut)) if !switch::is_halted() => shortcut.exit(thread::innermost),
        _ => key.map(|key| Open { recorder, key }),
    };
    if let Some(span) = span {
        lifecycle::close(span, Scope::Function, Ending::Returned);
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
            lifecycle::close(span, Scope::Free, Ending::Discarded);
        }
    }
}

impl Drop for Span<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(span) = self.0 {
            lifecycle::close(span, Scope::Free, Ending::Returned);
        }
    }
}
