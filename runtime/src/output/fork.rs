//! Stops all recording in a forked child, which may not call CUDA and may inherit a held lock.
//!
//! A child that was forked before the first annotated call inherits nothing of ours, and records as a
//! process of its own. Daemons and pre-forking servers start that way.

use crate::record::switch;

/// From now on the runtime has state that a child must not touch.
pub(super) fn watch() {
    extern "C" fn in_child() {
        switch::turn_off(switch::Reason::Halted);
    }
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler only stores to an atomic.
    INSTALLED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}
