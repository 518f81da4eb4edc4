//! Writes what some threads and devices did as records, and plays those to the reader.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    report::{Function, Report, StreamChoice},
    sampler::Random,
    stats::*,
};

/// The thread that launched some work, and when that call began and returned.
type LaunchCall = (usize, u64, u64);

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
/// CUPTI's clock is this far ahead of the host's.
const OFFSET_NS: u64 = 1 << 60;

#[derive(Default)]
struct Thread {
    /// Each with when it is written, and its own time.
    records: Vec<(u64, u64, Record)>,
    open: Vec<(CallId, NodeId)>,
    sleeps: Vec<(u64, u64)>,
}

/// Each thread's steps must be written in order of time.
#[derive(Default)]
pub struct Script {
    tree: Tree,
    rows: Vec<(String, u16)>,
    kernels: Vec<String>,
    threads: Vec<Thread>,
    work: Vec<(Work, Option<LaunchCall>)>,
    /// The GPU times of the calls with events.
    times: BTreeMap<CallId, StreamTime>,
    calls: u64,
    launches: u32,
    pub is_traced: bool,
    pub costs: SpanCosts,
}

/// How the reader gets the records.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The time between its rounds, and the most by which a record comes after its work has ended.
    pub round_ns: u64,
    pub delay_ns: u64,
    /// There is a report after one round in this many, and one at the end.
    pub reports_every: Option<u64>,
    pub seed: u64,
}

impl Pace {
    pub const STEADY: Self = Self { round_ns: MS, delay_ns: 20 * MS, reports_every: None, seed: 1 };
}

pub fn stream(device: u16, number: u32) -> TracedStream {
    TracedStream { context: device.into(), number }
}

fn index_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|it| *it == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Thread {
    fn ran_ns(&self, at_ns: u64) -> u64 {
        at_ns
            - self.sleeps.iter().map(|&(from, to)| to.min(at_ns).saturating_sub(from)).sum::<u64>()
    }
}

impl Script {
    /// With records on from time 0.
    pub fn traced() -> Self {
        let mut script = Self { is_traced: true, ..Self::default() };
        script.write(0, 0, Record::Tracing(true));
        script
    }

    fn thread(&mut self, index: usize) -> &mut Thread {
        let thread = grown_to(&mut self.threads, index);
        if thread.records.is_empty() {
            thread
                .records
                .extend([(0, 0, Record::Thread(index as u32 + 1)), (0, 0, Record::Ran(0))]);
        }
        thread
    }

    pub fn write(&mut self, thread: usize, at_ns: u64, record: Record) {
        self.thread(thread).records.push((at_ns, at_ns, record));
    }

    /// The innermost open call of a thread.
    pub fn innermost(&mut self, thread: usize) -> (CallId, NodeId) {
        self.thread(thread).open.last().copied().unwrap_or((CallId::NONE, ROOT))
    }

    pub fn depth(&mut self, thread: usize) -> usize {
        self.thread(thread).open.len()
    }

    pub fn enter(&mut self, thread: usize, at_ns: u64, name: &str, on: TracedStream) {
        let (caller, from) = self.innermost(thread);
        let device = on.context as u16;
        let row = index_in(&mut self.rows, (name.to_owned(), device)) as u32;
        let (node, repeats_node) = self.tree.descend(from, (row, Some(device)), false);
        self.calls += 1;
        let slot = 1 + 256 * thread + self.depth(thread);
        let call = CallId(self.calls * CallId::SLOTS + slot as u64);
        self.thread(thread).open.push((call, node));
        let queue = Queue { stream: 16 + on.number as usize, context: device.into(), thread: 0 };
        self.write(thread, at_ns, Record::OnStream(Stream { queue, traced: [on; 2] }));
        let entry = Entry {
            call,
            caller,
            path: CallPath::new(node, repeats_node, 0, 0),
            choice: Some(StreamChoice::Explicit),
            timing: Ok(if self.is_traced { Timing::Records } else { Timing::Events }),
            follows_memory: self.is_traced,
        };
        self.write(thread, at_ns, Record::Entered(entry));
    }

    pub fn exit(&mut self, thread: usize, at_ns: u64) {
        let (call, _) = self.thread(thread).open.pop().unwrap();
        let back_in = self.innermost(thread).1;
        self.write(thread, at_ns, Record::Exited(exit(call, back_in)));
    }

    /// Ends a call whose events the stream reached at these times.
    pub fn exit_timed(&mut self, thread: usize, at_ns: u64, (start_ns, end_ns): (u64, u64)) {
        let time =
            StreamTime { start_ns: Some(start_ns), is_start_sure: true, ns: end_ns - start_ns };
        let call = self.innermost(thread).0;
        self.times.insert(call, time);
        self.exit(thread, at_ns);
    }

    pub fn sleep(&mut self, thread: usize, from_ns: u64, to_ns: u64) {
        self.thread(thread).sleeps.push((from_ns, to_ns));
        let ran_ns = self.thread(thread).ran_ns(from_ns);
        [from_ns, to_ns].into_iter().for_each(|ns| self.write(thread, ns, Record::Ran(ran_ns)));
    }

    /// A driver call that queues nothing.
    pub fn call(&mut self, thread: usize, part: HostPart, from_ns: u64, to_ns: u64) {
        let owner = Owner { node: self.innermost(thread).1, measurement: 0 };
        self.write(thread, to_ns, Record::Called(owner, part, to_ns - from_ns));
    }

    pub fn kernel(&mut self, name: &str, on: TracedStream, start_ns: u64, end_ns: u64) -> Work {
        let (id, communicates) =
            (index_in(&mut self.kernels, name.to_owned()), name.starts_with("nccl"));
        let kind =
            WorkKind::Kernel { name: NameId(id as u16), communicates, grid: [1; 3], block: [1; 3] };
        work(kind, on, start_ns, end_ns)
    }

    /// With `is_outermost` the call's own time counts, and that of a copy as a wait.
    pub fn launch(
        &mut self,
        thread: usize,
        (kind, is_outermost): (LaunchKind, bool),
        (began_ns, returned_ns): (u64, u64),
        all: impl IntoIterator<Item = Work>,
    ) {
        self.launches += 1;
        let (id, owner) = (self.launches, Owner { node: self.innermost(thread).1, measurement: 0 });
        let launch = Launch { id, kind, owner, is_counted: true, is_outermost, returned_ns };
        self.thread(thread).records.push((returned_ns, began_ns, Record::Launched(launch)));
        let launched = Some((thread, began_ns, returned_ns));
        self.work.extend(all.into_iter().map(|work| (Work { launch: id, ..work }, launched)));
    }

    /// Work that was launched before anyone listened.
    pub fn add_earlier(&mut self, work: Work) {
        self.launches += 1;
        self.work.push((Work { launch: self.launches, ..work }, None));
    }

    pub fn report(&self) -> Report {
        self.play(Pace::STEADY).pop().unwrap()
    }

    pub fn play(&self, pace: Pace) -> Vec<Report> {
        let (mut reader, mut random) = (Reader::new(false, self.is_traced), Random(pace.seed));
        reader.tree.catch_up_with(&self.tree);
        reader.costs = self.costs;
        reader.compare_clocks(OFFSET_NS, 0);
        let mut undelivered = Vec::from_iter(self.work.iter().map(|&(work, launch)| {
            let delay_ns = (random.fraction() * pace.delay_ns as f64) as u64;
            (work.end_ns.max(launch.map_or(0, |it| it.2)) + delay_ns, work, launch)
        }));
        // Nothing says that such work is coming, so it must be there from the start.
        undelivered.iter_mut().filter(|it| it.2.is_none()).for_each(|it| it.0 = 0);
        let mut unread = Vec::from_iter(self.threads.iter().map(|thread| &thread.records[..]));
        let (mut reports, mut now_ns) = (Vec::new(), 0);
        for round in 1.. {
            now_ns += pace.round_ns;
            self.read_until(now_ns, &mut unread, &mut reader);
            let arrived =
                undelivered.extract_if(.., |it| it.0 <= now_ns).map(|(_, work, _)| Work {
                    start_ns: work.start_ns + OFFSET_NS,
                    end_ns: work.end_ns + OFFSET_NS,
                    ..work
                });
            reader.receive(&Vec::from_iter(arrived), false, now_ns);

            let mut oldest: BTreeMap<usize, u64> = BTreeMap::new();
            for (thread, began_ns, _) in undelivered.iter().filter_map(|it| it.2) {
                oldest.entry(thread).or_insert(began_ns);
            }
            let buffers = Vec::from_iter(oldest.into_iter().map(|(thread, lent_ns)| Buffer {
                thread: Some(thread as u32 + 1),
                lent_ns,
                filled_ns: u64::MAX,
            }));
            let in_call =
                Vec::from_iter(unread.iter().enumerate().filter_map(|(thread, records)| {
                    let began_ns = match *records.first()? {
                        (_, began_ns, Record::Launched(_)) => began_ns,
                        (_, to_ns, Record::Called(_, _, ns)) => to_ns - ns,
                        _ => return None,
                    };
                    (began_ns <= now_ns).then_some((thread, began_ns))
                }));
            for (index, thread) in self.threads.iter().enumerate() {
                // A sleep of under 5 µs goes unseen, so this must not cut one off.
                let is_far = unread[index].first().is_none_or(|next| next.0 > now_ns + 5 * US);
                if reader.is_quiet(index, now_ns - 5 * US)
                    && is_far
                    && in_call.iter().all(|it| it.0 != index)
                {
                    reader.read(index, now_ns, &Record::Ran(thread.ran_ns(now_ns)));
                }
            }
            let is_last = undelivered.is_empty() && unread.iter().all(|it| it.is_empty());
            let is_reported = is_last || pace.reports_every.is_some_and(|every| round % every == 0);
            let urgency = if is_reported { Urgency::Report } else { Urgency::Routine };
            reader.advance(Progress { now_ns, buffers: &buffers, in_call: &in_call, urgency });
            if is_reported {
                reports.push(self.named(&mut reader, now_ns));
            }
            if is_last {
                break;
            }
        }
        reports
    }

    fn read_until(&self, now_ns: u64, unread: &mut [&[(u64, u64, Record)]], reader: &mut Reader) {
        loop {
            let heads =
                unread.iter().enumerate().filter_map(|(index, all)| Some((all.first()?, index)));
            let written = heads.filter(|(head, _)| head.0 <= now_ns);
            let Some((&(_, at_ns, record), thread)) = written.min_by_key(|(head, _)| head.1) else {
                return;
            };
            unread[thread] = &unread[thread][1..];
            if let (Some(ticket), Record::Exited(exit)) =
                (reader.read(thread, at_ns, &record), record)
            {
                reader.timed(ticket, Ok(self.times[&exit.call]));
            }
        }
    }

    fn named(&self, reader: &mut Reader, now_ns: u64) -> Report {
        let name_of = |id: NameId| Arc::from(self.kernels[usize::from(id.0)].as_str());
        let Figures { mut report, row_places, lacks, .. } =
            reader.figures(0, &[], now_ns, &name_of).unwrap();
        assert_eq!([lacks.unanswered, lacks.bad, lacks.uncounted_ns, lacks.guessed_ns], [0; 4]);
        for (place, (name, _)) in row_places.into_iter().zip(&self.rows) {
            place.into_iter().for_each(|place| report.functions[place].name.clone_from(name));
        }
        report
    }
}

pub fn exit(call: CallId, back_in: NodeId) -> Exit {
    let [is_dropped, has_panicked, has_moved] = [false; 3];
    Exit { call, back_in, untimed: None, is_dropped, has_panicked, has_moved, is_enclosed: true }
}

pub fn work(kind: WorkKind, stream: TracedStream, start_ns: u64, end_ns: u64) -> Work {
    Work { launch: 0, kind, start_ns, end_ns, device: stream.context as u16, stream, graph_node: 0 }
}

pub fn transfer(transfer: Transfer, bytes: u64) -> WorkKind {
    WorkKind::Transfer { transfer, count: 1, bytes, is_pageable: false }
}

#[track_caller]
pub fn row<'a>(report: &'a Report, name: &str) -> &'a Function {
    report.functions.iter().find(|row| row.name == name).expect(name)
}

/// A device's time without work, by the name of the function that it went to.
pub fn causes(report: &Report, device: u32) -> BTreeMap<String, u64> {
    let gpu = report.gpus.iter().find(|gpu| gpu.device == device).unwrap();
    let mut all = BTreeMap::from([("(outside)".to_owned(), gpu.idle_outside_ns)]);
    for cause in &gpu.idle_during {
        *all.entry(report.functions[cause.function].name.clone()).or_default() += cause.ns;
    }
    all.retain(|_, ns| *ns > 0);
    all
}
