//! Lends CUPTI the buffers that it writes records into, and reads them when they come back.

use std::ptr;

use super::{
    api::{API, Api, out},
    listener::{Listener, call_back},
    records,
};
use crate::{
    driver::api::Handle,
    stats::{NameId, Work},
};

/// A buffer that CUPTI has given back.
pub(crate) struct Records<'a> {
    api: &'a Api,
    buffer: *mut u8,
    valid_bytes: usize,
    /// The records that CUPTI has dropped since it last said.
    pub dropped: u64,
}

impl Records<'_> {
    pub fn address(&self) -> usize {
        self.buffer.addr()
    }

    /// `name_of` numbers a mangled name, and says whether the kernel communicates.
    pub fn read(self, mut name_of: impl FnMut(&[u8]) -> (NameId, bool)) -> Vec<Work> {
        let (mut all, mut raw): (Vec<Work>, *const u8) =
            (Vec::with_capacity(self.valid_bytes / 200), ptr::null());
        // Only CUPTI knows how long each record is. The end of the buffer is an error too.
        // SAFETY: `raw` is null, or the record that the last call gave, and the buffer is still alive.
        unsafe {
            while self.valid_bytes > 0
                && self
                    .api
                    .cuptiActivityGetNextRecord(self.buffer, self.valid_bytes, &raw mut raw)
                    .is_ok()
            {
                all.extend(records::read(raw, &mut name_of));
            }
        }
        all
    }
}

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
