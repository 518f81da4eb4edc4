//! Calls that have ended on the host. Their events are read in batches, without waiting.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{left_out::LeftOut, target::CallKey};
use crate::{
    config::config,
    driver::{DriverError, Relaxed},
    report::Untimed,
    source::{
        events::{EventTimer, Timers},
        incidents::driver_failed,
    },
    stats::{CallPath, Durations, Queue, Sample, Samples},
};

/// The most queues that one reading visits, and the most calls that it takes from each. They bound
/// what an exit can cost.
const READ_LIMIT: usize = 64;
const MAX_SPARE_QUEUES: usize = 8;

pub(super) struct PendingCall {
    pub path: CallPath,
    pub queue: Queue,
    pub timer: Box<EventTimer>,
    /// False if the end was not recorded. It then only hands the time of its inner calls outwards.
    pub has_end: bool,
    /// The key that calls inside it gave as their `outer`, if any did.
    pub key: Option<CallKey>,
    /// The nearest enclosing call that is timed on the same queue.
    pub outer: Option<CallKey>,
    /// The number of calls that the recorder had queued before it.
    pub order: u64,
}

type Time = Result<u64, Untimed>;

/// Calls wait by stream, so that a slow stream holds up no other. A call is queued after the calls
/// inside it, and so is read after them.
#[derive(Default)]
pub(super) struct PendingCalls {
    /// None is empty.
    waiting: FxHashMap<Queue, VecDeque<PendingCall>>,
    /// The keys of `waiting`, in the order in which they will be read.
    turns: VecDeque<Queue>,
    spare_queues: Vec<VecDeque<PendingCall>>,
    pub results: Results,
}

/// What reading has yielded so far.
#[derive(Default)]
pub(super) struct Results {
    pub samples: Samples,
    pub freed_timers: Timers,
    /// For each call that is not yet read, the time of those inside it that are.
    inner_ns: FxHashMap<CallKey, u64>,
    left_out: LeftOut,
}

impl PendingCalls {
    #[inline]
    pub fn push(&mut self, call: PendingCall) {
        let new_queue = || {
            self.turns.push_back(call.queue);
            self.spare_queues.pop().unwrap_or_default()
        };
        self.waiting.entry(call.queue).or_insert_with(new_queue).push_back(call);
    }

    /// Whether any of the first `count` calls that were queued is still unread.
    pub fn holds_any_of_first(&self, count: u64) -> bool {
        self.waiting.values().any(|calls| calls.front().is_some_and(|call| call.order < count))
    }

    /// Reads a bounded number of the calls that the GPU has finished.
    pub fn read_some(&mut self) {
        self.read_queues(self.turns.len().min(READ_LIMIT), false);
    }

    /// Reads every call that the GPU has finished.
    pub fn read_all(&mut self) {
        self.read_queues(self.turns.len(), true);
    }

    /// Counts every call under `reason`, without reading it.
    pub fn give_up(&mut self, reason: Untimed) {
        self.turns.clear();
        for call in self.waiting.drain().flat_map(|(_, calls)| calls) {
            self.results.add(call, Err(reason), None);
        }
        self.results.inner_ns.clear();
    }

    fn read_queues(&mut self, count: usize, to_the_end: bool) {
        let Some(relaxed) = (count > 0).then(Relaxed::new) else { return };
        for _ in 0..count {
            let Some(queue) = self.turns.pop_front() else { return };
            let Some(calls) = self.waiting.get_mut(&queue) else { continue };
            let read = relaxed.as_ref().map_err(|&error| error).and_then(|relaxed| {
                while read_front(calls, &mut self.results, relaxed)? == READ_LIMIT && to_the_end {}
                Ok(())
            });
            if let Err(error) = read {
                driver_failed(error);
                calls.drain(..).for_each(|call| self.results.add(call, Err(Untimed::Error), None));
            }
            if calls.is_empty() {
                self.spare_queues.extend(self.waiting.remove(&queue));
                self.spare_queues.truncate(MAX_SPARE_QUEUES);
            } else {
                self.turns.push_back(queue);
            }
        }
    }
}

/// Reads the finished calls at the front of one queue, and gives their number.
fn read_front(
    calls: &mut VecDeque<PendingCall>,
    results: &mut Results,
    relaxed: &Relaxed,
) -> Result<usize, DriverError> {
    let mut times: [Time; READ_LIMIT] = [Err(Untimed::Unfinished); READ_LIMIT];
    let (mut count, mut last): (usize, Option<&EventTimer>) = (0, None);
    let current = calls.front().map(|call| call.timer.context().enter()).transpose()?;
    for (call, time) in calls.iter().zip(&mut times) {
        if call.has_end {
            last = Some(&call.timer);
            let Some(read) = call.timer.read(relaxed)? else { break };
            *time = read;
        }
        count += 1;
    }
    // What was read beside a fault may be the time of work that never finished.
    last.map(|timer| timer.check_for_fault(relaxed)).transpose()?;
    drop(current);
    for (call, time) in calls.drain(..count).zip(times) {
        results.add(call, time, Some(relaxed));
    }
    Ok(count)
}

impl Results {
    #[inline]
    fn add(&mut self, mut call: PendingCall, time: Time, relaxed: Option<&Relaxed>) {
        let inner_ns = call.key.and_then(|key| self.inner_ns.remove(&key)).unwrap_or(0);
        match time {
            _ if !call.has_end => {}
            Err(reason) => self.samples.push((call.path, Sample::Untimed(reason))),
            Ok(gpu_ns) => self.add_timed(&call, Durations::new(gpu_ns, inner_ns), relaxed),
        }
        // A call without a time of its own hands on the time of the calls inside it.
        if let Some(outer) = call.outer {
            let sum = self.inner_ns.entry(outer).or_default();
            *sum = sum.saturating_add(time.unwrap_or(inner_ns));
        }
        call.timer.clear();
        self.freed_timers.push(call.timer);
    }

    #[inline]
    fn add_timed(&mut self, call: &PendingCall, time: Durations, relaxed: Option<&Relaxed>) {
        let (timed, gpu_ns) = (&call.timer.call, time.total_ns);
        let mut add = |sample: Sample| self.samples.push((call.path, sample));
        add(Sample::Timed(time));
        if timed.workload.flops.is_some() || timed.workload.bytes.is_some() {
            add(Sample::Worked(timed.workload, gpu_ns));
        }
        if let Some(others) = timed.stands_for {
            add(self.left_out.estimate(call.path, others, [gpu_ns, timed.host_ns]));
        }
        let start_ns = relaxed.and_then(|relaxed| call.timer.place(relaxed));
        if let Some(reached_ns) = start_ns.filter(|_| timed.waits_weight > 0) {
            add(Sample::Waited(timed.waits(reached_ns, gpu_ns)));
        }
        if config().keeps_timeline {
            let (queue, device) = (call.queue, call.timer.context().device());
            add(Sample::RanOnDevice { queue, device, start_ns, duration_ns: gpu_ns });
        }
    }
}
