//! What an [`Adapter`](crate::adapter::Adapter) is told and asked. No recorder may be locked meanwhile.

use std::sync::OnceLock;

use super::{
    switch,
    thread::{Inside, innermost_stack},
};
use crate::source::kernels::Place;

pub(crate) struct Hooks {
    pub spans_changed: fn(Place),
    pub of_driver_call: fn() -> Option<Place>,
    pub flush: fn(),
}

pub(crate) static HOOKS: OnceLock<Hooks> = OnceLock::new();

#[inline]
pub(crate) fn spans_changed() {
    #[cold]
    fn tell(hooks: &Hooks) {
        let _inside = Inside::regardless();
        (hooks.spans_changed)(innermost_stack().unwrap_or_default());
    }
    if let Some(hooks) = HOOKS.get().filter(|_| !switch::is_halted()) {
        tell(hooks);
    }
}

pub(crate) fn place_of_driver_call() -> Option<Place> {
    let own = innermost_stack()?;
    HOOKS.get().and_then(|hooks| (hooks.of_driver_call)()).or(Some(own))
}

/// The exit must not wait for a thread of the program's, which may be stuck.
pub(crate) fn flush() {
    if let Some(hooks) = HOOKS.get().filter(|_| !switch::is_exiting()) {
        (hooks.flush)();
    }
}
