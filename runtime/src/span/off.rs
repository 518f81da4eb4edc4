//! The guard when spans are compiled out.

use std::marker::PhantomData;

use super::call::Call;

/// The guard of [`span!`](crate::span!). Spans are compiled out of this build, so it is empty.
///
/// ```
/// let span = gpu_timed::span!("load");
/// drop(span);
/// ```
#[must_use = "the span ends when this guard drops; write `let _span = span!(…);`"]
pub struct Span<'a>(PhantomData<(&'a (), *const ())>);

impl Span<'_> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self(PhantomData)
    }

    /// Ends the span and drops its measurement.
    ///
    /// ```
    /// gpu_timed::span!("cache hit").discard();
    /// ```
    #[inline(always)]
    pub fn discard(self) {}
}

// As in a build that records, so that `drop(span)` raises no lint.
impl Drop for Span<'_> {
    #[inline(always)]
    fn drop(&mut self) {}
}

/// Takes the options of a call in the dead branch in which they are type-checked.
pub fn check(_: Call<'_, '_>) {}
