//! Lends CUPTI the buffers that it writes records into, and reads them when they come back.

use std::{
    alloc::{self, Layout},
    ptr,
    sync::Mutex,
};

use super::{
    api::{API, Api, out},
    listener::{Listener, call_back},
    records::Record,
};
use crate::{driver::api::Handle, sync::lock};

/// About 4,800 kernels. CUPTI's manual asks for 1 to 10 MB, aligned to 8.
const BUFFER: Layout = Layout::new::<[u64; 1 << 17]>();
/// The records in one call to the listener.
const BATCH: usize = 512;

static LOANS: Mutex<Loans> = Mutex::new(Loans { count: 0, open: Vec::new() });

struct Loans {
    count: u64,
    /// The address and the serial number of each buffer that CUPTI has.
    open: Vec<(usize, u64)>,
}

/// How many buffers have been lent so far.
pub(super) fn lent() -> u64 {
    lock(&LOANS).count
}

/// Whether each buffer with one of these serial numbers has come back and been read.
pub(super) fn are_back(serials: &std::ops::Range<u64>) -> bool {
    !lock(&LOANS).open.iter().any(|(_, serial)| serials.contains(serial))
}

/// Never declines while there is memory: that drops records, and can crash CUPTI before 12.9.
///
/// # Safety
/// The three pointers can be written to.
pub(super) unsafe extern "system" fn requested<L: Listener>(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let mut memory: *mut u8 = ptr::null_mut();
    call_back::<L>(|| {
        // SAFETY: the layout is not empty.
        memory = unsafe { alloc::alloc(BUFFER) };
        let mut loans = lock(&LOANS);
        let serial = loans.count;
        loans.open.extend((!memory.is_null()).then_some((memory.addr(), serial)));
        loans.count += 1;
    });
    // SAFETY: CUPTI passes valid pointers.
    unsafe {
        *buffer = memory;
        *size = if memory.is_null() { 0 } else { BUFFER.size() };
        *most_records = 0;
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
    call_back::<L>(|| {
        if !buffer.is_null() && valid_bytes > 0 {
            // SAFETY: the buffer is freed only below.
            unsafe { read::<L>(api, buffer, valid_bytes) };
        }
        L::buffer_ended(take_dropped(api, context, stream), &|| api.timestamp());
    });
    call_back::<L>(|| {
        let mut loans = lock(&LOANS);
        // A profiler that came before us may have left CUPTI a buffer of its own.
        if let Some(index) = loans.open.iter().position(|&(address, _)| address == buffer.addr()) {
            loans.open.swap_remove(index);
            // SAFETY: `requested` allocated it with this layout.
            unsafe { alloc::dealloc(buffer, BUFFER) };
        }
    });
}

/// # Safety
/// The first `valid_bytes` of `buffer` are records.
unsafe fn read<L: Listener>(api: &Api, buffer: *mut u8, valid_bytes: usize) {
    let mut batch: Vec<Record> = Vec::with_capacity(BATCH);
    let mut raw: *const u8 = ptr::null();
    // Only CUPTI knows how long each record is. The end of the buffer is an error too.
    // SAFETY: `raw` is null, or the record that the last call gave.
    while unsafe { api.cuptiActivityGetNextRecord(buffer, valid_bytes, &raw mut raw) }.is_ok() {
        // SAFETY: CUPTI gave the record, and the batch ends before the buffer does.
        batch.extend(unsafe { Record::read(raw) });
        if batch.len() == BATCH {
            L::work_ended(&batch);
            batch.clear();
        }
    }
    L::work_ended(&batch);
}

/// The records dropped since the last call.
pub(super) fn take_dropped(api: &Api, context: Handle, stream: u32) -> u64 {
    // SAFETY: the context is CUPTI's own or null, and `out` gives a valid pointer.
    let dropped =
        out(|count| unsafe { api.cuptiActivityGetNumDroppedRecords(context, stream, count) });
    dropped.unwrap_or(0) as u64
}
