//! The stream that a call names.

use std::marker::PhantomData;

use crate::stream::{LentStream, Stream, StreamSource};

/// The stream that a call's option or arguments name.
pub enum Named<'a> {
    Nothing,
    /// Only sources that are not on a GPU, such as a CPU tensor.
    Host,
    Stream(Held<'a>),
}

/// A named stream, which is owned or else lent for `'a`.
pub struct Held<'a> {
    pub(crate) stream: Stream,
    pub(crate) named_by: NamedBy,
    #[cfg_attr(not(recording), expect(dead_code, reason = "nothing is timed"))]
    pub(crate) is_lent: bool,
    borrow: PhantomData<&'a ()>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NamedBy {
    Option,
    Argument,
    Buffer,
}

impl<'a> Named<'a> {
    #[inline]
    pub fn explicit(source: &(impl StreamSource + ?Sized)) -> Self {
        source.gpu_stream().map_or(Self::Host, |stream| Self::owned(stream, NamedBy::Option))
    }

    #[inline]
    pub(super) fn owned(stream: Stream, named_by: NamedBy) -> Self {
        Self::Stream(Held { stream, named_by, is_lent: false, borrow: PhantomData })
    }

    #[inline]
    pub(super) fn lent(LentStream { handles, .. }: LentStream<'a>, named_by: NamedBy) -> Self {
        let stream = Stream { handles, owner: None };
        Self::Stream(Held { stream, named_by, is_lent: true, borrow: PhantomData })
    }
}
