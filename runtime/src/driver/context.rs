//! A context that is kept alive, and making it current for a moment.

use std::{
    any::Any,
    ffi::c_int,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use super::{
    DriverError, Relaxed,
    api::{self, Handle, out},
    process,
};

/// A context that lives for as long as this value does.
pub(crate) struct Context {
    pub(super) raw: Handle,
    pub(super) device: c_int,
    pub(super) keeper: Keeper,
    /// Whether its reference has been given up for now, so that it may be gone.
    pub(super) is_resting: AtomicBool,
}

pub(super) enum Keeper {
    /// The binding's own handle, such as cudarc's `Arc<CudaContext>`.
    #[cfg_attr(not(recording), expect(dead_code, reason = "it is only kept"))]
    Binding(Arc<dyn Any + Send + Sync>),
    /// A reference to a primary context.
    Retained,
    /// The promise made to `Stream::from_raw`.
    Promise,
}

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

impl Context {
    /// Keeps a context alive by `share`, or without one by retaining it if it is a primary context.
    ///
    /// # Safety
    /// `raw` is alive now, and for as long as `share` is. Without a share, one that is not primary
    /// outlives the result.
    pub unsafe fn adopt(
        raw: Handle,
        share: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Result<Self, DriverError> {
        // SAFETY: the caller says that it is alive now.
        let _current = unsafe { Current::enter(raw) }?;
        let device = current_device()?;
        process::claim();
        let keeper = match share {
            Some(share) => Keeper::Binding(share),
            None if retain_if_primary(raw, device)? => Keeper::Retained,
            None => Keeper::Promise,
        };
        Ok(Self::kept(raw, device, keeper))
    }

    pub(super) fn kept(raw: Handle, device: c_int, keeper: Keeper) -> Self {
        Self { raw, device, keeper, is_resting: AtomicBool::new(false) }
    }

    /// Whether its events and streams may not be touched, not even to destroy them.
    pub(super) fn is_out_of_reach(&self) -> bool {
        process::is_lost() || self.is_resting.load(SeqCst)
    }

    #[inline]
    pub fn raw(&self) -> Handle {
        self.raw
    }

    #[inline]
    pub fn device(&self) -> u32 {
        self.device as u32
    }

    #[inline]
    pub fn enter(&self) -> Result<Current<'_>, DriverError> {
        // SAFETY: `self` keeps it alive.
        unsafe { Current::enter(self.raw) }
    }

    /// The device's free and total bytes, other processes included. It can take milliseconds.
    pub fn memory_info(&self, _: &Relaxed) -> Result<(u64, u64), DriverError> {
        let _current = self.enter()?;
        current_memory_info()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.keeper, Keeper::Promise) {
            Keeper::Promise => {}
            Keeper::Retained if self.is_out_of_reach() => {}
            Keeper::Retained => release_primary(self.device),
            // SAFETY: the binding keeps the context alive.
            binding @ Keeper::Binding(_) => unsafe { drop_in_context(self.raw, binding) },
        }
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

pub(super) fn current_device() -> Result<c_int, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    out(|device| unsafe { api::cuCtxGetDevice(device) })
}

pub(super) fn current_memory_info() -> Result<(u64, u64), DriverError> {
    let (mut free, mut total): (usize, usize) = (0, 0);
    // SAFETY: both pointers are to sizes.
    unsafe { api::cuMemGetInfo_v2(&raw mut free, &raw mut total) }?;
    Ok((free as u64, total as u64))
}

pub(super) fn primary_is_active(device: c_int) -> Result<bool, DriverError> {
    // SAFETY: both pointers are to integers.
    Ok(out(|active| unsafe { api::cuDevicePrimaryCtxGetState(device, &mut 0, active) })? != 0)
}

pub(super) fn retain_if_primary(raw: Handle, device: c_int) -> Result<bool, DriverError> {
    // Retaining an inactive primary context would create it, at a cost of hundreds of megabytes.
    if !primary_is_active(device)? {
        return Ok(false);
    }
    let primary = retain_primary(device)?;
    if primary != raw {
        release_primary(device);
    }
    Ok(primary == raw)
}

pub(super) fn retain_primary(device: c_int) -> Result<Handle, DriverError> {
    // SAFETY: `out` gives a valid pointer.
    out(|context| unsafe { api::cuDevicePrimaryCtxRetain(context, device) })
}

fn release_primary(device: c_int) {
    // SAFETY: each caller gives up a reference of its own.
    let _ = unsafe { api::cuDevicePrimaryCtxRelease_v2(device) };
}

/// A context made current on this thread; dropping it brings back the one before.
pub(crate) struct Current<'a> {
    pushed: Option<Handle>,
    on_this_thread: PhantomData<(&'a Context, *const ())>,
}

impl Current<'_> {
    /// # Safety
    /// `raw` is alive.
    #[inline]
    unsafe fn enter(raw: Handle) -> Result<Self, DriverError> {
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
