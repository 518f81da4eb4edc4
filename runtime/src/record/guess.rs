//! The streams that a thread's spans have named, from which an unnamed one is guessed.

use std::sync::{Arc, Weak};

use crate::{
    driver::StreamId,
    source::contexts::TrackedContext,
    stream::{Stream, StreamObject},
};

#[derive(Default)]
pub(super) enum NamedStreams {
    #[default]
    Nothing,
    /// The owner is weak, so that a guess does not keep the program's stream alive.
    One {
        context: &'static TrackedContext,
        id: StreamId,
        object: Option<usize>,
        owner: Option<Weak<dyn StreamObject>>,
    },
    /// With the latest one's context, and whether they all have that.
    Several { context: &'static TrackedContext, is_shared: bool },
}

impl NamedStreams {
    /// Once a context has been let go, its handles mean nothing.
    pub fn current(&mut self) -> &Self {
        if let Self::One { context, .. } | Self::Several { context, .. } = self
            && context.is_released()
        {
            *self = Self::Nothing;
        }
        self
    }

    pub fn learn(&mut self, Stream { handles, owner }: &Stream, context: &'static TrackedContext) {
        let is_same = |other: &TrackedContext| std::ptr::eq(other, context);
        *self = match *self.current() {
            Self::Several { context: old, is_shared } => {
                Self::Several { context, is_shared: is_shared && is_same(old) }
            }
            // A created stream's handle may be that of an earlier, destroyed one.
            Self::One { context: old, id, object, .. }
                if id != handles.id() || object != handles.object() && !id.is_built_in() =>
            {
                Self::Several { context, is_shared: is_same(old) }
            }
            Self::One { owner: ref known, .. } if known.is_some() || owner.is_none() => return,
            Self::One { .. } | Self::Nothing => {
                let owner = owner.as_ref().map(|owner| Arc::downgrade(&owner.object));
                Self::One { context, id: handles.id(), object: handles.object(), owner }
            }
        };
    }

    /// Whether the thread has named no stream whose work this guess would miss.
    pub fn allows(&mut self, guessed: StreamId) -> bool {
        match *self.current() {
            Self::Nothing => true,
            Self::One { id, .. } => {
                id == guessed || id.is_built_in() && guessed == StreamId::per_thread(id.context)
            }
            Self::Several { .. } => false,
        }
    }
}
