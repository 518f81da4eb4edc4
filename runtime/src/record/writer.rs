//! The writing end of a thread's journal.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use rtrb::{Producer, PushError};

use super::{
    journal::{self, CAPACITY, Entry, Journal, TALLIES, Tally},
    reading::{self, HOUSEKEEPER, QUIET_NS},
    switch,
};
use crate::{
    driver::Lease,
    os::processor,
    source::{clock, records},
    stats::{NodeId, Record, Stage, Stream, Tallied, Urgency},
    sync::LOCK_LIMIT,
};

/// A sleep is placed in the stretch before a reading, so the reading before that must not be too old.
const LONGEST_UNREAD_NS: u64 = 1_000_000;
/// The records between two looks at the ring.
const BATCH: usize = 16;

/// Set when there is work for a housekeeping thread that is not running.
pub(crate) static NEEDS_HOUSEKEEPER: AtomicBool = AtomicBool::new(false);

pub(super) struct Writer {
    pub journal: &'static Journal,
    ring: Producer<Entry>,
    /// The thread's number, which no other has.
    pub thread: u32,
    until_next_look: usize,
    /// The stream that the reader takes the next call to be on.
    stream: Stream,
    /// While records are on: the time of the latest, and of the latest reading of the processor clock.
    active_ns: u64,
    clock_read_ns: u64,
    /// The key of what each of the journal's tallies counts.
    tallied: Box<[(u64, u16); TALLIES]>,
}

#[inline(always)]
fn tally_of(node: NodeId, has_ended: bool) -> usize {
    (2 * node as usize + usize::from(has_ended)) % TALLIES
}

impl Default for Writer {
    /// Opens a journal.
    fn default() -> Self {
        let (journal, ring) = journal::open();
        let (thread, stream, active_ns, clock_read_ns) = Default::default();
        let tallied = Box::new([(0, 0); TALLIES]);
        Self {
            journal,
            ring,
            thread,
            until_next_look: 0,
            stream,
            active_ns,
            clock_read_ns,
            tallied,
        }
    }
}

impl Writer {
    pub fn begin_thread(&mut self, thread: u32) {
        (self.thread, self.clock_read_ns) = (thread, 0);
        self.journal.processor_clock.store(processor::own_clock().cast_unsigned(), Relaxed);
        self.write(0, Record::Thread(thread));
    }

    #[inline(always)]
    pub fn write(&mut self, at_ns: u64, record: Record) {
        self.write_with(at_ns, record, None);
    }

    #[inline(always)]
    pub fn write_with(&mut self, at_ns: u64, record: Record, events: Option<Lease>) {
        if self.until_next_look == 0 {
            self.make_room();
        }
        self.until_next_look -= 1;
        // Only a process that is ending, with the reader stuck, has no room.
        if let Err(PushError::Full(entry)) = self.ring.push(Entry { at_ns, record, events }) {
            std::mem::forget(entry);
        }
    }

    /// Makes room for the next few records. It has the housekeeping thread read the journal if it can,
    /// and waits only if the journal is full.
    #[cold]
    fn make_room(&mut self) {
        let unread = self.ring.buffer().capacity() - self.ring.slots();
        if unread >= CAPACITY / 2 && unread % (CAPACITY / 4) < BATCH && !HOUSEKEEPER.wake() {
            NEEDS_HOUSEKEEPER.store(true, Relaxed);
            reading::up_to_date(Urgency::Routine, Duration::ZERO);
        }
        while self.ring.is_full() && !switch::is_halted() {
            reading::up_to_date(Urgency::Routine, LOCK_LIMIT / 1_000);
        }
        self.until_next_look = self.ring.slots().clamp(1, BATCH);
        // The reader's core has this memory in its cache, and a write would wait for it.
        if let Ok(mut ahead) = self.ring.write_chunk_uninit(2 * BATCH) {
            processor::prepare_to_write(ahead.as_mut_slices().0.get(BATCH..).unwrap_or_default());
        }
    }

    /// The tally for this call, if it counts such calls already.
    #[inline(always)]
    pub fn tally_at_hand(&self, call: Tallied) -> Option<&'static Tally> {
        let index = tally_of(call.path.node(), call.stage != Stage::Began);
        (self.tallied[index] == call.key()).then(|| &self.journal.tallies.0[index])
    }

    #[inline(always)]
    pub fn tally(&mut self, call: Tallied) {
        let index = tally_of(call.path.node(), call.stage != Stage::Began);
        self.tally_at_hand(call).unwrap_or_else(|| self.restart_tally(index, call)).add();
    }

    /// Tells the reader of a node's calls that have ended, where it needs their number at this moment.
    #[inline]
    pub fn write_ended(&mut self, node: NodeId) {
        let index = tally_of(node, true);
        if self.journal.tallies.0[index].mark().has_calls() {
            self.restart_tally(index, Tallied::default());
        }
    }

    #[cold]
    fn restart_tally(&mut self, index: usize, next: Tallied) -> &'static Tally {
        let tally = &self.journal.tallies.0[index];
        self.write(0, Record::Tallied(index as u16, tally.mark(), next));
        tally.restart();
        self.tallied[index] = next.key();
        tally
    }

    #[inline]
    pub fn on_stream(&mut self, stream: Stream) {
        if self.stream != stream {
            self.stream = stream;
            self.write(0, Record::OnStream(stream));
        }
    }

    /// Reads the clock for a record of the kernels mode. After a stretch in which the thread may have
    /// slept, it notes the processor clock too.
    #[inline]
    pub fn now_in_trace(&mut self) -> u64 {
        let now_ns = clock::now();
        self.note_activity(now_ns);
        now_ns
    }

    #[inline]
    pub fn note_activity(&mut self, now_ns: u64) {
        if now_ns > (self.active_ns + QUIET_NS).min(self.clock_read_ns + LONGEST_UNREAD_NS) {
            self.note_processor_time(now_ns);
        }
        self.active_ns = now_ns;
    }

    #[cold]
    fn note_processor_time(&mut self, now_ns: u64) {
        self.clock_read_ns = now_ns;
        let ran_ns = processor::time_on(self.journal.processor_clock.load(Relaxed).cast_signed());
        ran_ns.into_iter().for_each(|ran_ns| self.write(now_ns, Record::Ran(ran_ns)));
    }

    /// Notes the thread's innermost span, after a change that no entry or exit tells the reader of.
    #[inline(always)]
    pub fn turn(&mut self, node: NodeId) {
        self.journal.innermost.store(node, Relaxed);
        if records::are_on() {
            self.turn_in_trace(node);
        }
    }

    #[inline(never)]
    fn turn_in_trace(&mut self, node: NodeId) {
        let now_ns = self.now_in_trace();
        self.write(now_ns, Record::Turned(node));
    }
}
