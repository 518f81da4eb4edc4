//! Exit handlers run in reverse order, and CUDA and CUPTI install theirs as they start. So ours is
//! installed again after each has, which makes it run while they still work.

use std::sync::OnceLock;

static HANDLER: OnceLock<extern "C" fn()> = OnceLock::new();

/// The handler must not unwind, and may run many times. In a library, `dlclose` runs it.
pub(crate) fn install(handler: extern "C" fn()) {
    HANDLER.get_or_init(|| handler);
    install_again();
}

pub(crate) fn install_again() {
    if let Some(&handler) = HANDLER.get() {
        // SAFETY: the handler does not unwind.
        unsafe { libc::atexit(handler) };
    }
}
