//! Finds the spans that each record belongs to, and adds it to their sums.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    account::Account,
    clocks::Clocks,
    flush::flush_soon,
    graphs::Graphs,
    launches::Launches,
    names::{NameId, Names},
    spans::Spans,
    stacks::{Frames, MOST_STACKS, Stack},
    state::{CALLS, Calls, Change},
    sums::{Ledgers, Sums},
    timeline::{Entry, WorkTimeline},
    window::{Interval, Part, StreamKey},
};
use crate::{
    config::config,
    driver::cupti::{self, Record, WorkKind},
    stats::grown_to,
    sync::{LOCK_LIMIT, Mutex, MutexGuard, lock_within},
};

/// A kernel can seem to start before its launch, and the clocks drift apart between readings.
const CLOCK_SLACK_NS: u64 = 2_000_000;

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Totals {
    pub stacks: KnownStacks,
    pub launches: Launches,
    pub names: Names,
    pub ledgers: Ledgers,
    pub spans: Spans,
    pub clocks: Clocks,
    pub timeline: WorkTimeline,
    /// Whether the last flush has begun, which gives up on the work that has not ended.
    pub is_ending: bool,
    /// The records that have come since their number last caused a flush.
    pub unflushed: usize,
    graphs: Graphs,
    /// Empty between uses. It is kept to save allocating.
    changes: Vec<Change>,
}

/// A copy of the stacks, which can be read without the calls' lock.
#[derive(Default)]
pub(super) struct KnownStacks {
    pub frames: Frames,
    pub has_lost_callers: bool,
    joined: FxHashMap<[Stack; 3], Stack>,
}

impl KnownStacks {
    /// See [`Stacks::join`](super::stacks::Stacks::join).
    fn join(&mut self, outer: Stack, inner: Stack, except: Stack) -> Stack {
        if outer == Stack::EMPTY && except == Stack::EMPTY {
            return inner;
        }
        if let Some(&known) = self.joined.get(&[outer, inner, except]) {
            return known;
        }
        let Some(mut calls) = lock_within(&CALLS, LOCK_LIMIT) else { return outer };
        let stack = calls.stacks.join(outer, inner, except);
        self.frames.catch_up_with(&calls.stacks.frames);
        if self.joined.len() >= MOST_STACKS {
            self.joined.clear();
        }
        self.joined.insert([outer, inner, except], stack);
        stack
    }
}

/// The totals, up to date with all that the program's threads have logged. `None` if the holder of
/// a lock is stuck. The exit comes through here, also by way of a flush, so no wait is endless.
pub(super) fn current() -> Option<MutexGuard<'static, Totals>> {
    static TOTALS: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);
    /// After one wait in vain, the next callers do not wait: a flush comes here once for each buffer.
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let limit = if IS_STUCK.load(Relaxed) { Duration::ZERO } else { LOCK_LIMIT };
    let totals = lock_within(&TOTALS, limit).and_then(|mut totals| {
        totals.catch_up(lock_within(&CALLS, limit)?)?;
        Some(totals)
    });
    IS_STUCK.store(totals.is_none(), Relaxed);
    totals
}

impl Totals {
    /// Applies what the program's threads have logged. A launch is logged before its record can exist.
    fn catch_up(&mut self, mut calls: MutexGuard<'_, Calls>) -> Option<()> {
        let Self { stacks, launches, ledgers, graphs, spans, changes, .. } = self;
        std::mem::swap(&mut calls.log, changes);
        stacks.frames.catch_up_with(&calls.stacks.frames);
        stacks.has_lost_callers = calls.stacks.has_lost_callers;
        drop(calls);
        for change in changes.drain(..) {
            match change {
                Change::Began(mut launch) => {
                    launch.at_ns = if launch.at_ns == 0 { spans.latest_ns } else { launch.at_ns };
                    launches.begin(launch);
                }
                Change::Returned { id, buffers_lent } => {
                    launches.by_id.entry(id).and_modify(|it| it.buffers_lent = buffers_lent);
                }
                Change::Cancelled(id) => _ = launches.by_id.remove(&id),
                Change::Waited { place, syncs, blocked_ns } => {
                    ledgers.visit(place, true, |sums, around| {
                        let stack = stacks.join(Stack::EMPTY, place.stack, around);
                        let work = grown_to(&mut sums.by_stack, stack.index());
                        work.syncs += u64::from(syncs);
                        work.blocked_ns += blocked_ns;
                    })
                }
                Change::Turned { thread, to, at_ns } => {
                    spans.turn(thread, stacks.frames.row(to), at_ns)
                }
                Change::Opened(stack, queue) => spans.open(stack, queue, &stacks.frames),
                Change::Closed(stack) => spans.close(stack, &stacks.frames),
                Change::NodeCaptured(node, stack) => graphs.insert(node, Some(stack)),
                Change::NodeCloned { node, original } => {
                    let stack = graphs.stack_of(original);
                    graphs.insert(node, stack);
                }
            }
        }
        if launches.is_full() {
            launches.make_room(&cupti::loans(0)?, ledgers);
        }
        if spans.needs_room() {
            let loans = cupti::loans(0)?;
            let awaited = launches.by_id.values().filter(|it| it.may_get_record_from(&loans));
            let oldest_ns = awaited.map(|it| it.at_ns).fold(spans.latest_ns, u64::min);
            let complete_ns = self.clocks.to_cupti(oldest_ns).saturating_sub(CLOCK_SLACK_NS);
            ledgers.since_reset.complete_until(complete_ns, &stacks.frames);
            self.settle();
            flush_soon(None);
        }
        Some(())
    }

    /// Shares out the idle time between the work that has left the window, and makes room for spans.
    pub fn settle(&mut self) {
        let account = &mut self.ledgers.since_reset.overlaps.account;
        if account.latest_ns > account.settled_ns || self.spans.needs_room() {
            account.settle(&self.spans, &self.clocks);
            self.spans.make_room(self.clocks.to_host(account.settled_ns).unwrap_or(0));
        }
        for (_, sums) in self.ledgers.measurements.values_mut() {
            sums.overlaps.account = Account::default();
        }
    }

    /// Adds a record that came with this many `buffers` out.
    pub fn add(&mut self, record: &Record, buffers: usize) {
        let launch = self.launches.answer(record.correlation);
        let Self { stacks, ledgers, graphs, .. } = self;
        // A launch that we did not see belongs to no span.
        let place = launch.map(|launch| launch.place).unwrap_or_default();
        let is_since_reset = launch.is_none_or(|launch| launch.is_since_reset);
        let Some((start_ns, end_ns)) = record.ran_ns else {
            let was_cut_short = self.is_ending || cupti::failure().is_some();
            return ledgers.visit(place, is_since_reset, |Sums { lacks, .. }, _| {
                *if was_cut_short { &mut lacks.unended } else { &mut lacks.untimed } += 1;
            });
        };
        let capture: Option<Option<Stack>> = record.graph_node.map(|node| graphs.stack_of(node));
        let was_forgotten = launch.is_none() && self.launches.has_forgotten
            || capture == Some(None) && graphs.has_forgotten;
        let stack =
            capture.flatten().map_or(place.stack, |it| stacks.join(place.stack, it, Stack::EMPTY));

        let (part, name, transfer) = match record.kind {
            WorkKind::Kernel { mangled_name: it } => (Part::of_kernel(it), self.names.id(it), None),
            WorkKind::Transfer { transfer, bytes, .. } => {
                (Part::Copy, NameId::OTHERS, Some((transfer, bytes)))
            }
        };
        let (device, context) = (record.device as u16, record.context as u16);
        let stream = StreamKey { device, context, stream: record.stream };
        let interval = Interval { start_ns, end_ns, stream, stack, part, name };
        ledgers.visit(place, is_since_reset, |sums, around| {
            let stack = stacks.join(Stack::EMPTY, stack, around);
            sums.add(record.kind, Interval { stack, ..interval }, buffers, &stacks.frames);
            sums.lacks.forgotten += u64::from(was_forgotten);
            if let Some(captured_in) = capture.flatten() {
                let launched_in = stacks.join(Stack::EMPTY, place.stack, around);
                sums.replays.add(record.correlation, captured_in, launched_in, &stacks.frames);
            }
        });
        if !is_since_reset {
            let unrecorded = Interval { part: Part::Unrecorded, stack: Stack::EMPTY, ..interval };
            ledgers.since_reset.put_in_order(unrecorded, buffers, &stacks.frames);
        }
        if config().keeps_timeline && is_since_reset {
            let launch = launch.map(|launch| (place.stack, launch.thread, launch.at_ns));
            self.timeline.push(Entry { interval, transfer, launch });
        }
    }

    /// Forgets the work launched so far, even if it has not yet run. Graphs keep their spans.
    pub fn reset(&mut self) {
        for launch in self.launches.by_id.values_mut() {
            launch.is_since_reset = false;
        }
        self.ledgers.since_reset = Sums::default();
        self.spans.reset();
        self.timeline = WorkTimeline::default();
    }
}
