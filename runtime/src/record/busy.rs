//! Keeps the runtime from re-entering itself through an annotated allocator or `MemorySource`.

use std::cell::Cell;

thread_local! {
    static BUSY: Cell<bool> = const { Cell::new(false) };
}

/// While one lives, this thread's annotated calls are not recorded.
pub(crate) struct Busy {
    pub was_already: bool,
}

impl Busy {
    #[inline]
    pub fn is_set() -> bool {
        BUSY.get()
    }

    #[inline]
    pub fn new() -> Self {
        Self { was_already: BUSY.replace(true) }
    }
}

impl Drop for Busy {
    #[inline]
    fn drop(&mut self) {
        BUSY.set(self.was_already);
    }
}
