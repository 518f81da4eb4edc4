//! CUPTI's records: whether they are on, the buffers that they are written to, and those that have come.

use std::{
    mem::MaybeUninit,
    ptr::NonNull,
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::*},
    },
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{clock, names::names};
use crate::{
    config::{Interval, config},
    driver::cupti::{self, Records, Session},
    stats::{Buffer, NameId, Work},
    sync::{LOCK_LIMIT, Mutex, lock_within},
};

/// A megabyte, which holds about 4,800 kernels. CUPTI's manual asks for 1 to 10.
const BUFFER_WORDS: usize = 1 << 17;
const MOST_SPARE_BUFFERS: usize = 4;
/// The limits on a buffer's records, where it has one.
const RECORDS: std::ops::RangeInclusive<usize> = 4..=8_192;
/// The threads whose latest limit is remembered.
const MOST_THREADS: usize = 4_096;

pub(crate) static SESSION: OnceLock<Result<Session, String>> = OnceLock::new();
/// How often tracing has started or stopped, which is odd during a trace.
static SWITCHES: AtomicU32 = AtomicU32::new(0);
/// Whether CUPTI makes records, which it can do for a moment after a trace.
pub(crate) static ARE_MADE: AtomicBool = AtomicBool::new(false);
/// Held during a flush or a switch. CUPTI has been tried only with one of those at a time.
pub(crate) static CONTROL: Mutex<()> = Mutex::new(());
static INBOX: LazyLock<Mutex<Inbox>> = LazyLock::new(Mutex::default);

#[inline]
pub(crate) fn session() -> Option<&'static Session> {
    SESSION.get()?.as_ref().ok()
}

#[inline]
pub(crate) fn switches() -> u32 {
    SWITCHES.load(SeqCst)
}

/// Whether a trace is going on, and CUPTI has not failed.
#[inline]
pub(crate) fn are_on() -> bool {
    switches() % 2 == 1 && cupti::failure().is_none()
}

pub(crate) fn note_switch() {
    SWITCHES.fetch_add(1, SeqCst);
}

/// A launching thread takes its lock once for each buffer.
#[derive(Default)]
struct Inbox {
    /// The buffers that CUPTI has, the oldest first, with their memory.
    lent: Vec<(Buffer, Vec<MaybeUninit<u64>>)>,
    spare: Vec<Vec<MaybeUninit<u64>>>,
    /// By thread, when it last got a buffer and the limit on that.
    latest: FxHashMap<Option<u32>, (u64, usize)>,
    unread: Delivery,
}

/// What has come since the last look, and the buffers that are still out.
#[derive(Default)]
pub(crate) struct Delivery {
    pub arrived: Vec<Vec<Work>>,
    /// From [`both_clocks`], after the last of those came. CUPTI's may have made a step.
    pub clocks: Option<(u64, u64)>,
    pub dropped: u64,
    pub buffers: Vec<Buffer>,
}

/// CUPTI keeps a buffer until it is full, if its thread always has work queued. So where files are
/// rewritten at intervals, a buffer takes only what should come in a quarter of one. 0 is no limit.
fn most_records(latest: Option<(u64, usize)>, now_ns: u64) -> usize {
    let lifetime = match config().interval {
        None => return 0,
        Some(Interval::Fixed(time)) => time / 4,
        Some(Interval::Auto) => Duration::from_millis(25),
    };
    let fitting = latest.map_or(0.0, |(lent_ns, records)| {
        records as f64
            * (lifetime.as_nanos() as f64 / now_ns.saturating_sub(lent_ns) as f64).min(8.0)
    });
    (fitting as usize).clamp(*RECORDS.start(), *RECORDS.end())
}

/// Gives memory that stays where it is until [`take_back`] is called for it, and its limit on records.
pub(crate) fn lend(thread: u32) -> Option<(NonNull<[MaybeUninit<u64>]>, usize)> {
    let thread = session().is_some_and(|session| session.has_thread_buffers).then_some(thread);
    let mut memory = lock_within(&INBOX, LOCK_LIMIT)?.spare.pop().unwrap_or_default();
    memory.try_reserve_exact(BUFFER_WORDS).ok()?;
    let words = NonNull::slice_from_raw_parts(NonNull::new(memory.as_mut_ptr())?, BUFFER_WORDS);
    let (Inbox { lent, latest, .. }, lent_ns) =
        (&mut *lock_within(&INBOX, LOCK_LIMIT)?, clock::now());
    let records = most_records(latest.get(&thread).copied(), lent_ns);
    if latest.len() == MOST_THREADS {
        latest.clear();
    }
    latest.insert(thread, (lent_ns, records));
    for (earlier, _) in lent.iter_mut().filter(|it| it.0.thread == thread) {
        earlier.filled_ns = earlier.filled_ns.min(lent_ns);
    }
    lent.push((Buffer { thread, lent_ns, filled_ns: u64::MAX }, memory));
    Some((words, records))
}

/// Reads a buffer and frees it. Gives the number of buffers whose records the reader has not taken.
pub(crate) fn take_back(records: Records<'_>) -> usize {
    let (address, dropped, mut names) = (records.address(), records.dropped, names());
    let work =
        records.read(|name| names.as_mut().map_or((NameId::OTHERS, false), |names| names.id(name)));
    drop(names);
    let clocks = both_clocks();
    let Some(mut inbox) = lock_within(&INBOX, LOCK_LIMIT) else { return 0 };
    let mut memory =
        inbox.lent.extract_if(.., |it| it.1.as_ptr().addr() == address).next().map(|it| it.1);
    let is_kept = inbox.spare.len() < MOST_SPARE_BUFFERS;
    inbox.spare.extend(memory.take_if(|_| is_kept));
    inbox.unread.dropped += dropped;
    inbox.unread.clocks = clocks;
    inbox.unread.arrived.push(work);
    let waiting = inbox.unread.arrived.len();
    drop(inbox);
    waiting
}

pub(crate) fn fetch(limit: Duration) -> Option<Delivery> {
    let mut inbox = lock_within(&INBOX, limit)?;
    let buffers = inbox.lent.iter().map(|it| it.0).collect();
    Some(Delivery { buffers, ..std::mem::take(&mut inbox.unread) })
}

/// Asks for the buffers whose work has all ended, or if it `is_forced` for all. It calls the listener.
pub(crate) fn flush(is_forced: bool) {
    let Some(session) = session().filter(|_| switches() > 0) else { return };
    // A holder that is stuck must not cost the report its records.
    let _alone = lock_within(&CONTROL, LOCK_LIMIT / 10);
    session.flush(is_forced);
    let dropped = session.take_dropped();
    lock_within(&INBOX, LOCK_LIMIT)
        .into_iter()
        .for_each(|mut inbox| inbox.unread.dropped += dropped);
}

/// CUPTI's time and the host's at one moment. The thread can lose its core between the two clocks, so
/// the quickest of three tries counts.
pub(crate) fn both_clocks() -> Option<(u64, u64)> {
    let read_both = |_| {
        let (before_ns, cupti_ns, after_ns) = (clock::now(), session()?.now_ns()?, clock::now());
        Some((after_ns.saturating_sub(before_ns), cupti_ns, before_ns.midpoint(after_ns)))
    };
    (0..3).filter_map(read_both).min().map(|(_, cupti_ns, host_ns)| (cupti_ns, host_ns))
}
