//! Stops all recording in a forked child, which may not call CUDA and may inherit a held lock.
//!
//! A child whose parent has neither recorded nor loaded the driver inherits nothing of the kind, and
//! records as a process of its own. Daemons and pre-forking servers start that way.

#[cfg(unix)]
pub(super) use unix::watch;

#[cfg(not(unix))]
pub(super) fn watch() {}

#[cfg(unix)]
mod unix {
    use std::sync::{
        Once,
        atomic::{AtomicBool, Ordering::SeqCst},
    };

    use crate::{driver::ambient, record::switch};

    static CHILD_MUST_HALT: AtomicBool = AtomicBool::new(false);
    /// A driver that is there from the start is no sign that CUDA is about to be used.
    static DRIVER_IS_LINKED: AtomicBool = AtomicBool::new(false);

    /// A program can start CUDA and fork before its first span.
    #[cfg(target_os = "linux")]
    #[used]
    #[unsafe(link_section = ".init_array")]
    static BEFORE_MAIN: extern "C" fn() = {
        extern "C" fn install_early() {
            DRIVER_IS_LINKED.store(ambient::is_mapped(), SeqCst);
            install();
        }
        install_early
    };

    /// From now on the runtime has state that a child must not touch.
    pub fn watch() {
        CHILD_MUST_HALT.store(true, SeqCst);
        install();
    }

    fn install() {
        static INSTALLED: Once = Once::new();
        // SAFETY: neither handler unwinds, and the child's only stores to atomics.
        INSTALLED.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), None, Some(in_child));
        });
    }

    extern "C" fn before_fork() {
        if !CHILD_MUST_HALT.load(SeqCst) && !DRIVER_IS_LINKED.load(SeqCst) && ambient::is_mapped() {
            CHILD_MUST_HALT.store(true, SeqCst);
        }
    }

    extern "C" fn in_child() {
        if CHILD_MUST_HALT.load(SeqCst) {
            switch::turn_off(switch::Reason::Halted);
        }
    }
}
