//! The one reader of records. It is given each thread's in order, and all threads' in order of time.
//!
//! A measured call is in `calls` from its entry to its exit, and in `streams` until it has its GPU
//! time. That comes from its events through [`Reader::timed`], or from CUPTI's records through
//! `reach`. A launch waits in `launches` for its records, and `kernels` then shares them out.

mod account;
mod allocations;
mod calls;
mod export;
mod graphs;
mod growth;
mod kernels;
mod launches;
mod memory;
mod progress;
mod reach;
mod streams;
mod turns;

pub(crate) use export::OpenCall;
pub(crate) use graphs::MAX_GRAPH_NODES;
pub(crate) use launches::{Buffer, Urgency};
pub(crate) use progress::Progress;
pub(crate) use streams::Ticket;

use self::{
    calls::{Call, Calls},
    kernels::Kernels,
    launches::{Launches, Pending},
    memory::Memory,
    reach::Mark,
    streams::{Sharing, StreamCall, Streams},
};
use super::{
    ledger::{Clock, Ledgers, Measured, Place},
    *,
};
use crate::report::{StreamChoice, Untimed};

/// The entries and exits that may wait for CUPTI's records, besides this many for each of its buffers.
const MAX_MARKS: usize = 1 << 17;
const MARKS_FOR_A_BUFFER: usize = 1 << 15;

/// What a journal's earlier records mean for its next.
#[derive(Default)]
struct Writer {
    thread: u32,
    stream: Stream,
    /// What each tally counts, and the mark up to which its calls are in the ledgers.
    tallies: Vec<(Tallied, TallyMark)>,
    /// The amounts of work of the calls that are being captured, until their first graph node.
    captured: Vec<(NodeId, [f64; 2])>,
    /// When its latest launch began, and the time before which all its launches have their records.
    launched_ns: u64,
    known_until_ns: u64,
}

/// The calls that began and that ended since the process did, whatever resets there were.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub entered: i64,
    pub exited: u64,
}

#[derive(Default)]
pub(crate) struct Reader {
    /// It must have every node that a record names.
    pub tree: Tree,
    pub costs: SpanCosts,
    writers: Vec<Writer>,
    calls: Calls,
    streams: Streams,
    launches: Launches,
    kernels: Kernels,
    memory: Memory,
    ledgers: Ledgers,
    is_paused: bool,
    pub activity: Activity,
    /// As of the latest progress: its time, CUPTI's buffers, and the earliest of the writers' `known_until_ns`.
    advanced_ns: u64,
    buffers: usize,
    known_until_ns: u64,
}

impl Reader {
    /// `traces_from_start` says that records are on from the first annotated call, and meant to stay so.
    pub fn new(keeps_timeline: bool, traces_from_start: bool) -> Self {
        let mut reader = Self::default();
        reader.ledgers.timeline = keeps_timeline.then(Default::default);
        reader.kernels.traces.are_from_start = traces_from_start;
        reader
    }

    /// Takes one record of a journal. For the exit of a call with events, it gives the ticket that
    /// [`timed`](Self::timed) must be given.
    #[inline]
    pub fn read(&mut self, journal: usize, at_ns: u64, record: &Record) -> Option<Ticket> {
        match record {
            Record::Entered(entry) => self.enter(journal, entry, at_ns),
            Record::Exited(exit) => return self.exit(journal, exit, at_ns),
            &Record::Memory(call, used) => self.calls.get_mut(call)?.memory = Some(used),
            &rarer => self.read_rarer(journal, rarer, at_ns)?,
        }
        None
    }

    #[inline(never)]
    fn read_rarer(&mut self, journal: usize, record: Record, at_ns: u64) -> Option<()> {
        let Self { tree, calls, streams, kernels, ledgers, .. } = self;
        let (writer, device_ns) =
            (grown_to(&mut self.writers, journal), kernels.on_device_clock(at_ns));
        match record {
            Record::Thread(thread) => {
                writer.thread = thread;
                kernels.turns.begin_thread(journal);
            }
            Record::Tallied(index, mark, next) => {
                self.read_tally(journal, index.into(), mark);
                *grown_to(&mut self.writers[journal].tallies, index.into()) =
                    (next, mark.restarted());
            }
            Record::LeftOutInTrace(path, entered_ns) => {
                let ns =
                    if entered_ns == 0 { 0 } else { kernels.traces.part_of(entered_ns, at_ns) };
                ledgers.of_call(path, |it| it.work.add_traced(&Place::of(path, tree), 1, [ns; 2]));
            }
            Record::OnStream(stream) => writer.stream = stream,
            Record::Weighed(call, weighing) => calls.get_mut(call)?.weighing = Some(weighing),
            Record::Workload(call, owner, Workload { amounts, runs }) => {
                match runs {
                    Some(Runs::Now) => self.launches.push_workload(journal, owner, amounts),
                    Some(Runs::AtEachReplay) => {
                        writer.captured.retain(|it| it.0 != owner.node);
                        writer.captured.push((owner.node, amounts));
                    }
                    None => {}
                }
                streams.get_mut(calls.get(call)?.on_stream?).amounts = Some(amounts);
            }
            Record::OtherStream(path, name) => ledgers
                .of_call(path, |it| it.totals.row(tree[path.node()].row).other_stream = Some(name)),
            Record::Replaced(call, path) => self.replace_caller(journal, call, path, at_ns)?,
            Record::Tracing(is_on) => self.switch_tracing(is_on, at_ns),
            Record::RecordsStopped => kernels.stopped_ns = at_ns,
            Record::Recording(is_on) => {
                self.is_paused = !is_on;
                kernels.keep_account(is_on && kernels.traces.is_on(), at_ns);
            }
            Record::Turned(node) => self.turn(journal, node, at_ns),
            Record::FoundIn { journal, node } => self.turn(journal, node, at_ns),
            Record::Ran(ran_ns) => kernels.turns.ran(journal, ran_ns, device_ns),
            Record::Launched(launch) => {
                let (thread, traces) = (writer.thread, &kernels.traces);
                let trace = if traces.is_on() { traces.count } else { 0 };
                let (likely_stream, offset_ns) = (writer.stream.traced[0], kernels.offset_ns);
                let pending = Pending {
                    launch,
                    began_ns: at_ns,
                    thread,
                    journal,
                    likely_stream,
                    trace,
                    offset_ns,
                };
                writer.launched_ns = at_ns;
                self.launches.push(pending);
                let is_copy = launch.kind == LaunchKind::Copy;
                let part = if is_copy { HostPart::Copying } else { HostPart::Launching };
                if launch.is_outermost && launch.is_counted {
                    self.call_driver(journal, launch.owner, part, at_ns, launch.returned_ns);
                }
            }
            Record::Called(owner, part, ns) => {
                self.call_driver(journal, owner, part, at_ns - ns, at_ns)
            }
            Record::NodeCaptured(id, node) => {
                let around = writer.captured.drain(..).filter(|it| tree.common(it.0, node) == it.0);
                let workloads = Some(Vec::from_iter(around)).filter(|all| !all.is_empty());
                kernels.graphs.insert(id, node, workloads.map(Into::into));
            }
            Record::NodeCloned { node, original } => {
                let (spans, workloads) = kernels.graphs.get(original).unwrap_or((ROOT, None));
                kernels.graphs.insert(node, spans, workloads);
            }
            Record::Allocation(change) => self.memory.apply(journal, change),
            Record::DeviceRead(device, levels) => {
                self.memory.read_device(device as u16, levels, true)
            }
            Record::Entered(_) | Record::Exited(_) | Record::Memory(..) => {}
        }
        Some(())
    }

    /// Takes a mark that a journal's tally had, once the records from before then have been read.
    pub fn read_tally(&mut self, journal: usize, index: usize, mark: TallyMark) -> Option<()> {
        let (tallied, seen) = self.writers.get_mut(journal)?.tallies.get_mut(index)?;
        let calls = mark.calls_since(*seen).filter(|&calls| calls > 0)?;
        *seen = mark;
        let (Tallied { path, choice, stage }, place) =
            (*tallied, Place::of(tallied.path, &self.tree));
        if let Stage::Ended(why, has_panicked) = stage {
            self.activity.exited += calls;
            self.ledgers
                .of_call(path, |it| it.totals.end(&place, calls, choice, Some(why), has_panicked));
        } else {
            let calls = if stage == Stage::Began { calls as i64 } else { -(calls as i64) };
            self.activity.entered += calls;
            self.ledgers.of_call(path, |it| it.totals.begin(&place, calls, choice));
        }
        Some(())
    }

    #[inline]
    fn enter(&mut self, journal: usize, entry: &Entry, at_ns: u64) {
        let thread = grown_to(&mut self.writers, journal).thread;
        self.calls.enter(entry, thread, at_ns);
        if entry.timing.is_ok() || self.kernels.traces.is_on() {
            self.enter_on_device(journal, entry, at_ns);
        }
    }

    #[inline(never)]
    fn enter_on_device(&mut self, journal: usize, entry: &Entry, at_ns: u64) -> Option<()> {
        let (place, device) =
            (Place::of(entry.path, &self.tree), self.tree[entry.path.node()].device);
        let (Stream { queue, traced }, caller) = (self.writers[journal].stream, entry.caller);
        if self.kernels.traces.is_on() {
            self.turn(journal, entry.path.node(), at_ns);
            let queue = entry.timing.is_ok().then_some(queue);
            self.ledgers.of_call(entry.path, |ledger| ledger.work.open(&place, queue));
            self.calls.get_mut(entry.call)?.is_open_in_row = true;
        }
        if entry.follows_memory && self.memory.knows_holders {
            let mut on_device =
                self.calls.outward(caller).filter(|it| self.tree[it.path.node()].device == device);
            let enclosing = on_device.find_map(|call| call.watch).map_or(0, |watch| watch.depth);
            drop(on_device);
            self.calls.get_mut(entry.call)?.watch = Some(self.memory.watch(device, enclosing));
        }

        let timing = entry.timing.ok()?;
        if timing == Timing::Records
            && self.kernels.reach.waiting > MAX_MARKS + self.buffers * MARKS_FOR_A_BUFFER
        {
            self.calls.get_mut(entry.call)?.untimed = Some(Untimed::Overflow);
            return None;
        }
        let is_guessed = entry.choice == Some(StreamChoice::Guessed);
        let call = StreamCall {
            place,
            queue,
            traced,
            timing: Some(timing),
            is_guessed,
            entered_ns: at_ns,
            ..Default::default()
        };
        let ticket = self.streams.enter(call);
        self.calls.get_mut(entry.call)?.on_stream = Some(ticket);
        if timing == Timing::Records {
            self.mark(journal, ticket, false, at_ns);
        }
        // A callee that names another stream shows a guess to be wrong, on whichever thread it runs.
        let guesses = self
            .calls
            .outward(caller)
            .take_while(|it| !is_guessed && it.choice == Some(StreamChoice::Guessed));
        for guess in guesses.filter_map(|it| it.on_stream) {
            let guess = self.streams.get_mut(guess);
            guess.untimed = guess.untimed.or((!guess.sees(queue)).then_some(Untimed::NoStream));
        }
        Some(())
    }

    fn mark(&mut self, journal: usize, ticket: Ticket, is_exit: bool, at_ns: u64) {
        let streams = self.streams.get(ticket).traced;
        let mark = Mark { at_ns, offset_ns: self.kernels.offset_ns, ticket, is_exit };
        self.kernels.reach.mark(streams, journal, mark);
    }

    #[inline]
    fn exit(&mut self, journal: usize, exit: &Exit, at_ns: u64) -> Option<Ticket> {
        self.activity.exited += 1;
        let on_stream = self.calls.get(exit.call)?.on_stream.map(|ticket| self.streams.get(ticket));
        let (timing, wrong_guess) =
            on_stream.map_or((None, None), |call| (call.timing, call.untimed));
        self.calls.exit(exit.call, timing == Some(Timing::Events), exit.is_dropped, at_ns)?;
        let Self { tree, calls, kernels: Kernels { traces, .. }, .. } = self;
        let call = calls.closed(exit.call);

        let mut place = Place::of(call.path, tree);
        let was_open_in_row = call.is_open_in_row && !place.repeats_row;
        // A call is inside another only while that one is open. A budget may have left that one out.
        if place.repeats_row
            && !(exit.is_enclosed && call.weighing.is_some_and(|it| it.is_under_budget))
        {
            let mut callers = calls.outward(call.caller).map(|it| it.path.node());
            let nearest = callers.find(|&node| tree[node].row == place.row);
            place.repeats_row = nearest.is_some();
            place.path = call.path.moved_to(call.path.node(), nearest == Some(call.path.node()));
        }
        let is_whole_trace = traces.is_on() && traces.from_ns <= call.entered_ns;
        let switched =
            (timing == Some(Timing::Records) && !is_whole_trace).then_some(Untimed::Switched);
        let untimed = exit.untimed.or(call.untimed).or(wrong_guess).or(switched);
        let device = tree[call.path.node()].device;
        let used =
            call.watch.and_then(|watch| self.memory.end_watch(device, watch)).or(call.memory);
        // What is allocated under capture comes from the graph.
        let used = used.filter(|_| !exit.is_dropped && untimed != Some(Untimed::Captured));

        let total_ns = at_ns.saturating_sub(call.entered_ns);
        let host = Measured {
            total_ns,
            self_ns: total_ns.saturating_sub(call.inner_ns),
            overhead_ns: call.spans_inside.map(|spans| spans * self.costs.to_caller_ns),
            own_cost_ns: 0,
            weighing: call.weighing,
            on_host_ns: (call.entered_ns, at_ns),
            stream: 0,
        };
        self.ledgers.of_call(call.path, |ledger| {
            ledger.totals.end(&place, 1, call.choice, untimed, exit.has_panicked);
            if !exit.is_dropped {
                ledger.add_time(Clock::Host, &place, &host, tree);
            }
            if let Some(used) = used {
                ledger.totals.add_memory(&place, used);
            }
            if traces.count > 0 {
                ledger.work.close(&place, was_open_in_row);
                let has_run = untimed != Some(Untimed::Captured);
                let ns = if has_run { traces.part_of(call.entered_ns, at_ns) } else { 0 };
                let ns = (ns as f64 * call.weighing.map_or(1.0, Weighing::in_trace)) as u64;
                let is_timed = timing == Some(Timing::Records) && untimed.is_none();
                let calls = u64::from(has_run && traces.is_on());
                ledger.work.add_traced(&place, calls, [if is_timed { 0 } else { ns }, ns]);
            }
        });
        if call.path.resets() == self.ledgers.resets && !exit.is_dropped {
            if let Some(timeline) = &mut self.ledgers.timeline {
                timeline.add_on_host(place.row, call.thread, host.on_host_ns, device.zip(used));
            }
            if !place.repeats_row && (used.is_some() || traces.is_on()) {
                let calls = |node: NodeId| self.ledgers.since_reset.totals.ended_calls(node);
                self.memory.call_ended(
                    call.path.node(),
                    (used, traces.is_on()),
                    at_ns,
                    tree,
                    calls,
                );
            }
        }
        self.turn(journal, exit.back_in, at_ns);

        let &Call { on_stream, caller, weighing, .. } = self.calls.closed(exit.call);
        let ticket = on_stream?;
        let queue = self.streams.get(ticket).queue;
        let mut outers = self.calls.outward(caller).filter_map(|it| it.on_stream);
        let outer = outers.find(|&outer| self.streams.get(outer).sees(queue));
        let on_stream = self.streams.get_mut(ticket);
        (on_stream.place, on_stream.outer, on_stream.untimed) = (place, outer, untimed);
        (on_stream.exited_ns, on_stream.weighing, on_stream.has_moved) =
            (at_ns, weighing, exit.has_moved);
        drop(outers);
        self.streams.exit(ticket);
        match (timing, exit.untimed) {
            (Some(Timing::Records), _) => self.mark(journal, ticket, true, at_ns),
            (_, Some(why)) => self.timed(ticket, Err(why)),
            (_, None) => return Some(ticket),
        }
        None
    }

    /// Takes the time between the events of a call that has exited.
    pub fn timed(&mut self, ticket: Ticket, time: Result<StreamTime, Untimed>) {
        let Self { streams, ledgers, tree, costs, .. } = self;
        streams.resolve(ticket, time, |call, sharing| {
            add_gpu_time(call, sharing, *costs, tree, ledgers)
        });
    }

    /// In `guard = span!(…)` the new call opens before the old one closes, and is no part of it.
    fn replace_caller(
        &mut self,
        journal: usize,
        id: CallId,
        path: CallPath,
        at_ns: u64,
    ) -> Option<()> {
        let call = self.calls.get_mut(id)?;
        let (old, new) = (Place::of(call.path, &self.tree), Place::of(path, &self.tree));
        let (is_open_in_row, on_stream, caller) =
            (call.is_open_in_row, call.on_stream, call.caller);
        call.path = path;
        if let Some(Weighing { outer_on_stream, .. }) = &mut call.weighing {
            outer_on_stream.take_if(|&mut outer| {
                outer == path.node() || self.tree.common(outer, path.node()) != outer
            });
        }
        if is_open_in_row && old.repeats_row && !new.repeats_row {
            self.ledgers.of_call(path, |ledger| ledger.work.take_over(&new));
        }
        self.turn(journal, path.node(), at_ns);
        self.streams.get_mut(on_stream?).place = new;
        for ticket in [on_stream?, self.calls.get(caller)?.on_stream?] {
            self.streams.get_mut(ticket).boundaries += 1;
        }
        Some(())
    }

    #[inline]
    fn turn(&mut self, journal: usize, node: NodeId, at_ns: u64) {
        if self.kernels.traces.is_on() {
            let at_ns = self.kernels.on_device_clock(at_ns);
            self.kernels.turns.turn(journal, self.tree.row(node), at_ns);
        }
    }

    fn call_driver(
        &mut self,
        journal: usize,
        owner: Owner,
        part: HostPart,
        from_ns: u64,
        to_ns: u64,
    ) {
        // A wait can last from one trace into the next.
        let from_ns = from_ns.max(self.kernels.traces.from_ns).min(to_ns);
        let ns = to_ns - from_ns;
        let counts = to_ns >= self.ledgers.since_reset.since_ns;
        self.ledgers
            .of_work(owner, counts, |ledger| ledger.work.add_host_time(owner.node, part, ns));
        let [from_ns, to_ns] = [from_ns, to_ns].map(|ns| self.kernels.on_device_clock(ns));
        // A load may compile or may wait for a file, and the processor clock tells which.
        if part != HostPart::Loading {
            let has_waited = matches!(part, HostPart::Copying | HostPart::Synchronizing);
            self.kernels.turns.call(journal, from_ns, to_ns, has_waited);
        }
    }

    fn switch_tracing(&mut self, is_on: bool, at_ns: u64) {
        self.kernels.traces.switch(is_on, at_ns);
        let are_whole = self.kernels.traces.are_whole();
        self.kernels.keep_account(is_on && !self.is_paused, at_ns);
        if let Some(window) =
            self.kernels.account.windows.back_mut().filter(|_| is_on && !self.is_paused)
        {
            window.may_start_busy = self.streams.has_calls();
        }
        match is_on {
            true => self.memory.begin_trace(are_whole),
            false => self.memory.knows_holders = false,
        }
    }

    /// Forgets every call that has begun and all work that was launched, and gives the number of resets.
    pub fn reset(&mut self, now_ns: u64) -> u16 {
        self.kernels.reset(now_ns);
        self.memory.reset();
        self.ledgers.reset(now_ns, self.kernels.traces.total_ns(now_ns))
    }

    /// Starts sums of their own for the calls and the work that carry the number `id`, inside `outer`.
    pub fn begin_measurement(&mut self, id: u32, outer: Owner, now_ns: u64) {
        self.ledgers.begin_measurement(id, outer, now_ns, self.kernels.traces.total_ns(now_ns));
    }

    pub fn end_measurement(&mut self, id: u32) {
        self.ledgers.measurements.retain(|measurement| measurement.0 != id);
    }
}

impl Weighing {
    /// The calls whose traced time a measured one stands for. Those that a budget leaves out add their own.
    fn in_trace(self) -> f64 {
        if self.is_under_budget { 1.0 } else { self.weight.calls.into() }
    }
}

fn add_gpu_time(
    call: &StreamCall,
    sharing: Sharing,
    costs: SpanCosts,
    tree: &Tree,
    ledgers: &mut Ledgers,
) {
    let StreamCall { ref place, weighing, entered_ns, exited_ns, queue, .. } = *call;
    let time = match call.time {
        Some(Ok(time)) => time,
        Some(Err(why)) if call.untimed.is_none() => {
            // The two events were on two threads' default streams.
            let why = if why == Untimed::NegativeTime && call.has_moved {
                Untimed::Migrated
            } else {
                why
            };
            return ledgers.of_call(place.path, |ledger| ledger.totals.add_untimed(place, why));
        }
        _ => return,
    };
    let has_events = call.timing == Some(Timing::Events);
    // Events cost the stream more than the host. That counts only as far as the stream fell behind,
    // beyond what even an idle one takes.
    let behind_ns = time.start_ns.map_or(u64::MAX, |ns| ns.saturating_sub(entered_ns));
    let fell_behind_ns =
        call.most_behind_ns.saturating_sub(behind_ns).saturating_sub(account::LATENCY_NS);
    let mut overhead_ns = call.spans_inside.map(|spans| spans * costs.to_caller_ns);
    overhead_ns[0] += fell_behind_ns.min(call.spans_inside[0] * costs.more_if_behind_ns);
    let measured = Measured {
        total_ns: time.ns,
        self_ns: time.ns.saturating_sub(call.inner_ns),
        overhead_ns,
        own_cost_ns: if has_events { costs.to_itself_ns } else { 0 },
        weighing,
        on_host_ns: (entered_ns, exited_ns),
        // The default streams wait for each other.
        stream: queue.context ^ queue.stream.max(Queue::LEGACY + 1),
    };
    ledgers.of_call(place.path, |ledger| {
        ledger.add_time(Clock::Gpu, place, &measured, tree);
        ledger.totals.add_stream_figures(place, &measured, time, call.amounts, call.boundaries > 0);
        ledger.streams_ns += sharing.added_ns;
        if sharing.shared_ns > 0 {
            let outer =
                sharing.outer.filter(|&outer| ledger.has(outer, tree) && tree[outer].is_shown);
            ledger.totals.add_shared(place, outer, sharing.shared_ns);
        }
        if !has_events {
            let ns = (time.ns as f64 * weighing.map_or(1.0, Weighing::in_trace)) as u64;
            ledger.work.add_traced(place, 0, [ns, 0]);
        }
    });
    if let Some(timeline) =
        ledgers.timeline.as_mut().filter(|_| place.path.resets() == ledgers.resets)
    {
        timeline.add_on_stream(place.row, tree[place.path.node()].device.unwrap_or(0), queue, time);
    }
}
