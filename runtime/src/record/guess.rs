//! The streams that a thread's spans have named, from which an unnamed one is guessed.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use crate::{
    driver::StreamId,
    stream::{Handles, StreamObject, StreamOwner},
};

/// After each shutdown, the old handles mean nothing.
static SHUTDOWNS: AtomicU32 = AtomicU32::new(0);

pub(super) fn forget_on_every_thread() {
    SHUTDOWNS.fetch_add(1, Relaxed);
}

pub(super) struct NamedStreams {
    named: Cell<Named>,
    shutdowns: Cell<u32>,
    /// The one stream's owner. It is weak, so that a guess does not keep the program's stream alive.
    owner: RefCell<Option<Weak<dyn StreamObject>>>,
}

#[derive(Clone, Copy)]
enum Named {
    Nothing,
    One { id: StreamId, object: Option<usize>, has_owner: bool },
    Several { shared_context: Option<usize> },
}

pub(super) enum Guess {
    NoneNamed,
    Stream(StreamId, Option<StreamOwner>),
    /// There are several, or the one is gone or was only lent.
    Unknown {
        context: Option<usize>,
    },
}

impl NamedStreams {
    pub const fn new() -> Self {
        Self {
            named: Cell::new(Named::Nothing),
            shutdowns: Cell::new(0),
            owner: RefCell::new(None),
        }
    }

    #[inline]
    fn named(&self) -> Named {
        let shutdowns = SHUTDOWNS.load(Relaxed);
        if self.shutdowns.replace(shutdowns) != shutdowns {
            self.named.set(Named::Nothing);
        }
        self.named.get()
    }

    pub fn learn(&self, handles: &Handles, owner: Option<&StreamOwner>) {
        let several = |context: Option<usize>| Named::Several {
            shared_context: context.filter(|&context| context == handles.context),
        };
        match self.named() {
            Named::Several { shared_context } => self.named.set(several(shared_context)),
            // A created stream's handle may be that of an earlier, destroyed one.
            Named::One { id, object, .. }
                if id != handles.id() || object != handles.object() && !id.is_built_in() =>
            {
                self.named.set(several(Some(id.context)));
            }
            Named::One { has_owner, .. } if has_owner || owner.is_none() => {}
            Named::One { .. } | Named::Nothing => {
                let (id, object) = (handles.id(), handles.object());
                self.owner.replace(owner.map(|owner| Arc::downgrade(&owner.object)));
                self.named.set(Named::One { id, object, has_owner: owner.is_some() });
            }
        }
    }

    pub fn guess(&self) -> Guess {
        match self.named() {
            Named::Nothing => Guess::NoneNamed,
            Named::Several { shared_context } => Guess::Unknown { context: shared_context },
            Named::One { id, .. } if id.is_built_in() => Guess::Stream(id, None),
            Named::One { id, .. } => match self.owner.borrow().as_ref().and_then(Weak::upgrade) {
                None => Guess::Unknown { context: Some(id.context) },
                Some(object) => Guess::Stream(id, Some(StreamOwner::new(object, id.context))),
            },
        }
    }

    /// Whether the thread has named no stream but this one.
    pub fn allows(&self, guessed: StreamId) -> bool {
        match self.named() {
            Named::Nothing => true,
            Named::One { id, .. } => id == guessed,
            Named::Several { .. } => false,
        }
    }

    /// Frees what it holds, as the thread ends.
    pub fn release(&self) {
        self.owner.take();
    }
}
