//! The guards that expansions hold.

use std::marker::PhantomData;

use super::call::Call;
use crate::registry::Site;

#[inline(always)]
pub fn is_on() -> bool {
    std::hint::black_box(true)
}

/// The attribute's guard.
pub struct Guard<'a>(PhantomData<(&'a (), *const ())>);
/// The guard of `span!`.
pub struct Span<'a>(PhantomData<(&'a (), *const ())>);
/// The attribute's guard in an `async fn`.
pub struct Task<'a>(PhantomData<&'a ()>);

macro_rules! guard {
    ($($name:ident),*) => {$(
        impl<'a> $name<'a> {
            #[doc(hidden)]
            pub fn __inactive() -> Self {
                Self(PhantomData)
            }

            #[doc(hidden)]
            pub fn __enter(_site: &'static Site, _call: Call<'a, '_>) -> Self {
                Self(PhantomData)
            }
        }

        impl Drop for $name<'_> {
            fn drop(&mut self) {}
        }
    )*};
}
guard!(Guard, Span, Task);

impl Span<'_> {
    pub fn discard(self) {}
}

impl Task<'_> {
    pub fn run<F: Future>(self, body: F) -> impl Future<Output = F::Output> {
        body
    }
}
