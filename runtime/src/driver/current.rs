//! This thread's current context, and making another current for a moment.

use std::marker::PhantomData;

use super::api::{self, Handle, out};
use super::{DriverError, process};

/// The handle of this thread's context, if it has one. It may be that of a dead context.
#[inline]
pub(crate) fn current_context() -> Result<Option<Handle>, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    match out(|context| unsafe { api::cuCtxGetCurrent(context) }) {
        Ok(context) => Ok((context != 0).then_some(context)),
        Err(error) if error.means_no_context() => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn current_device() -> Result<u32, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    out(|device| unsafe { api::cuCtxGetDevice(device) })
}

/// The free and total bytes of the current context's device. It can take milliseconds.
pub(super) fn current_memory_info() -> Result<(u64, u64), DriverError> {
    let (mut free, mut total): (usize, usize) = (0, 0);
    // SAFETY: both pointers are to sizes.
    unsafe { api::cuMemGetInfo_v2(&raw mut free, &raw mut total) }?;
    Ok((free as u64, total as u64))
}

/// A context, alive for `'a`, made current on this thread. Dropping it brings back the one before.
pub(crate) struct Current<'a> {
    pushed: Option<Handle>,
    on_this_thread: PhantomData<(&'a (), *const ())>,
}

impl Current<'_> {
    /// # Safety
    /// `raw` is alive.
    #[inline]
    pub(super) unsafe fn enter(raw: Handle) -> Result<Self, DriverError> {
        // SAFETY: `out` gives a valid pointer.
        let current = out(|context| unsafe { api::cuCtxGetCurrent(context) })?;
        if current != raw {
            // SAFETY: the caller says that it is alive.
            unsafe { api::cuCtxPushCurrent_v2(raw) }?;
        }
        Ok(Self { pushed: (current != raw).then_some(raw), on_this_thread: PhantomData })
    }

    pub(super) fn switched(&self) -> bool {
        self.pushed.is_some()
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pushed) = self.pushed {
            pop_context(pushed);
        }
    }
}

#[cold]
fn pop_context(pushed: Handle) {
    // SAFETY: `out` gives a valid pointer.
    let pop = || out(|context| unsafe { api::cuCtxPopCurrent_v2(context) });
    // Leaving ours current would send the application's work to another device.
    if pop().is_err() && current_context() == Ok(Some(pushed)) {
        let _ = pop();
    }
}

/// Drops a binding's stream or context without changing the thread's current context. A binding
/// makes its own context current in order to destroy something, and leaves it so.
///
/// # Safety
/// The context is alive until `value` is dropped.
#[cold]
#[inline(never)]
pub(crate) unsafe fn drop_in_context<T>(context: Handle, value: T) {
    if process::is_lost() {
        return std::mem::forget(value);
    }
    // SAFETY: the caller keeps the context alive.
    let current = unsafe { Current::enter(context) };
    drop(value);
    // Destroying a context has popped it already.
    if current_context() != Ok(Some(context)) {
        std::mem::forget(current);
    }
}
