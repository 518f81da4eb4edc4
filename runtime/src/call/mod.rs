//! What an expansion tells the runtime about one call. It is type-checked in every build.

pub(crate) mod probe;

use std::fmt::Display;

use crate::stream::{LentStream, Stream, StreamSource};

/// `'a` is the borrow of a lent stream, and lasts for the call.
pub struct Call<'a, 'label> {
    pub stream: Named<'a>,
    pub label: Option<&'label dyn Display>,
    pub options: Options,
}

pub struct Options {
    pub memory: bool,
    pub every: Option<u64>,
    pub skip_first: u64,
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
}

impl<'a> Call<'a, '_> {
    /// A call with every option at its default.
    #[inline]
    pub fn on(stream: Named<'a>) -> Self {
        let options =
            Options { memory: true, every: None, skip_first: 0, flops: None, bytes: None };
        Self { stream, label: None, options }
    }
}

/// The stream that a call's option or arguments name.
pub enum Named<'a> {
    Nothing,
    /// Only sources that are not on a GPU, such as a CPU tensor.
    Host,
    Explicit(Held<'a>),
    Argument(Held<'a>),
    Buffer(Stream),
}

pub enum Held<'a> {
    Owned(Stream),
    Lent(LentStream<'a>),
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

    /// Considers the next argument. The first stream wins, or else the first buffer.
    #[inline]
    pub fn offer(&mut self, source: &(impl StreamSource + ?Sized)) {
        let is_buffer = source.__is_buffer();
        match self {
            Self::Explicit(_) | Self::Argument(_) => return,
            Self::Buffer(_) if is_buffer => return,
            _ => {}
        }
        match source.gpu_stream() {
            Some(stream) if is_buffer => *self = Self::Buffer(stream),
            Some(stream) => *self = Self::Argument(Held::Owned(stream)),
            None if matches!(self, Self::Nothing) => *self = Self::Host,
            None => {}
        }
    }

    #[inline]
    pub fn offer_lent(&mut self, stream: LentStream<'a>) {
        if !matches!(self, Self::Explicit(_) | Self::Argument(_)) {
            *self = Self::Argument(Held::Lent(stream));
        }
    }
}
