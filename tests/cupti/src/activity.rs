//! The activity interface: which kinds are on, and the buffer that each thread is filling.

use std::{
    collections::BTreeMap,
    ptr,
    sync::{
        LazyLock, Mutex,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use crate::{
    callbacks,
    delivery::{self, Buffer, Completed},
    process::{self, DRIVER, SUCCESS, Status, lock, require_started, violation},
    record::{self, CONCURRENT_KERNEL, MEMSET, Record},
    settings::{Flaw, SETTINGS},
    switching,
    tool_interface::{Callback, Kept, Queued},
};

const SERIALISED_KERNEL: u32 = 3;
const GRAPH_TRACE: u32 = 51;
const FLUSH_FORCED: u32 = 1;
const PER_THREAD_BUFFERS: u32 = 9;
/// CUDA 12.3's, the first with that attribute.
const VERSION_WITH_PER_THREAD_BUFFERS: u32 = 21;
/// CUDA 12.8's, the first known to flush such buffers safely.
const VERSION_WITH_SAFE_FLUSH: u32 = 26;

type Requested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);

static CLIENT: Mutex<Option<(Requested, Completed)>> = Mutex::new(None);
/// A bit for each kind.
static ENABLED: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);
static FLUSHES: AtomicUsize = AtomicUsize::new(0);
static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);
static IS_PER_THREAD: LazyLock<AtomicBool> =
    LazyLock::new(|| AtomicBool::new(SETTINGS.version >= 130_000));
/// By thread, or one for all. A buffer that is not filled comes back only at a flush.
static FILLING: Mutex<BTreeMap<u64, Buffer>> = Mutex::new(BTreeMap::new());

pub fn enabled_kinds() -> u64 {
    ENABLED.load(Relaxed)
}

/// Makes the work's record, if its kind was on as its call began.
pub fn add(work: Queued, &Kept { correlation, kinds, .. }: &Kept) {
    static MADE: AtomicU64 = AtomicU64::new(1);
    let mut record = Record { work, correlation, has_times: true };
    let is_unrecorded = SETTINGS.silent
        || SETTINGS.unrecorded_fills && record.kind() == MEMSET
        || SETTINGS.flaw == Some(Flaw::NoGraphsAfterStop)
            && work.node != 0
            && HAS_STOPPED.load(Relaxed);
    if kinds >> record.kind() & 1 == 0 || is_unrecorded || IS_FINALIZED.load(Relaxed) {
        return switching::run_without_record(&work);
    }
    let number = MADE.fetch_add(1, Relaxed);
    let is_hit = |every: Option<u64>| every.is_some_and(|every| number.is_multiple_of(every));
    if SETTINGS.fatal_after == Some(number - 1) {
        return finalize();
    }
    if is_hit(SETTINGS.drop_every) {
        DROPPED.fetch_add(1, Relaxed);
        return;
    }
    record.has_times = !is_hit(SETTINGS.untimed_every);

    // Threads that share a buffer wait while one of them asks for the next.
    static SHARING: Mutex<()> = Mutex::new(());
    let sharing = (!IS_PER_THREAD.load(Relaxed)).then(|| lock(&SHARING));
    let filler = if sharing.is_some() { 0 } else { this_thread() };
    let mut filling = lock(&FILLING);
    if let Some(buffer) = filling.get_mut(&filler).filter(|buffer| buffer.has_room_for(&record)) {
        return buffer.push(record);
    }
    filling.remove(&filler).into_iter().for_each(delivery::queue);
    drop(filling);
    delivery::wait_for_worker();
    let mut buffer = request_buffer();
    buffer.push(record);
    lock(&FILLING).insert(filler, buffer);
}

/// Unlike `pthread_self`, it is never that of a thread that has ended.
fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// After a fatal error, every buffer comes back as it is.
fn finalize() {
    ENABLED.store(0, Relaxed);
    callbacks::announce_fatal_error();
    IS_FINALIZED.store(true, Relaxed);
    flush(FLUSH_FORCED);
}

fn request_buffer() -> Buffer {
    let client = *lock(&CLIENT);
    let Some((requested, completed)) = client else {
        violation("a kind of record is enabled before cuptiActivityRegisterCallbacks")
    };
    let (mut memory, mut size, mut most_records) = (ptr::null_mut(), 0, 0);
    // SAFETY: the three pointers are valid.
    process::call_back(Callback::Other, || unsafe {
        requested(&mut memory, &mut size, &mut most_records)
    });
    if memory.is_null() {
        violation("declining a buffer can crash CUPTI");
    }
    if !memory.addr().is_multiple_of(8) || !(1_000_000..=10 << 20).contains(&size) {
        violation("a buffer must be aligned to 8, and hold 1 to 10 MB");
    }
    let most_records = if SETTINGS.flaw == Some(Flaw::NoRecordLimit) { 0 } else { most_records };
    Buffer::new(memory, size, most_records, completed)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityRegisterCallbacks(requested: Requested, completed: Completed) -> Status {
    require_started("cuptiActivityRegisterCallbacks");
    *lock(&CLIENT) = Some((requested, completed));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivitySetAttribute(attribute: u32, size: &mut usize, value: &u8) -> Status {
    require_started("cuptiActivitySetAttribute");
    let is_known =
        attribute == PER_THREAD_BUFFERS && SETTINGS.version >= VERSION_WITH_PER_THREAD_BUFFERS;
    if !is_known || *size != 1 {
        return process::INVALID_PARAMETER;
    }
    if lock(&CLIENT).is_some() {
        violation("buffers are made per-thread after cuptiActivityRegisterCallbacks");
    }
    IS_PER_THREAD.store(*value != 0, Relaxed);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnable(kind: u32) -> Status {
    require_started("cuptiActivityEnable");
    match (kind, SETTINGS.refuse_records) {
        (SERIALISED_KERNEL, _) => violation("kind 3 runs the program's kernels one at a time"),
        (GRAPH_TRACE, _) => violation("kind 51 hides the nodes of graphs, and can crash"),
        _ if record::size(kind).is_none() => process::INVALID_KIND,
        (_, Some(code)) => code,
        (_, None) => {
            switch(kind, true);
            SUCCESS
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityDisable(kind: u32) -> Status {
    require_started("cuptiActivityDisable");
    switch(kind, false);
    SUCCESS
}

fn switch(kind: u32, is_on: bool) {
    let bit = 1_u64.checked_shl(kind).unwrap_or(0);
    if (enabled_kinds() & bit != 0) == is_on {
        return;
    }
    if FLUSHES.load(SeqCst) > 0 {
        violation("records are switched during a flush, which no GPU is known to survive");
    }
    if kind == CONCURRENT_KERNEL {
        switching::switch_kernel_records(is_on);
        HAS_STOPPED.fetch_or(!is_on, Relaxed);
        if !is_on {
            let (filling, queue) = (lock(&FILLING), lock(&delivery::QUEUE));
            switching::leave_exposed(
                queue.iter().chain(filling.values()).flat_map(|it| &it.records),
            );
        }
    }
    ENABLED.fetch_xor(bit, Relaxed);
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
    if SETTINGS.version < VERSION_WITH_SAFE_FLUSH
        && IS_PER_THREAD.load(Relaxed)
        && lock(&FILLING).keys().any(|&filler| filler != this_thread())
    {
        violation("before version 26, flushing another thread's own buffer is not thread-safe");
    }
    FLUSHES.fetch_add(1, SeqCst);
    let status = if IS_FINALIZED.load(Relaxed) { process::NOT_INITIALIZED } else { flush(flags) };
    FLUSHES.fetch_sub(1, SeqCst);
    status
}

fn flush(flags: u32) -> Status {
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
