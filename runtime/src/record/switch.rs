//! Whether spans record.

use std::sync::atomic::{AtomicU8, Ordering::*};

/// One bit for each reason not to record, so that the check is one load and one branch.
static OFF: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Reason {
    Program = 1,
    Environment = 2,
    Exiting = 4,
    /// Nothing may touch CUDA or take a lock, not even to close an open span: in a forked child the
    /// lock's holder is gone, and after our exit handler the driver is shutting down.
    Halted = 8,
    /// No span may take anything of CUDA's.
    ShutDown = 16,
}

#[inline(always)]
pub fn is_on() -> bool {
    OFF.load(Relaxed) == 0
}

pub(crate) fn turn_off(reason: Reason) {
    OFF.fetch_or(reason as u8, SeqCst);
}

pub(crate) fn turn_on(reason: Reason) {
    OFF.fetch_and(!(reason as u8), SeqCst);
}

#[inline]
pub(crate) fn is_shut_down() -> bool {
    OFF.load(SeqCst) & Reason::ShutDown as u8 != 0
}

pub(crate) fn is_exiting() -> bool {
    OFF.load(Relaxed) & Reason::Exiting as u8 != 0
}

#[inline]
pub(crate) fn is_halted() -> bool {
    OFF.load(Relaxed) & Reason::Halted as u8 != 0
}
