//! What a function's arguments say about its stream.

use super::named::{Held, Named};
use crate::stream::{Handles, LentStream, StreamSource};

/// Gives the name of an argument's type.
pub type TypeName = fn() -> &'static str;

/// Looks at the arguments one by one. The first stream wins, or else the first buffer.
pub struct Arguments<'a> {
    pub named: Named<'a>,
    pub clues: Clues,
}

/// What a report needs to know in order to say why a figure may be of the wrong stream.
#[derive(Clone, Copy, Default)]
pub struct Clues {
    /// The first arguments whose types cannot name a stream.
    pub other_types: [Option<TypeName>; 6],
    /// An argument that names another stream than the first did.
    pub other_stream: Option<&'static str>,
}

impl<'a> Arguments<'a> {
    #[inline]
    pub fn none() -> Self {
        Self { named: Named::Nothing, clues: Clues::default() }
    }

    #[inline]
    pub(super) fn offer(&mut self, source: &(impl StreamSource + ?Sized), name: &'static str) {
        let is_buffer = source.__is_buffer();
        if is_buffer && !matches!(self.named, Named::Nothing | Named::Host) {
            return;
        }
        match source.gpu_stream() {
            Some(stream) if is_buffer => self.named = Named::Buffer(Held::Owned(stream)),
            Some(stream) => self.offer_stream(Held::Owned(stream), name),
            None => self.offer_host(),
        }
    }

    #[inline]
    pub(super) fn offer_lent(&mut self, stream: Option<LentStream<'a>>, name: &'static str) {
        match stream {
            Some(stream) => self.offer_stream(Held::Lent(stream), name),
            None => self.offer_host(),
        }
    }

    #[inline]
    pub(super) fn offer_other(&mut self, type_name: TypeName) {
        if let Some(free) = self.clues.other_types.iter_mut().find(|known| known.is_none()) {
            *free = Some(type_name);
        }
    }

    #[inline]
    fn offer_stream(&mut self, stream: Held<'a>, name: &'static str) {
        match &self.named {
            Named::Argument(first)
                if Handles::are_of_one_stream(first.handles(), stream.handles()) => {}
            Named::Argument(_) => _ = self.clues.other_stream.get_or_insert(name),
            _ => self.named = Named::Argument(stream),
        }
    }

    #[inline]
    fn offer_host(&mut self) {
        if let Named::Nothing = self.named {
            self.named = Named::Host;
        }
    }
}
