//! The stream that a call names.

use crate::stream::{Handles, LentStream, Stream, StreamSource};

/// The stream that a call's option or arguments name.
pub enum Named<'a> {
    Nothing,
    /// Only sources that are not on a GPU, such as a CPU tensor.
    Host,
    Explicit(Held<'a>),
    Argument(Held<'a>),
    Buffer(Held<'a>),
}

pub enum Held<'a> {
    Owned(Stream),
    Lent(LentStream<'a>),
}

impl Held<'_> {
    #[inline]
    pub(super) fn handles(&self) -> &Handles {
        match self {
            Self::Owned(stream) => &stream.handles,
            Self::Lent(stream) => &stream.handles,
        }
    }
}

impl<'a> Named<'a> {
    #[inline]
    pub fn explicit(source: &(impl StreamSource + ?Sized)) -> Self {
        source.gpu_stream().map_or(Self::Host, |stream| Self::Explicit(Held::Owned(stream)))
    }

    #[inline]
    pub fn explicit_lent(stream: LentStream<'a>) -> Self {
        Self::Explicit(Held::Lent(stream))
    }
}
