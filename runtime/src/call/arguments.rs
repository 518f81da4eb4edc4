//! What a function's arguments say about its stream.

use super::named::{Named, NamedBy};
use crate::stream::{Handles, StreamSource};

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
        if is_buffer && matches!(self.named, Named::Stream(_)) {
            return;
        }
        let named_by = if is_buffer { NamedBy::Buffer } else { NamedBy::Argument };
        self.weigh(Named::owned(source, named_by), name);
    }

    #[inline]
    pub(super) fn offer_other(&mut self, type_name: TypeName) {
        if let Some(free) = self.clues.other_types.iter_mut().find(|known| known.is_none()) {
            *free = Some(type_name);
        }
    }

    /// Keeps the better of what was named so far and what the argument `name` offers.
    #[inline]
    pub(super) fn weigh(&mut self, offered: Named<'a>, name: &'static str) {
        match (&self.named, &offered) {
            (Named::Stream(first), Named::Stream(next)) if first.named_by == NamedBy::Argument => {
                if !Handles::are_of_one_stream(&first.stream.handles, &next.stream.handles) {
                    self.clues.other_stream.get_or_insert(name);
                }
            }
            (Named::Stream(_), Named::Host) => {}
            _ => self.named = offered,
        }
    }
}
