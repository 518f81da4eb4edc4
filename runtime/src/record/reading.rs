//! Feeds the reader: every journal's records in order of time, and what the sources have.
//!
//! The housekeeping thread does this where there is one. So does a report, and a thread whose journal is
//! full, which keeps memory bounded. Nothing that blocks runs under the reader's lock.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicU32, Ordering::*},
    },
    time::Duration,
};

use rtrb::Consumer;

use super::{
    journal::{self, Entry, JOURNALS, Journal, Tally},
    paths::PATHS,
};
use crate::{
    config::{Kernels, config},
    driver::cupti,
    os::{processor, worker::Worker},
    source::{
        clock, costs,
        events::{self, Ended},
        records::{self, Delivery},
    },
    stats::{Buffer, Progress, Reader, Record, Urgency},
    sync::{LOCK_LIMIT, Mutex, MutexGuard, lock_within},
};

/// A thread's processor clock is read after a stretch of this length without a record.
pub(super) const QUIET_NS: u64 = 50_000;
/// A lock is held for microseconds, unless its holder is stuck or has lost the processor.
pub(super) const SHORT_LIMIT: Duration = Duration::from_millis(500);

/// Far more than the reader needs for a record, even in a debug build.
const FOR_A_RECORD: Duration = Duration::from_micros(20);
/// The records that were unread, or waiting for CUPTI's, as the reader's latest round began.
static BACKLOG: AtomicU32 = AtomicU32::new(0);

pub(super) static HOUSEKEEPER: Worker = Worker::new();
/// What the reader has found that threads act on: that launches get no records, so that spans need
/// their events, and that a free may be of memory from before the first annotated call.
static IS_CUPTI_SILENT: AtomicBool = AtomicBool::new(false);
pub(super) static MAY_FREE_EARLIER: AtomicBool = AtomicBool::new(true);

#[inline]
pub(super) fn uses_events() -> bool {
    !records::are_on() || IS_CUPTI_SILENT.load(Relaxed)
}

#[derive(Default)]
pub(super) struct Reading {
    pub reader: Reader,
    /// Whether the last flush has begun.
    pub is_ending: bool,
    /// The records that have ever been read.
    pub count: u64,
    /// Each with the number of its records that this round may still take.
    journals: Vec<(&'static Journal, Consumer<Entry>, usize)>,
    /// The calls whose events are still to be handed to their source.
    ended: Vec<Ended>,
    /// These two are kept to save allocating.
    in_call: Vec<(usize, u64)>,
    heads: BinaryHeap<Reverse<(u64, usize)>>,
}

/// The reader as it is. Gives `None` if its lock's holder is stuck for longer than `limit`.
pub(super) fn locked(limit: Duration) -> Option<MutexGuard<'static, Reading>> {
    static READING: LazyLock<Mutex<Reading>> = LazyLock::new(|| {
        let reader = Reader::new(config().keeps_timeline, config().kernels == Kernels::On);
        Mutex::new(Reading { reader, ..Reading::default() })
    });
    // One who needs the figures also waits for a holder that is only busy.
    let for_backlog =
        || if limit < LOCK_LIMIT { Duration::ZERO } else { FOR_A_RECORD * BACKLOG.load(Relaxed) };
    lock_within(&READING, limit).or_else(|| lock_within(&READING, for_backlog()))
}

/// The reader, once it has all that the threads have written so far. It makes no driver call.
pub(super) fn up_to_date(
    urgency: Urgency,
    limit: Duration,
) -> Option<MutexGuard<'static, Reading>> {
    let mut reading = locked(limit)?;
    reading.catch_up(urgency)?;
    Some(reading)
}

/// The same, with the calls that are only in the tallies.
pub(super) fn with_tallies(
    urgency: Urgency,
    limit: Duration,
) -> Option<MutexGuard<'static, Reading>> {
    let (mut reading, mut marks) = (locked(limit)?, Vec::new());
    for (number, journal) in journal::all().into_iter().enumerate() {
        // Ends come before beginnings, so that an open call is not missed.
        let all = journal.tallies.0.iter().map(Tally::mark).enumerate().rev();
        marks.extend(all.filter(|it| it.1.has_calls()).map(|(index, mark)| (number, index, mark)));
    }
    reading.catch_up(urgency)?;
    for (journal, index, mark) in marks {
        reading.reader.read_tally(journal, index, mark);
    }
    Some(reading)
}

/// Tells the reader how CUPTI's clock stands to the host's, which drifts.
pub(super) fn compare_clocks() -> Option<()> {
    let (cupti_ns, host_ns) = records::both_clocks()?;
    locked(SHORT_LIMIT)?.reader.compare_clocks(cupti_ns, host_ns);
    Some(())
}

/// Brings the reader up to date, and then reads the events that the GPU has finished. With `gives_up`, it waits for
/// no others.
pub(super) fn read_events(limit: Duration, gives_up: bool) -> Option<()> {
    let mut pending = events::pending(limit)?;
    std::mem::swap(&mut up_to_date(Urgency::Routine, limit)?.ended, &mut pending.ended);
    pending.read();
    if gives_up {
        pending.give_up();
    }
    if !pending.times.is_empty() {
        let reader = &mut locked(limit)?.reader;
        reader.costs = costs::of_spans();
        pending.times.drain(..).for_each(|(ticket, time)| reader.timed(ticket, time));
    }
    Some(())
}

impl Reading {
    fn catch_up(&mut self, urgency: Urgency) -> Option<()> {
        let lent_ns = clock::now();
        let delivery = (records::switches() > 0).then(|| records::fetch(SHORT_LIMIT)).flatten();
        // A record from before this moment has every record that it follows from in some journal already.
        let now_ns = clock::now();
        for (journal, ring) in
            lock_within(&JOURNALS, SHORT_LIMIT)?.iter_mut().skip(self.journals.len())
        {
            self.journals.extend(ring.take().map(|ring| (*journal, ring, 0)));
        }
        self.in_call.clear();
        for (index, (journal, ring, unread)) in self.journals.iter_mut().enumerate() {
            let began_ns = journal.in_call_since_ns.load(Acquire);
            self.in_call.extend((began_ns > 0).then_some((index, began_ns)));
            *unread = ring.slots();
        }
        self.reader.tree.catch_up_with(&lock_within(&PATHS, SHORT_LIMIT)?.tree);
        self.reader.costs = costs::of_spans();
        let unread: usize = self.journals.iter().map(|it| it.2).sum();
        BACKLOG.store((unread + self.reader.backlog()) as u32, Relaxed);
        self.merge(now_ns);
        if let Some(mut delivery) = delivery {
            // A CUPTI that has failed may keep its buffers for good.
            delivery.buffers.retain(|_| urgency == Urgency::Routine || cupti::failure().is_none());
            // This stands for the buffers that were lent after the look.
            delivery.buffers.push(Buffer { thread: None, lent_ns, filled_ns: u64::MAX });
            self.advance(delivery, urgency, now_ns);
        }
        Some(())
    }

    /// Reads the records from before `now_ns`, each time from the journal whose next is the oldest.
    fn merge(&mut self, now_ns: u64) {
        let Self { reader, journals, heads, ended, count, .. } = self;
        let head = |index: usize, (_, ring, unread): &(_, Consumer<Entry>, usize)| {
            Some(Reverse((
                ring.peek().ok().filter(|it| *unread > 0 && it.at_ns <= now_ns)?.at_ns,
                index,
            )))
        };
        heads.extend(
            journals.iter().enumerate().filter_map(|(index, journal)| head(index, journal)),
        );
        while let Some(Reverse((_, index))) = heads.pop() {
            let until_ns = heads.peek().map_or(now_ns, |next| next.0.0);
            let (_, ring, unread) = &mut journals[index];
            let Ok(mut chunk) = ring.read_chunk(*unread) else { continue };
            let (first, second) = chunk.as_mut_slices();
            let mut taken: usize = 0;
            for entry in first.iter_mut().chain(second).take_while(|entry| entry.at_ns <= until_ns)
            {
                if let Some(ticket) = reader.read(index, entry.at_ns, &entry.record) {
                    ended.extend(
                        entry.events.take().map(|events| (ticket, reader.queue_of(ticket), events)),
                    );
                }
                taken += 1;
            }
            chunk.commit(taken);
            (*unread, *count) = (*unread - taken, *count + taken as u64);
            heads.extend(head(index, &journals[index]));
        }
    }

    fn advance(&mut self, delivery: Delivery, urgency: Urgency, now_ns: u64) {
        let Self { reader, in_call, .. } = self;
        for (index, (journal, ring, _)) in self.journals.iter().enumerate() {
            if reader.is_quiet(index, now_ns.saturating_sub(QUIET_NS))
                && let Some(ran_ns) =
                    processor::time_on(journal.processor_clock.load(Relaxed).cast_signed())
                && journal.in_call_since_ns.load(Acquire) == 0
                && ring.is_empty()
            {
                reader.read(index, clock::now(), &Record::Ran(ran_ns));
            }
        }
        let has_failed = cupti::failure().is_some();
        if has_failed {
            in_call.clear();
            reader.read(0, now_ns, &Record::Tracing(false));
        }
        delivery.clocks.inspect(|&(cupti_ns, host_ns)| reader.compare_clocks(cupti_ns, host_ns));
        reader.note_dropped(delivery.dropped);
        for work in delivery.arrived {
            reader.receive(&work, self.is_ending || has_failed, now_ns);
        }
        reader.advance(Progress { now_ns, buffers: &delivery.buffers, in_call, urgency });
        for (flag, is_set) in [
            (&IS_CUPTI_SILENT, reader.is_cupti_silent()),
            (&MAY_FREE_EARLIER, reader.may_hold_earlier_memory()),
        ] {
            // Every span reads these, so their cache line is written only for a change.
            if flag.load(Relaxed) != is_set {
                flag.store(is_set, Relaxed);
            }
        }
    }
}
