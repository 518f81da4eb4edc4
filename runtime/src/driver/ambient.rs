//! What the program has set up without telling us: a loaded driver, a current context, and the
//! streams that come with one. Spans guess from these.

use super::{
    Context, DriverError, StreamId,
    api::Handle,
    context::{Keeper, current_context, current_device, retain_if_primary},
    process,
    stream::{LEGACY, PER_THREAD},
};

impl Context {
    /// Retains this thread's context, or gives `None` if it is not a primary one.
    pub fn retain_current() -> Result<Option<Self>, DriverError> {
        let device = current_device()?;
        let Some(raw) = current_context()? else { return Ok(None) };
        process::claim();
        Ok(retain_if_primary(raw, device)?.then(|| Self { raw, device, keeper: Keeper::Retained }))
    }

    /// Whether it would outlive its owner's attempt to destroy it.
    pub fn is_held(&self) -> bool {
        !matches!(self.keeper, Keeper::Promise)
    }
}

impl StreamId {
    #[inline]
    pub fn legacy(context: Handle) -> Self {
        Self::new(LEGACY, context)
    }

    /// Whether it is one of the streams that come with a context and last as long.
    #[inline]
    pub fn is_built_in(self) -> bool {
        self.stream <= PER_THREAD
    }
}

/// Whether the driver's library is in the process. It neither allocates nor calls the driver or
/// `dlopen`, so it is safe in a fork handler, where others may hold their locks.
#[cfg(target_os = "linux")]
pub(crate) fn is_mapped() -> bool {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" fn is_driver(
        library: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, whose name is a C string or null.
        let path = unsafe {
            (*library).dlpi_name.as_ref().map(|_| std::ffi::CStr::from_ptr((*library).dlpi_name))
        };
        let name = path.and_then(|path| path.to_bytes().rsplit(|&byte| byte == b'/').next());
        c_int::from(name.is_some_and(|name| name.starts_with(b"libcuda.so")))
    }
    // SAFETY: the callback only reads the entries.
    unsafe { libc::dl_iterate_phdr(Some(is_driver), std::ptr::null_mut()) != 0 }
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn is_mapped() -> bool {
    false
}
