//! What takes the place of `span` when spans are compiled out.

use std::marker::PhantomData;

/// The part of `__private` that depends on whether spans are compiled out.
pub mod private {
    pub use gpu_timed_macros::{gpu_timed_off as gpu_timed, span_off as span};

    /// Takes the options of a call in the dead branch in which they are type-checked.
    pub fn check(_: crate::call::Call<'_, '_>) {}
}

pub(crate) mod control {
    use crate::{memory_source::MemorySource, report::Report, stream::StreamSource};

    #[inline]
    pub fn report() {}

    #[inline]
    pub fn snapshot() -> Report {
        Report::default()
    }

    pub use snapshot as peek;

    #[inline]
    pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Report) {
        (work(), Report::default())
    }

    #[derive(Clone)]
    pub enum Origin {}

    #[inline]
    pub fn origin() -> Option<Origin> {
        None
    }

    #[inline]
    pub fn scope<T>(_: Option<&Origin>, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline]
    pub fn wrap<F: Future>(_: Option<&Origin>, body: F) -> F {
        body
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Owner;

    pub fn common(_: Owner, _: Owner) -> Owner {
        Owner
    }

    pub fn install_adapter(_: fn(Owner), _: fn() -> Option<Owner>, _: fn()) -> bool {
        false
    }

    #[inline]
    pub fn set_budget(_: f64) {}

    #[inline]
    pub fn reset() {}

    #[inline]
    pub fn set_enabled(_: bool) {}

    #[inline]
    pub fn set_kernels(is_on: bool) -> bool {
        !is_on
    }

    pub fn set_default_stream(_: &(impl StreamSource + ?Sized)) {}

    pub fn set_memory_source(_: impl MemorySource) {}

    #[inline]
    pub fn shutdown() {}

    pub fn note_unknown_stream(_: &'static str) {}
}

/// The guard of [`span!`](crate::span!). Spans are compiled out of this build, so it is empty.
#[must_use = "the span ends when this guard drops; write `let _span = span!(…);`"]
pub struct Span<'a>(PhantomData<(&'a (), *const ())>);

impl Span<'_> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self(PhantomData)
    }

    /// Ends the span and drops its measurement.
    #[inline(always)]
    pub fn discard(self) {}
}

// As in a build that records, so that `drop(span)` raises no lint.
impl Drop for Span<'_> {
    #[inline(always)]
    fn drop(&mut self) {}
}
