//! What an expansion tells the runtime about one call. It is type-checked in every build.

mod arguments;
mod named;
pub(crate) mod probe;

use std::fmt::Display;

pub use self::{arguments::*, named::*};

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
    pub clues: Clues,
}

#[cfg(recording)]
impl Options {
    /// Whether the call has more to record than its time and its memory.
    #[inline(always)]
    pub(crate) fn has_notes(&self) -> bool {
        self.flops.is_some() || self.bytes.is_some() || self.clues.other_stream.is_some()
    }
}

impl<'a> Call<'a, '_> {
    /// A call with every option at its default.
    #[inline]
    pub fn on(stream: Named<'a>) -> Self {
        Self::with(Arguments { named: stream, clues: Clues::default() })
    }

    #[inline]
    pub fn with(Arguments { named: stream, clues }: Arguments<'a>) -> Self {
        let options =
            Options { memory: true, every: None, skip_first: 0, flops: None, bytes: None, clues };
        Self { stream, label: None, options }
    }
}
