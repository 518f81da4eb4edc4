//! The work that is kept off the program's threads: reading journals and events, making events, letting
//! go of contexts, fetching CUPTI's records and switching them.
//!
//! Its thread starts only once CUDA has, since the driver then has threads of its own.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::{
    reading::{self, HOUSEKEEPER, SHORT_LIMIT},
    switch,
    thread::Inside,
    tracing,
    writer::NEEDS_HOUSEKEEPER,
};
use crate::{
    config::{MemoryMode, config},
    os::exit_handler,
    source::{
        clock,
        contexts::{self, TrackedContext},
        events, records,
    },
    stats::Urgency,
};

/// A round comes when about this many records are expected, and within these times.
const RECORDS_IN_ROUND: u64 = 1_000;
const SHORTEST_PAUSE_NS: u64 = 1_000_000;
const LONGEST_PAUSE_NS: u64 = 25_000_000;
/// CUPTI gives back the buffers of threads that are quiet or have ended only at a flush. That comes
/// this often while records are awaited, or at each round if very many are.
const FLUSH_EVERY_NS: u64 = 50_000_000;
const LARGE_BACKLOG: usize = 50_000;

/// Call it after each entry. It starts the thread for a new context, and tries again if that has failed.
#[inline(always)]
pub(crate) fn attend(inside: &Inside) {
    static CONTEXTS: AtomicU64 = AtomicU64::new(0);
    #[cold]
    fn attend_now(inside: &Inside) {
        let contexts = contexts::ever_tracked();
        if CONTEXTS.fetch_max(contexts, Relaxed) < contexts {
            exit_handler::install_again();
        }
        start(inside);
    }
    if NEEDS_HOUSEKEEPER.load(Relaxed) {
        attend_now(inside);
    }
}

/// If there can be no thread, this one does a round's work.
pub(crate) fn start(inside: &Inside) {
    NEEDS_HOUSEKEEPER.store(false, Relaxed);
    let has_cuda = contexts::ever_tracked() > 0 || records::session().is_some();
    if has_cuda && !switch::is_shut_down() && HOUSEKEEPER.start(work_until_stopped).is_err() {
        do_round(&mut 0, inside);
    }
}

pub(crate) fn stop(limit: Duration) {
    HOUSEKEEPER.stop(limit);
}

fn work_until_stopped() {
    let inside = &Inside::regardless();
    let (mut flushed_ns, mut last, mut pause_ns) = (0, (0, clock::now()), SHORTEST_PAUSE_NS);
    while HOUSEKEEPER.sleep(Duration::from_nanos(pause_ns)) && !switch::is_halted() {
        let (count, due_ns) = do_round(&mut flushed_ns, inside);
        let (count, now_ns) = (count.unwrap_or(last.0), clock::now());
        let expected_ns =
            now_ns.saturating_sub(last.1) * RECORDS_IN_ROUND / (count - last.0).max(1);
        pause_ns = expected_ns
            .clamp(SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS)
            .min(due_ns.saturating_sub(now_ns));
        last = (count, now_ns);
    }
}

/// Gives the number of records that have ever been read, and the latest time for the next round.
fn do_round(flushed_ns: &mut u64, inside: &Inside) -> (Option<u64>, u64) {
    reading::compare_clocks();
    reading::read_events(SHORT_LIMIT, false);
    for context in contexts::all() {
        if events::restock(context.events) {
            context.is_starved.store(false, Relaxed);
        }
    }
    contexts::let_go_of_unused(read_device);
    let due_ns = tracing::follow_wish(Duration::ZERO, inside);
    let (count, backlog) =
        reading::locked(SHORT_LIMIT).map(|it| (it.count, it.reader.backlog())).unzip();
    let pause_ns =
        if backlog > Some(LARGE_BACKLOG) { 5 * SHORTEST_PAUSE_NS } else { FLUSH_EVERY_NS };
    // An old CUPTI shows that it has failed only at a flush.
    let is_flush_needed = backlog > Some(0) || records::are_on();
    if is_flush_needed && clock::now() > *flushed_ns + pause_ns && !switch::is_exiting() {
        records::flush(false);
        *flushed_ns = clock::now();
    }
    (count, due_ns.unwrap_or(u64::MAX))
}

/// Gives the reader the memory of a context's device as it is now.
pub(super) fn read_device(context: &TrackedContext) {
    let held = context.events.context().filter(|_| config().memory != MemoryMode::Off);
    if let Some(levels) = held.and_then(|held| context.memory.levels(&held, records::are_on()))
        && let Some(mut reading) = reading::up_to_date(Urgency::Routine, SHORT_LIMIT)
    {
        reading.reader.update_device(context.device, levels);
    }
}
