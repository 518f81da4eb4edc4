//! Lends CUPTI the buffers that it writes records into, and takes them back.

use std::ptr;

use super::{
    api::{API, Api, out},
    listener::{Listener, call_back},
    records::Records,
};
use crate::driver::api::Handle;

/// # Safety
/// The three pointers can be written to.
pub(super) unsafe extern "system" fn requested<L: Listener>(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let (words, records) = call_back(L::lend_buffer).flatten().unzip();
    // SAFETY: CUPTI passes valid pointers.
    unsafe {
        *buffer = words.map_or(ptr::null_mut(), |words| words.as_ptr().cast());
        *size = words.map_or(0, |words| words.len() * size_of::<u64>());
        *most_records = records.unwrap_or(0);
    }
}

/// # Safety
/// CUPTI is done with `buffer`, whose first `valid_bytes` are records.
pub(super) unsafe extern "system" fn completed<L: Listener>(
    context: Handle,
    stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid_bytes: usize,
) {
    let Some(api) = API.get() else { return };
    let (valid_bytes, dropped) =
        (if buffer.is_null() { 0 } else { valid_bytes }, take_dropped(api, context, stream));
    call_back(|| L::buffer_returned(Records { api, buffer, valid_bytes, dropped }));
}

/// The records dropped since the last call.
pub(super) fn take_dropped(api: &Api, context: Handle, stream: u32) -> u64 {
    // SAFETY: the context is CUPTI's own or null, and `out` gives a valid pointer.
    let dropped =
        out(|count| unsafe { api.cuptiActivityGetNumDroppedRecords(context, stream, count) });
    dropped.unwrap_or(0) as u64
}
