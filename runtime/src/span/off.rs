//! The guard when spans are compiled out.

pub struct Span<'a>(std::marker::PhantomData<(&'a (), *const ())>);
