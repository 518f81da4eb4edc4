//! Takes CUPTI's records, and moves the figures on as far as they are complete.
//!
//! Rows get a launch's work once it has all its records. Stream times and the account also need all
//! that was launched before, so they end where the oldest launch that still lacks its record began.

use super::{
    Reader, Ticket, add_gpu_time,
    kernels::CLOCK_SLACK_NS,
    launches::{Buffer, Done, Launches, Pending, Urgency},
};
use crate::{
    report::Untimed,
    stats::{Levels, Queue, Timing, Work, grown_to},
};

/// The most records in one of CUPTI's buffers, twice over.
const RECORDS_FOR_A_BUFFER: usize = 24_000;
/// The turns that are kept before old ones are dropped, and the most that can wait for records.
const TURNS_IN_BATCH: usize = 1 << 15;
const MAX_TURNS: usize = 1 << 19;
/// With this many marks waiting, a stream's calls stop waiting for threads that have never used it.
const MANY_MARKS: usize = 1 << 15;

/// How far the sources have come. The reader has been given every record from before `now_ns`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress<'a> {
    pub now_ns: u64,
    pub buffers: &'a [Buffer],
    /// The journals whose threads are in a launch or a wait, each with when that began.
    pub in_call: &'a [(usize, u64)],
    pub urgency: Urgency,
}

/// One thread's launches that still lack their records.
pub(crate) struct Awaited {
    pub thread: u32,
    /// When the oldest of those that a report would hold began.
    pub oldest_ns: Option<u64>,
    /// When the thread's latest launch of all began.
    pub latest_ns: u64,
}

impl Reader {
    /// Takes both clocks' times of one moment, before the records up to that moment are read.
    pub fn compare_clocks(&mut self, cupti_ns: u64, host_ns: u64) {
        self.kernels.compare_clocks(cupti_ns, host_ns);
    }

    /// Takes records that have come by `now_ns`. If tracing `is_ending`, those without times were cut short.
    pub fn receive(&mut self, all: &[Work], is_ending: bool, now_ns: u64) {
        let Self { launches, kernels, tree, ledgers, .. } = self;
        kernels.has_heard |= !all.is_empty();
        kernels.is_ending = is_ending;
        for &work in all {
            launches.receive(work, now_ns, &mut |done| kernels.add(done, now_ns, tree, ledgers));
        }
    }

    /// CUPTI does not say which launches its dropped records were of, so every measurement may lack them.
    pub fn note_dropped(&mut self, dropped: u64) {
        self.kernels.has_heard |= dropped > 0;
        self.ledgers.all().for_each(|ledger| ledger.lacks.dropped += dropped);
    }

    pub fn advance(&mut self, progress: Progress<'_>) {
        let Progress { now_ns, buffers, in_call, mut urgency } = progress;
        let (is_for_report, is_last) = (urgency >= Urgency::Report, urgency == Urgency::LastReport);
        if urgency == Urgency::Routine && self.kernels.reach.waiting > MANY_MARKS {
            urgency = Urgency::Awaited;
        }
        let Self { launches, kernels, tree, ledgers, writers, streams, costs, .. } = self;
        if kernels.traces.count == 0 {
            return;
        }
        let room = Launches::MAX_WAITING + buffers.len() * RECORDS_FOR_A_BUFFER;
        if is_last {
            launches.overdue_before_ns = u64::MAX;
        } else if launches.count + kernels.unordered.len() > room {
            launches.overdue_before_ns = self.known_until_ns.midpoint(now_ns);
        }
        let mut add = |done: Done<'_>| kernels.add(done, now_ns, tree, ledgers);
        launches.take_complete(buffers, now_ns, urgency, &mut add);

        writers.iter_mut().for_each(|writer| writer.known_until_ns = now_ns);
        let oldest =
            launches.waiting().filter_map(|mut all| all.next()).map(|it| (it.journal, it.began_ns));
        let least_ns = launches.overdue_before_ns.max(kernels.traces.from_ns);
        let has_records = kernels.stopped_ns <= kernels.traces.from_ns;
        let in_call = in_call.iter().copied().filter(|it| it.1 >= least_ns && has_records);
        for (journal, began_ns) in oldest.chain(in_call) {
            let known_ns = &mut grown_to(writers, journal).known_until_ns;
            *known_ns = if *known_ns == 0 { began_ns } else { began_ns.min(*known_ns) };
        }
        let known_ns = writers.iter().map(|writer| writer.known_until_ns).fold(now_ns, u64::min);
        (self.advanced_ns, self.buffers, self.known_until_ns) = (now_ns, buffers.len(), known_ns);
        launches.take_strays(known_ns, &mut |done| kernels.add(done, now_ns, tree, ledgers));
        if is_for_report {
            let is_lost = |_: &u32, it: &mut Pending| {
                !buffers.iter().any(|buffer| it.may_get_record_from(buffer))
            };
            launches
                .overdue
                .extract_if(is_lost)
                .for_each(|(_, launch)| kernels.lose(&launch, ledgers));
        }

        let is_urgent = urgency > Urgency::Routine;
        let known_until =
            |journal: usize| if is_urgent { writers[journal].known_until_ns } else { known_ns };
        kernels.reach.resolve(known_ns, known_until, |ticket, time| {
            let time = time.map_err(|why| if is_last { Untimed::Unfinished } else { why });
            streams.resolve(ticket, time, |call, sharing| {
                add_gpu_time(call, sharing, *costs, tree, ledgers)
            });
        });

        let known_ns = kernels.on_device_clock(known_ns);
        kernels.reach.forget_idle(known_ns.saturating_sub(CLOCK_SLACK_NS));
        kernels.count_until(
            known_ns.saturating_sub(if is_for_report { 0 } else { CLOCK_SLACK_NS }),
            tree,
            ledgers,
        );
        if kernels.turns.added() >= TURNS_IN_BATCH {
            kernels.account.explain_open_gaps(&mut kernels.turns);
            kernels.turns.forget_before(kernels.account.counted_until_ns);
            while kernels.turns.count > MAX_TURNS + buffers.len() * RECORDS_FOR_A_BUFFER {
                kernels.turns.make_room();
            }
        }
    }

    /// Takes a later reading of a device that has a memory account.
    pub fn update_device(&mut self, device: u32, levels: Levels) {
        if self.memory.devices.contains_key(&(device as u16)) {
            self.memory.read_device(device as u16, levels, false);
        }
    }

    /// Whether a journal's thread is in a span and has had no record since this time, so that only its
    /// processor clock can tell whether it sleeps.
    pub fn is_quiet(&self, journal: usize, since_ns: u64) -> bool {
        let since_ns = self.kernels.on_device_clock(since_ns);
        self.kernels.traces.is_on() && self.kernels.turns.is_quiet(journal, since_ns)
    }

    /// Whether launches have gone without records, and none has ever come.
    pub fn is_cupti_silent(&self) -> bool {
        self.kernels.has_lost_launch && !self.kernels.has_heard
    }

    pub fn may_hold_earlier_memory(&self) -> bool {
        self.memory.knows_holders && self.memory.allocations.may_hold_earlier()
    }

    /// The launches, entries and exits that are waiting for records.
    pub fn backlog(&self) -> usize {
        self.launches.count + self.launches.overdue.len() + self.kernels.reach.waiting
    }

    /// The devices that have a memory account.
    pub fn devices(&self) -> Vec<u32> {
        self.memory.devices.keys().map(|&device| device.into()).collect()
    }

    /// The stream of a call that has not been given its time.
    pub fn queue_of(&self, ticket: Ticket) -> Queue {
        self.streams.get(ticket).queue
    }

    /// Whether a call that ended before this time still lacks its GPU time: one of a measurement, or
    /// with 0 one that has events.
    pub fn awaits_times(&self, measurement: u32, before_ns: u64) -> bool {
        self.streams.waiting().filter(|call| call.exited_ns < before_ns).any(|call| {
            match measurement {
                0 => call.timing == Some(Timing::Events),
                _ => self.ledgers.is_inside(call.place.path.measurement(), measurement),
            }
        })
    }

    /// What each thread still awaits of a measurement, or with 0 of all since the last reset.
    pub fn awaited(&self, measurement: u32) -> Vec<Awaited> {
        // A call's time also needs the work that was queued before it.
        let is_needed =
            |it: &&Pending| measurement == 0 || it.counts_in(measurement, &self.ledgers);
        let of_journal = self.launches.waiting().zip(&self.writers);
        Vec::from_iter(of_journal.map(|(mut all, writer)| {
            let first_ns = all.next().map(|it| (it.began_ns, is_needed(&it)));
            let oldest_ns =
                first_ns.filter(|first| first.1 || all.any(|it| is_needed(&it))).map(|it| it.0);
            Awaited { thread: writer.thread, oldest_ns, latest_ns: writer.launched_ns }
        }))
    }
}
