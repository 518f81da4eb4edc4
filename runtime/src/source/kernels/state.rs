//! What the mode keeps, under two locks, so that a launch never waits while records are summed.
//!
//! The totals' lock is taken before the calls'. Neither is held during a call into CUPTI.

use std::sync::{LazyLock, OnceLock};

use super::{
    graphs::Graphs,
    launches::{Launch, Launches},
    list::grown_to,
    stacks::{Stack, Stacks},
    totals::Totals,
};
use crate::{
    driver::cupti::Record,
    source::clock,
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
    pub launches: Launches,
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

    /// The spans that a record belongs to, and its launch if we saw it. `None` if it is not wanted.
    fn owner_of(&mut self, record: &Record) -> Option<(Stack, Option<Launch>)> {
        let launch = self.launches.answer(record.correlation);
        let around_launch = launch.map_or(Some(Stack::EMPTY), |launch| launch.stack)?;
        let stack = match record.graph_node.and_then(|node| self.graphs.stack_of(node)) {
            Some(capture) => self.stacks.join(around_launch, capture),
            None => around_launch,
        };
        Some((stack, launch))
    }
}

pub(super) fn add_records(records: &[Record]) {
    let mut totals = lock(&TOTALS);
    let mut calls = calls();
    let owners = Vec::from_iter(records.iter().map(|record| calls.owner_of(record)));
    totals.frames.catch_up_with(&calls.stacks.frames);
    drop(calls);
    for (record, owner) in records.iter().zip(owners) {
        if let Some((stack, launch)) = owner {
            totals.add(record, stack, launch);
        }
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
