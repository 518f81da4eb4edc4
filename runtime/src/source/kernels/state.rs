//! What the mode keeps, under two locks, so that a launch never waits while records are summed.
//!
//! The totals' lock is taken before the calls'. Neither is held during a call into CUPTI.

use std::sync::{LazyLock, OnceLock};

use super::{
    graphs::Graphs,
    launch_log::LaunchLog,
    stacks::{Stack, Stacks},
    totals::Totals,
};
use crate::{
    driver::cupti::Record,
    source::clock,
    stats::grown_to,
    sync::{Mutex, MutexGuard, lock},
};

/// What a driver callback needs from the layers above. None of these functions may call CUDA.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    /// The spans open on this thread or task, or `None` while recording is off.
    pub stack: fn() -> Option<Stack>,
    /// This thread's number, if a timeline is kept.
    pub thread: Option<fn() -> u64>,
    /// Runs a callback with spans off, since the program's allocator may be annotated.
    pub without_spans: fn(&mut dyn FnMut()),
    /// Called once work has been launched. By then CUDA and CUPTI have installed their exit handlers.
    pub after_first_launch: fn(),
}

pub(super) static CALLER: OnceLock<Caller> = OnceLock::new();
pub(super) static CALLS: LazyLock<Mutex<Calls>> = LazyLock::new(Mutex::default);
pub(super) static TOTALS: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);

/// What the program's own threads write.
#[derive(Default)]
pub(super) struct Calls {
    pub stacks: Stacks,
    pub log: LaunchLog,
    pub graphs: Graphs,
    /// By stack.
    pub waits: Vec<Waits>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Waits {
    pub syncs: u64,
    pub blocked_ns: u64,
}

pub(super) fn calls() -> MutexGuard<'static, Calls> {
    lock(&CALLS)
}

impl Calls {
    pub fn add_wait(&mut self, stack: Stack, syncs: u64, blocked_ns: u64) {
        let waits = grown_to(&mut self.waits, stack.index());
        waits.syncs += syncs;
        waits.blocked_ns += blocked_ns;
    }
}

/// Brings the totals' tables up to date with the program's threads. A record's launch is logged
/// before the record exists, so this comes before each batch.
pub(super) fn catch_up(totals: &mut Totals) {
    let mut calls = calls();
    calls.log.take(&mut totals.changes);
    totals.frames.catch_up_with(&calls.stacks.frames);
    drop(calls);
    for (correlation, change) in totals.changes.drain(..) {
        totals.launches.apply(correlation, change);
    }
}

pub(super) fn add_records(records: &[Record]) {
    let totals = &mut *lock(&TOTALS);
    catch_up(totals);
    // In a loop of their own, the look-ups' cache misses overlap.
    let launches = Vec::from_iter(records.iter().map(|it| totals.launches.answer(it.correlation)));
    for (record, launch) in records.iter().zip(launches) {
        // A launch that we did not see belongs to no span.
        let Some(mut stack) = launch.map_or(Some(Stack::EMPTY), |launch| launch.stack) else {
            continue;
        };
        if let Some(node) = record.graph_node {
            let Calls { stacks, graphs, .. } = &mut *calls();
            stack = graphs.stack_of(node).map_or(stack, |capture| stacks.join(stack, capture));
            totals.frames.catch_up_with(&stacks.frames);
        }
        totals.add(record, stack, launch);
    }
}

/// Takes what CUPTI says beside its records: how many it dropped, and the time on its clock.
pub(super) fn note_delivery(dropped: u64, read_clock: &dyn Fn() -> Option<u64>) {
    let keeps_timeline = CALLER.get().is_some_and(|caller| caller.thread.is_some());
    // The thread can lose its core between the two clocks, so the quickest of three tries counts.
    let read_both = |_| {
        let before_ns = clock::now();
        let cupti_ns = read_clock()?;
        Some((clock::now().saturating_sub(before_ns), cupti_ns, before_ns))
    };
    let readings = (0..3).filter(|_| keeps_timeline).filter_map(read_both).min();
    let mut totals = lock(&TOTALS);
    totals.dropped += dropped;
    if let Some((timeline, (_, cupti_ns, host_ns))) = totals.timeline.as_mut().zip(readings) {
        timeline.match_clocks(cupti_ns, host_ns);
    }
}
