//! What an [`Adapter`](crate::adapter::Adapter) is told and asked.

use std::sync::OnceLock;

use super::{switch, thread::Inside};
use crate::{os::errno::KeptErrno, stats::Owner};

pub(crate) struct Hooks {
    pub spans_changed: fn(Owner),
    pub of_driver_call: fn() -> Option<Owner>,
    pub flush: fn(),
}

pub(crate) static HOOKS: OnceLock<Hooks> = OnceLock::new();

#[inline]
pub(crate) fn spans_changed() {
    #[cold]
    fn tell(hooks: &Hooks) {
        let (_errno, inside) = (KeptErrno::new(), Inside::regardless());
        (hooks.spans_changed)(inside.owner().unwrap_or_default());
    }
    if let Some(hooks) = HOOKS.get().filter(|_| !switch::is_halted()) {
        tell(hooks);
    }
}

#[inline]
pub(super) fn owner_of_driver_call() -> Option<Owner> {
    (HOOKS.get()?.of_driver_call)()
}

/// The exit must not wait for a thread of the program's, which may be stuck.
pub(crate) fn flush() {
    if let Some(hooks) = HOOKS.get().filter(|_| !switch::is_exiting()) {
        (hooks.flush)();
    }
}
