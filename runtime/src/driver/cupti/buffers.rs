//! Lends CUPTI the buffers that it writes records into, and reads them when they come back.

use std::{
    alloc::{self, Layout},
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use rustc_hash::FxHashMap;

use super::{
    api::{API, Api, failure, field, out},
    layout,
    listener::{Listener, call_back},
    records::{KINDS, Record},
};
use crate::{
    driver::api::Handle,
    sync::{LOCK_LIMIT, lock_within},
};

/// About 4,800 kernels. CUPTI's manual asks for 1 to 10 MB, aligned to 8.
const BUFFER: Layout = Layout::new::<[u64; 1 << 17]>();
/// The records in one call to the listener. Read in a loop of their own, their cache misses overlap.
const BATCH: usize = 512;
/// The smallest record is a fill's.
pub(crate) const MOST_RECORDS: usize = BUFFER.size() / 88;

/// Changed only under the lock of `OPEN`.
static LENT: AtomicU32 = AtomicU32::new(0);
/// Oldest first.
static OPEN: Mutex<Vec<Loan>> = Mutex::new(Vec::new());
/// Whether each thread fills buffers of its own.
pub(super) static ARE_PER_THREAD: AtomicBool = AtomicBool::new(false);

struct Loan {
    address: usize,
    /// The number of buffers that were lent before it.
    serial: u32,
    thread: u32,
}

#[inline]
pub(crate) fn buffers_lent() -> u32 {
    LENT.load(Relaxed)
}

/// The buffers that CUPTI has at one moment. The records of all others have been read.
///
/// CUPTI makes room for a call's records during that call. So once the buffers are back that were
/// lent before the call returned, every record has come that ever will.
pub(crate) struct Loans {
    pub count: usize,
    pub are_per_thread: bool,
    /// The serial number of the next buffer, and that of each thread's oldest.
    next: u32,
    oldest: FxHashMap<u32, u32>,
}

impl Loans {
    /// Whether records may still come for a call of `thread` that returned with `lent` buffers lent.
    pub fn may_hold(&self, thread: u32, lent: u32) -> bool {
        let filler = if self.are_per_thread { thread } else { 0 };
        lent > *self.oldest.get(&filler).unwrap_or(&self.next)
    }
}

/// Leaves out the buffers before the serial number `from`. `None` if a thread is stuck in a callback.
pub(crate) fn loans(from: u32) -> Option<Loans> {
    let open = lock_within(&OPEN, LOCK_LIMIT)?;
    let are_per_thread = ARE_PER_THREAD.load(Relaxed);
    let mut oldest: FxHashMap<u32, u32> = FxHashMap::default();
    // A CUPTI that has failed may keep its buffers for good.
    for loan in open.iter().filter(|loan| loan.serial >= from && failure().is_none()) {
        oldest.entry(if are_per_thread { loan.thread } else { 0 }).or_insert(loan.serial);
    }
    Some(Loans { count: open.len(), are_per_thread, next: buffers_lent(), oldest })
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
    call_back::<L>(|_| {
        // SAFETY: the layout is not empty.
        memory = unsafe { alloc::alloc(BUFFER) };
        let (address, thread) = (memory.addr(), L::thread());
        if let Some(mut open) = lock_within(&OPEN, LOCK_LIMIT).filter(|_| address != 0) {
            open.push(Loan { address, serial: LENT.fetch_add(1, Relaxed), thread });
            L::buffer_lent(open.len());
        }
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
    call_back::<L>(|_| {
        if !buffer.is_null() && valid_bytes > 0 {
            // SAFETY: the buffer is freed only below.
            unsafe { read::<L>(api, buffer, valid_bytes) };
        }
        L::buffer_ended(take_dropped(api, context, stream), &|| api.timestamp());
    });
    call_back::<L>(|_| {
        let Some(mut open) = lock_within(&OPEN, LOCK_LIMIT) else { return };
        // A profiler that came before us may have left CUPTI a buffer of its own.
        if let Some(index) = open.iter().position(|loan| loan.address == buffer.addr()) {
            open.remove(index);
            // SAFETY: `requested` allocated it with this layout.
            unsafe { alloc::dealloc(buffer, BUFFER) };
        }
    });
}

/// # Safety
/// The first `valid_bytes` of `buffer` are records.
unsafe fn read<L: Listener>(api: &Api, buffer: *mut u8, valid_bytes: usize) {
    let mut records: Vec<(u64, *const u8)> = Vec::new();
    let mut raw: *const u8 = ptr::null();
    // Only CUPTI knows how long each record is. The end of the buffer is an error too.
    // SAFETY: `raw` is null, or the record that the last call gave, and the buffer outlives them all.
    unsafe {
        while api.cuptiActivityGetNextRecord(buffer, valid_bytes, &raw mut raw).is_ok() {
            // Another library may have enabled a kind that has no start.
            if KINDS.contains(&field(raw, layout::RECORD_KIND)) {
                records.push((field(raw, layout::RECORD_START), raw));
            }
        }
        // In this order, their launches are looked up about as they lie in memory.
        records.sort_unstable_by_key(|&(start_ns, _)| start_ns);
        for chunk in records.chunks(BATCH) {
            let mut batch: Vec<Record> = Vec::with_capacity(chunk.len());
            batch.extend(chunk.iter().filter_map(|&(_, raw)| Record::read(raw)));
            L::work_ended(&batch);
        }
    }
}

/// The records dropped since the last call.
pub(super) fn take_dropped(api: &Api, context: Handle, stream: u32) -> u64 {
    // SAFETY: the context is CUPTI's own or null, and `out` gives a valid pointer.
    let dropped =
        out(|count| unsafe { api.cuptiActivityGetNumDroppedRecords(context, stream, count) });
    dropped.unwrap_or(0) as u64
}
