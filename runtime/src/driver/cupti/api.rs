//! The table of CUPTI's functions, and its errors.

use std::{
    ffi::{c_char, c_int, c_void},
    fmt,
    sync::OnceLock,
};

use libloading::Library;

use super::layout;
use crate::driver::api::Handle;
pub(super) use crate::driver::api::out;

pub(super) type Callback = unsafe extern "system" fn(*mut c_void, u32, u32, *const u8);
pub(super) type BufferRequested = unsafe extern "system" fn(*mut *mut u8, *mut usize, *mut usize);
pub(super) type BufferCompleted = unsafe extern "system" fn(Handle, u32, *mut u8, usize, usize);

/// A failed CUPTI call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CuptiError {
    call: &'static str,
    pub(super) code: c_int,
}

impl fmt::Display for CuptiError {
    /// CUPTI is not asked for the text, since it can crash in any call that follows a failure.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.code {
            8 => "it ran out of memory",
            14 | 15 | 999 => "it does not work with this driver or this GPU",
            35 | 40 => "this user may not profile the GPU",
            39 => "another profiler is using it, and it serves one at a time",
            27 | 41..=45 => "it does not support this kind of device",
            _ => "it refused",
        };
        write!(f, "{} ({} gave code {})", failure().unwrap_or(cause), self.call, self.code)
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $($name: unsafe extern "system" fn($($type),*) -> c_int,)*
        }

        impl Api {
            /// The error is the name of a function that the library lacks.
            ///
            /// # Safety
            /// What `library` has under these names are CUPTI's functions.
            pub unsafe fn of(library: &'static Library) -> Result<Self, &'static str> {
                // SAFETY: each signature is that of CUPTI's headers.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                    })
                }
            }

            $(
                /// # Safety
                /// Handles are alive and pointers are valid, as the headers demand of this function.
                #[allow(non_snake_case)]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), CuptiError> {
                    // CUPTI hands its buffers back as it fails, and they must still be walked.
                    if stringify!($name) != "cuptiActivityGetNextRecord" && failure().is_some() {
                        return Err(CuptiError { call: stringify!($name), code: layout::NOT_INITIALIZED });
                    }
                    // SAFETY: the caller vouches for the handles and the pointers.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        code => Err(CuptiError { call: stringify!($name), code }),
                    }
                }
            )*
        }
    };
}

// `cuptiFinalize` is left out: it synchronises, and can crash.
functions! {
    cuptiSubscribe(subscriber: *mut Handle, callback: Callback, data: *mut c_void);
    cuptiUnsubscribe(subscriber: Handle);
    cuptiGetVersion(version: *mut u32);
    cuptiGetTimestamp(ns: *mut u64);
    cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char);
    cuptiEnableCallback(enable: u32, subscriber: Handle, domain: u32, id: u32);
    cuptiGetDeviceId(context: Handle, device: *mut u32);
    cuptiGetContextId(context: Handle, id: *mut u32);
    cuptiGetStreamIdEx(context: Handle, stream: Handle, is_per_thread: u8, id: *mut u32);
    cuptiGetGraphNodeId(node: Handle, id: *mut u64);

    cuptiActivitySetAttribute(attribute: u32, size: *mut usize, value: *mut u8);
    cuptiActivityRegisterCallbacks(requested: BufferRequested, completed: BufferCompleted);
    cuptiActivityEnable(kind: u32);
    cuptiActivityDisable(kind: u32);
    cuptiActivityFlushAll(flags: u32);
    cuptiActivityGetNextRecord(buffer: *mut u8, valid_bytes: usize, record: *mut *const u8);
    cuptiActivityGetNumDroppedRecords(context: Handle, stream: u32, dropped: *mut usize);
}

/// Set before subscribing, so a callback always finds it.
pub(super) static API: OnceLock<Api> = OnceLock::new();
/// Set before records are enabled.
pub(super) static VERSION: OnceLock<u32> = OnceLock::new();
pub(super) static FAILURE: OnceLock<String> = OnceLock::new();

/// The error with which CUPTI has shut itself down. From then on, no call reaches it.
#[inline]
pub(crate) fn failure() -> Option<&'static str> {
    FAILURE.get().map(String::as_str)
}

/// Reads a field of one of CUPTI's structs.
///
/// # Safety
/// The struct at `base` is alive, and has a `T` at `offset`.
pub(super) unsafe fn field<T: Copy>(base: *const u8, offset: usize) -> T {
    // SAFETY: the caller vouches for the field.
    unsafe { base.add(offset).cast::<T>().read_unaligned() }
}

impl Api {
    /// The time now, on the records' clock.
    pub fn timestamp(&self) -> Option<u64> {
        // SAFETY: `out` gives a valid pointer.
        out(|ns| unsafe { self.cuptiGetTimestamp(ns) }).ok()
    }
}
