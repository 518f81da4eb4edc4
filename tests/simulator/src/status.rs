//! The driver's result codes, and their names.

use std::ffi::{CStr, c_char};

use crate::{call::entry_points, ffi::Out};

/// Why a call did not succeed.
#[derive(Clone, Copy)]
pub enum Stop {
    Error(i32),
    /// The call blocks until this time on the GPU's clock, and then starts again.
    Wait(u64),
    /// The same, and other threads cannot create events or streams meanwhile.
    Stuck(u64),
}

pub type Status<T = ()> = Result<T, Stop>;

macro_rules! errors {
    ($($name:ident = $code:literal,)*) => {
        $(#[allow(dead_code)] pub const $name: Stop = Stop::Error($code);)*

        fn name_of(code: i32) -> Option<&'static CStr> {
            let name: &str = match code {
                0 => "CUDA_SUCCESS\0",
                $($code => concat!("CUDA_ERROR_", stringify!($name), "\0"),)*
                _ => return None,
            };
            CStr::from_bytes_with_nul(name.as_bytes()).ok()
        }
    };
}

errors! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEINITIALIZED = 4,
    STUB_LIBRARY = 34,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ECC_UNCORRECTABLE = 214,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    FILE_NOT_FOUND = 301,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_TIMEOUT = 702,
    CONTEXT_IS_DESTROYED = 709,
    LAUNCH_FAILED = 719,
    NOT_PERMITTED = 800,
    NOT_SUPPORTED = 801,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_MERGE = 902,
    STREAM_CAPTURE_UNMATCHED = 903,
    STREAM_CAPTURE_UNJOINED = 904,
    STREAM_CAPTURE_ISOLATION = 905,
    STREAM_CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
    STREAM_CAPTURE_WRONG_THREAD = 908,
    UNKNOWN = 999,
}

pub fn require(condition: bool, otherwise: Stop) -> Status {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn describe(code: i32, text: Out<*const c_char>) -> Status {
    let name = name_of(code);
    text.set(name.map_or(std::ptr::null(), CStr::as_ptr))?;
    require(name.is_some(), INVALID_VALUE)
}

entry_points! {
    |_state, _thread|

    fn cuGetErrorName(code: i32, text: Out<*const c_char>) {
        describe(code, text)
    }

    fn cuGetErrorString(code: i32, text: Out<*const c_char>) {
        describe(code, text)
    }
}
