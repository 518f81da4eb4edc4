//! Calls that have ended on the host. Their events are read in batches, without waiting.

use std::{collections::VecDeque, iter};

use rustc_hash::FxHashMap;

use crate::{
    config::config,
    driver::{DriverError, Relaxed},
    report::Untimed,
    source::{
        costs,
        events::{EventTimer, Timers},
        incidents::driver_failed,
    },
    stats::{CallKey, Clock, Durations, GpuTime, Queue, Sample, Samples, Workload},
};

/// The most queues that one reading visits, and the most calls that it takes from each. They bound
/// what an exit can cost.
const READ_LIMIT: usize = 64;
const MAX_SPARE_QUEUES: usize = 8;

/// A call that has ended. What is known of it is in its timer's `call`.
type PendingCall = Box<EventTimer>;

/// Calls wait by stream, so that a slow stream holds up no other. A call is queued after the calls
/// inside it, and so is read after them.
#[derive(Default)]
pub(super) struct PendingCalls {
    /// No queue here is empty.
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
}

impl PendingCalls {
    /// Moves each of `ended` to its queue.
    pub fn enqueue(&mut self, ended: &mut Timers) {
        let mut ended = ended.drain(..).peekable();
        while let Some(queue) = ended.peek().map(|timer| timer.call.queue) {
            let calls = self.waiting.entry(queue).or_insert_with(|| {
                self.turns.push_back(queue);
                self.spare_queues.pop().unwrap_or_default()
            });
            iter::from_fn(|| ended.next_if(|timer| timer.call.queue == queue))
                .for_each(|timer| calls.push_back(timer));
        }
    }

    /// Whether any of the first `count` calls that were queued is still unread.
    pub fn holds_any_of_first(&self, count: u64) -> bool {
        self.waiting.values().any(|calls| calls.front().is_some_and(|it| it.call.order < count))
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
            self.results.add_untimed(call, reason);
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
                calls.drain(..).for_each(|call| self.results.add_untimed(call, Untimed::Error));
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
    let (mut count, mut last): (usize, Option<usize>) = (0, None);
    let context = calls.front().map(|timer| timer.context().clone());
    let current = context.as_ref().map(|context| context.enter()).transpose()?;
    for timer in calls.iter_mut().take(READ_LIMIT) {
        if timer.call.gpu_time != GpuTime::NoEnd {
            last = Some(count);
            let Some(time) = timer.read(relaxed)? else { break };
            timer.call.gpu_time = GpuTime::Read(time);
        }
        count += 1;
    }
    // What was read beside a fault may be the time of work that never finished.
    last.map(|last| calls[last].check_for_fault(relaxed)).transpose()?;
    drop(current);
    calls.drain(..count).for_each(|timer| results.add(timer, Some(relaxed)));
    Ok(count)
}

impl Results {
    #[cold]
    fn add_untimed(&mut self, mut timer: PendingCall, reason: Untimed) {
        if timer.call.gpu_time != GpuTime::NoEnd {
            timer.call.gpu_time = GpuTime::Read(Err(reason));
        }
        self.add(timer, None);
    }

    #[inline]
    fn add(&mut self, mut timer: PendingCall, relaxed: Option<&Relaxed>) {
        let call = &timer.call;
        let inner_ns =
            if call.has_inner { self.inner_ns.remove(&call.key).unwrap_or(0) } else { 0 };
        // A call without a time of its own hands on the time of the calls inside it.
        let mut covered_ns = inner_ns;
        match call.gpu_time {
            GpuTime::NoEnd | GpuTime::Unread => {}
            GpuTime::Read(Err(reason)) => self.samples.push((call.path, Sample::Untimed(reason))),
            GpuTime::Read(Ok(gpu_ns)) => {
                covered_ns = gpu_ns;
                self.add_timed(&timer, Durations::new(gpu_ns, inner_ns), relaxed);
                // A smaller excess may come from rounding.
                if inner_ns > gpu_ns + gpu_ns / 100 {
                    self.samples.push((call.path, Sample::Overlap(inner_ns - gpu_ns)));
                }
            }
        }
        if let Some(outer) = call.outer {
            let sum = self.inner_ns.entry(outer).or_default();
            *sum = sum.saturating_add(covered_ns);
        }
        timer.clear();
        self.freed_timers.push(timer);
    }

    #[inline]
    fn add_timed(&mut self, timer: &EventTimer, time: Durations, relaxed: Option<&Relaxed>) {
        let (call, gpu_ns) = (&timer.call, time.total_ns);
        self.samples.push((call.path, Sample::Timed(time)));
        let mut add = |sample: Sample| self.samples.push((call.path, sample));
        let mut each_ns = gpu_ns;
        if call.weights.is_weighed {
            // A timed call reads one record longer than the calls that it stands for took.
            each_ns -= if costs::RECORD.is_known() { costs::RECORD.ns().min(gpu_ns) } else { 0 };
            add(Sample::StandsFor(call.weights, Clock::Gpu, each_ns));
        }
        if call.workload.flops.is_some() || call.workload.bytes.is_some() {
            let calls = f64::from(call.weights.in_rates());
            let [flops, bytes] =
                [call.workload.flops, call.workload.bytes].map(|it| Some(it? * calls));
            let others_ns = ((calls - 1.0) * each_ns as f64) as u64;
            add(Sample::Worked(Workload { flops, bytes }, gpu_ns.saturating_add(others_ns)));
        }
        let start_ns = relaxed.and_then(|relaxed| timer.place(relaxed));
        if let Some(reached_ns) = start_ns.filter(|_| call.weights.in_waits > 0.0) {
            // An empty sample still shows that the row's bound was looked for.
            let waits = timer.is_surely_placed().then(|| call.waits(reached_ns, gpu_ns));
            add(Sample::Waited(waits.unwrap_or_default()));
        }
        if config().keeps_timeline {
            let (queue, device) = (call.queue, timer.context().device());
            add(Sample::RanOnDevice { queue, device, start_ns, duration_ns: gpu_ns });
        }
    }
}
