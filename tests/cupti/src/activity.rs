//! The activity interface: which kinds are on, and the buffer that each thread is filling.

use std::{
    collections::BTreeMap,
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{
    delivery::{self, Buffer, Completed},
    process::{self, DRIVER, SUCCESS, Status, lock, require_started, violation},
    record::{self, Record},
    settings::SETTINGS,
    tool_interface::Queued,
};

const SERIALISED_KERNEL: u32 = 3;
const GRAPH_TRACE: u32 = 51;
const FLUSH_FORCED: u32 = 1;

type Requested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);

static CLIENT: Mutex<Option<(Requested, Completed)>> = Mutex::new(None);
/// A bit for each kind.
static ENABLED: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);
/// By thread. A buffer that its thread does not fill comes back only at a flush.
static FILLING: Mutex<BTreeMap<libc::pthread_t, Buffer>> = Mutex::new(BTreeMap::new());

pub fn add(work: Queued, correlation: u32) {
    static MADE: AtomicU64 = AtomicU64::new(1);
    let record = Record { work, correlation };
    if ENABLED.load(Relaxed) >> record.kind() & 1 == 0 || SETTINGS.silent {
        return;
    }
    if SETTINGS.drop_every.is_some_and(|every| MADE.fetch_add(1, Relaxed).is_multiple_of(every)) {
        DROPPED.fetch_add(1, Relaxed);
        return;
    }
    // SAFETY: it has no preconditions.
    let thread = unsafe { libc::pthread_self() };
    let mut filling = lock(&FILLING);
    if let Some(buffer) = filling.get_mut(&thread).filter(|buffer| buffer.has_room_for(&record)) {
        return buffer.push(record);
    }
    filling.remove(&thread).into_iter().for_each(delivery::queue);
    drop(filling);
    delivery::wait_for_worker();
    let mut buffer = request_buffer();
    buffer.push(record);
    lock(&FILLING).insert(thread, buffer);
}

fn request_buffer() -> Buffer {
    let client = *lock(&CLIENT);
    let Some((requested, completed)) = client else {
        violation("a kind of record is enabled before cuptiActivityRegisterCallbacks")
    };
    let (mut memory, mut size, mut most_records) = (ptr::null_mut(), 0, 0);
    // SAFETY: the three pointers are valid.
    process::call_back(|| unsafe { requested(&mut memory, &mut size, &mut most_records) });
    if memory.is_null() {
        violation("declining a buffer can crash CUPTI");
    }
    if !memory.addr().is_multiple_of(8) || !(1_000_000..=10 << 20).contains(&size) {
        violation("a buffer must be aligned to 8, and hold 1 to 10 MB");
    }
    Buffer::new(memory, size, completed)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityRegisterCallbacks(requested: Requested, completed: Completed) -> Status {
    require_started("cuptiActivityRegisterCallbacks");
    *lock(&CLIENT) = Some((requested, completed));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnable(kind: u32) -> Status {
    require_started("cuptiActivityEnable");
    match (kind, SETTINGS.refuse_records) {
        (SERIALISED_KERNEL, _) => violation("kind 3 runs the program's kernels one at a time"),
        (GRAPH_TRACE, _) => violation("kind 51 hides the nodes of graphs for good"),
        _ if record::size(kind).is_none() => process::INVALID_KIND,
        (_, Some(code)) => code,
        (_, None) => {
            ENABLED.fetch_or(1 << kind, Relaxed);
            SUCCESS
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityDisable(kind: u32) -> Status {
    require_started("cuptiActivityDisable");
    ENABLED.fetch_and(!1_u64.checked_shl(kind).unwrap_or(0), Relaxed);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityFlushAll(flags: u32) -> Status {
    require_started("cuptiActivityFlushAll");
    if process::is_in_callback() {
        violation("cuptiActivityFlushAll in a callback");
    }
    if lock(&CLIENT).is_none() {
        return process::INVALID_OPERATION;
    }
    let Some(now_ns) = (DRIVER.now_ns)() else { return process::NOT_INITIALIZED };
    let is_due = |buffer: &Buffer| flags & FLUSH_FORCED != 0 || buffer.is_complete(now_ns);
    let mut filling = lock(&FILLING);
    let due =
        Vec::from_iter(filling.iter().filter(|(_, it)| is_due(it)).map(|(&thread, _)| thread));
    due.iter().filter_map(|thread| filling.remove(thread)).for_each(delivery::queue);
    drop(filling);
    delivery::deliver(is_due, now_ns);
    SUCCESS
}

/// # Safety
/// `buffer` holds `valid_bytes` of records, and `record` is null or points to one of them.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuptiActivityGetNextRecord(
    buffer: *const u8,
    valid_bytes: usize,
    record: &mut *const u8,
) -> Status {
    // SAFETY: a record starts with its kind, and the next one follows it.
    let next = unsafe {
        match record.cast::<u32>().as_ref() {
            Some(&kind) => record.add(record::size(kind).unwrap_or(valid_bytes)),
            None => buffer,
        }
    };
    if next.addr() - buffer.addr() >= valid_bytes {
        return process::MAX_LIMIT_REACHED;
    }
    *record = next;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityGetNumDroppedRecords(
    _: u64,
    _: u32,
    count: Option<&mut usize>,
) -> Status {
    require_started("cuptiActivityGetNumDroppedRecords");
    process::answer(count, Some(DROPPED.swap(0, Relaxed)), SUCCESS)
}
