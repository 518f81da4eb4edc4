//! The streams that this thread's spans have named, from which an unnamed one is guessed.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use crate::{
    driver::StreamId,
    stream::{Handles, Share},
};

#[derive(Clone, Copy)]
enum Seen {
    Nothing,
    One { handles: Handles, has_owner: bool },
    Several { shared_context: Option<usize> },
}

pub(super) enum Guess {
    NoneNamed,
    Created(StreamId, Share),
    BuiltIn(StreamId),
    /// There are several, or the one is gone or was only lent.
    Unknown {
        context: Option<usize>,
    },
}

/// All that `learn` looks at, in words that compare quickly.
#[derive(Clone, Copy, PartialEq)]
struct Naming {
    id: StreamId,
    object: usize,
    has_owner: bool,
    era: u32,
}

impl Naming {
    const NONE: Self =
        Self { id: StreamId { stream: 0, context: 0 }, object: 0, has_owner: false, era: 0 };

    #[inline(always)]
    fn of(named: &Handles, owner: Option<&Share>) -> Self {
        let object = named.object().unwrap_or(0);
        Self { id: named.id(), object, has_owner: owner.is_some(), era: ERA.load(Relaxed) }
    }
}

/// The number of shutdowns, after each of which the old handles mean nothing.
static ERA: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static SEEN: Cell<(Seen, u32)> = const { Cell::new((Seen::Nothing, 0)) };
    static LAST: Cell<Naming> = const { Cell::new(Naming::NONE) };
    /// Weak, so that a guess does not keep the program's stream alive.
    static OWNER: RefCell<Option<Weak<dyn Any + Send + Sync>>> = const { RefCell::new(None) };
}

#[inline]
fn seen() -> Seen {
    let (seen, era) = SEEN.get();
    if era == ERA.load(Relaxed) { seen } else { Seen::Nothing }
}

pub(crate) fn forget_on_every_thread() {
    ERA.fetch_add(1, Relaxed);
}

#[inline(always)]
pub(super) fn learn(named: &Handles, owner: Option<&Share>) {
    // Nearly every call names what the call before it named.
    if LAST.get() != Naming::of(named, owner) {
        learn_anew(*named, owner);
    }
}

#[inline(never)]
fn learn_anew(named: Handles, owner: Option<&Share>) {
    LAST.set(Naming::of(&named, owner));
    // A created stream's handle may be that of an earlier, destroyed one.
    let is_same = |known: Handles| {
        known.id() == named.id() && (known.object() == named.object() || named.id().is_built_in())
    };
    let several = |context: Option<usize>| Seen::Several {
        shared_context: context.filter(|&context| context == named.context),
    };
    let next = match seen() {
        Seen::One { handles, .. } if !is_same(handles) => several(Some(handles.context)),
        Seen::Several { shared_context } => several(shared_context),
        Seen::One { has_owner, .. } if has_owner || owner.is_none() => return,
        Seen::One { .. } | Seen::Nothing => {
            let _ = OWNER.try_with(|weak| weak.replace(owner.map(Arc::downgrade)));
            Seen::One { handles: named, has_owner: owner.is_some() }
        }
    };
    SEEN.set((next, ERA.load(Relaxed)));
}

pub(super) fn guess() -> Guess {
    match seen() {
        Seen::Nothing => Guess::NoneNamed,
        Seen::Several { shared_context } => Guess::Unknown { context: shared_context },
        Seen::One { handles, .. } if handles.id().is_built_in() => Guess::BuiltIn(handles.id()),
        Seen::One { handles, .. } => {
            match OWNER.try_with(|owner| owner.borrow().as_ref()?.upgrade()) {
                Ok(Some(owner)) => Guess::Created(handles.id(), owner),
                _ => Guess::Unknown { context: Some(handles.context) },
            }
        }
    }
}

/// Whether the thread has named no stream but this one.
pub(super) fn allows(guessed: StreamId) -> bool {
    match seen() {
        Seen::Nothing => true,
        Seen::One { handles, .. } => handles.id() == guessed,
        Seen::Several { .. } => false,
    }
}
