//! Helpers that steer type inference in the expansion of an `async fn`.

use std::marker::PhantomData;

/// Carries the return type of an `async fn` into the block that holds its body, by inference:
/// `impl Trait` and elided lifetimes cannot be written there.
pub struct Output<T>(PhantomData<fn(T) -> T>);

impl<T> Output<T> {
    pub const UNKNOWN: Self = Self(PhantomData);

    #[inline(always)]
    pub fn none(self) -> Option<T> {
        None
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}

/// Passes the expected type of the reference on to `value`, as `Box::new` does.
#[inline(always)]
pub fn keep<'s, T>(value: T, slot: impl Into<&'s mut Option<T>>) -> &'s T {
    slot.into().insert(value)
}
