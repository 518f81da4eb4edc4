//! The stream that a call names.

use std::marker::PhantomData;

use crate::stream::{Handles, Stream, StreamSource};

/// The stream that a call's option or arguments name.
pub enum Named<'a> {
    Nothing,
    /// Only sources that are not on a GPU, such as a CPU tensor.
    Host,
    Stream(Held<'a>),
}

/// A named stream, which is owned or else lent for `'a`.
#[derive(Clone)]
pub struct Held<'a> {
    pub(crate) stream: Stream,
    pub(crate) named_by: NamedBy,
    pub(crate) is_lent: bool,
    borrow: PhantomData<&'a ()>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NamedBy {
    Option,
    Argument,
    Buffer,
}

impl<'a> Named<'a> {
    #[inline]
    pub(crate) fn owned(source: &(impl StreamSource + ?Sized), named_by: NamedBy) -> Self {
        let held = |stream: Stream| Held { stream, named_by, is_lent: false, borrow: PhantomData };
        source.gpu_stream().map(held).map_or(Self::Host, Self::Stream)
    }

    /// # Safety
    /// The handles are valid for `'a`, and the context for as long as a share that they give.
    #[inline]
    pub(crate) unsafe fn lent(handles: Handles, named_by: NamedBy) -> Self {
        let stream = Stream { handles, owner: None };
        Self::Stream(Held { stream, named_by, is_lent: true, borrow: PhantomData })
    }

    pub(crate) fn held(self) -> Option<Held<'a>> {
        if let Self::Stream(held) = self { Some(held) } else { None }
    }
}
