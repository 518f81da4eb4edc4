//! A context that is kept alive.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::{
    DriverError,
    api::{self, Handle, out},
    current::{Current, current_context, current_device, drop_in_context},
    process,
};

/// A context that lives for as long as this value does, unless it [rests](Self::rest).
pub(crate) struct Context {
    raw: Handle,
    device: u32,
    keeper: Keeper,
    is_resting: AtomicBool,
}

enum Keeper {
    /// The binding's own handle, such as cudarc's `Arc<CudaContext>`.
    Binding(Arc<dyn Any + Send + Sync>),
    /// A reference to a primary context.
    Retained,
    /// The promise made to `Stream::from_raw`.
    Promise,
}

impl Context {
    fn new(raw: Handle, device: u32, keeper: Keeper) -> Self {
        process::claim();
        Self { raw, device, keeper, is_resting: AtomicBool::new(false) }
    }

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
        let kept = match share {
            Some(share) => Some(Self::new(raw, device, Keeper::Binding(share))),
            None => Self::retain_if_primary(raw, device)?,
        };
        Ok(kept.unwrap_or_else(|| Self::new(raw, device, Keeper::Promise)))
    }

    /// Retains a device's primary context. If it is not active, that creates it, at a cost of hundreds
    /// of megabytes.
    pub(super) fn primary(device: u32) -> Result<Self, DriverError> {
        // SAFETY: `out` gives a valid pointer.
        let raw = out(|context| unsafe { api::cuDevicePrimaryCtxRetain(context, device) })?;
        Ok(Self::new(raw, device, Keeper::Retained))
    }

    /// Retains a device's primary context, unless that would create it.
    pub fn retain_active(device: u32) -> Result<Option<Self>, DriverError> {
        // SAFETY: both pointers are to integers.
        let active = out(|it| unsafe { api::cuDevicePrimaryCtxGetState(device, &mut 0, it) })?;
        (active != 0).then(|| Self::primary(device)).transpose()
    }

    /// Retains this thread's context, or gives `None` if it is not a primary one.
    pub fn retain_current() -> Result<Option<Self>, DriverError> {
        let device = current_device()?;
        current_context()?.map_or(Ok(None), |raw| Self::retain_if_primary(raw, device))
    }

    fn retain_if_primary(raw: Handle, device: u32) -> Result<Option<Self>, DriverError> {
        Ok(Self::retain_active(device)?.filter(|primary| primary.raw == raw))
    }

    #[inline]
    pub fn raw(&self) -> Handle {
        self.raw
    }

    #[inline]
    pub fn device(&self) -> u32 {
        self.device
    }

    /// Whether it would outlive its owner's attempt to destroy it.
    pub fn is_held(&self) -> bool {
        !matches!(self.keeper, Keeper::Promise)
    }

    /// The share in the binding's own handle, if that is what keeps it alive.
    pub(super) fn binding(&self) -> Option<&Arc<dyn Any + Send + Sync>> {
        if let Keeper::Binding(share) = &self.keeper { Some(share) } else { None }
    }

    #[inline]
    pub fn enter(&self) -> Result<Current<'_>, DriverError> {
        // SAFETY: `self` keeps it alive.
        unsafe { Current::enter(self.raw) }
    }

    /// Runs a call that destroys something of this context's, unless the context may be gone.
    pub(super) fn destroy(&self, call: impl FnOnce() -> Result<(), DriverError>) {
        if !self.is_out_of_reach() {
            let _current = self.enter();
            let _ = call();
        }
    }

    fn is_out_of_reach(&self) -> bool {
        process::is_lost() || self.is_resting.load(SeqCst)
    }

    /// Moves a primary context's reference to the result, so that dropping that lets the context go.
    /// It comes with the id that [`wake`](Self::wake) needs.
    pub(super) fn rest(&self) -> Option<(u64, Self)> {
        let id = matches!(self.keeper, Keeper::Retained).then(|| self.id())??;
        self.is_resting.store(true, SeqCst);
        Some((id, Self::new(self.raw, self.device, Keeper::Retained)))
    }

    /// Retains a resting context again, unless it has been destroyed since it had this id.
    pub(super) fn wake(&self, id: u64) -> bool {
        let Ok(Some(again)) = Self::retain_if_primary(self.raw, self.device) else { return false };
        let is_same = again.id() == Some(id);
        if is_same {
            self.is_resting.store(false, SeqCst);
            std::mem::forget(again);
        }
        is_same
    }

    /// No two contexts of a process have the same. It is new in CUDA 12.0.
    fn id(&self) -> Option<u64> {
        // SAFETY: the context is alive, and `out` gives a valid pointer.
        out(|id| unsafe { api::cuCtxGetId(self.raw, id) }).ok()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.keeper, Keeper::Promise) {
            Keeper::Promise => {}
            Keeper::Retained if self.is_out_of_reach() => {}
            // SAFETY: the reference is this value's own.
            Keeper::Retained => _ = unsafe { api::cuDevicePrimaryCtxRelease_v2(self.device) },
            // SAFETY: the binding keeps the context alive.
            Keeper::Binding(share) => unsafe { drop_in_context(self.raw, share) },
        }
    }
}
