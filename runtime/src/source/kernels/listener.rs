//! What happens inside the driver's calls: each is tied to the spans open on the calling thread.

use std::{cell::Cell, hash::BuildHasher, sync::Once};

use rustc_hash::FxBuildHasher;

use super::{
    allocations,
    flush::flush_soon,
    launches::Launch,
    stacks::{Place, Stack},
    state::{CALLER, CALLS, Change},
    totals,
};
use crate::{
    config::config,
    driver::cupti::{self, CallKind, DriverCall, Listener, Record},
    source::clock,
    stats::{CallPath, Queue, ThreadId},
    sync::lock,
};

/// If no record comes for this long, a launching thread empties the log itself.
const LONGEST_LOG: usize = 1 << 15;
/// Fewer than the window keeps, so that a quiet thread's records come in time to be put in order.
const RECORDS_FOR_A_FLUSH: usize = 25_000;

thread_local! {
    /// No destructor, so it works during a thread's end and in exit handlers.
    static IN_PROGRESS: InProgress = const { InProgress {
        made_node: Cell::new(false),
        is_using_graph: Cell::new(false),
        blocking_calls: Cell::new(0),
        blocked_since_ns: Cell::new(0),
        freeing: Cell::new(None),
    } };
}

/// What this thread's driver call keeps from its entry to its exit.
struct InProgress {
    /// A call that makes a graph node is being captured, and does nothing now.
    made_node: Cell<bool>,
    is_using_graph: Cell<bool>,
    /// If one copy or wait makes another, the outer one alone is counted.
    blocking_calls: Cell<u32>,
    blocked_since_ns: Cell<u64>,
    freeing: Cell<Option<allocations::Held>>,
}

pub(super) struct Attribution;

impl Listener for Attribution {
    fn around(callback: &mut dyn FnMut(bool)) {
        if let Some(caller) = CALLER.get() {
            (caller.without_spans)(callback);
        }
    }

    fn thread() -> u32 {
        CALLER.get().map_or(0, |caller| (caller.thread)())
    }

    fn call_entered(call: &DriverCall) {
        IN_PROGRESS.with(|this| {
            this.made_node.set(false);
            if call.kind.queues_work() {
                let at_ns = if config().keeps_timeline { clock::now() } else { 0 };
                log(Change::Began(Launch::new(call, place(), Self::thread(), at_ns)));
            }
            match call.kind {
                CallKind::Copy | CallKind::Synchronize => this.begin_blocking(),
                CallKind::Instantiate | CallKind::LaunchGraph => this.is_using_graph.set(true),
                CallKind::Free => {
                    this.freeing.set(call.freed_address().and_then(allocations::begin_free))
                }
                _ => {}
            }
        });
    }

    fn call_exited(call: &DriverCall) {
        IN_PROGRESS.with(|this| {
            let took_effect = call.succeeded() && !this.made_node.get();
            if call.kind.queues_work() {
                end_launch(call.correlation(), took_effect);
            }
            match call.kind {
                CallKind::Copy => this.end_blocking(0),
                CallKind::Synchronize => this.end_blocking(1),
                CallKind::Instantiate | CallKind::LaunchGraph => this.is_using_graph.set(false),
                CallKind::Free => allocations::end_free(this.freeing.take(), took_effect),
                _ => {
                    let stack = || place().unwrap_or_default().stack;
                    if let Some(allocation) = call.allocated().filter(|_| took_effect) {
                        allocations::allocated((allocation, stack()));
                    } else if let Some((device, bytes)) = call.refused() {
                        allocations::refused(device, bytes, stack());
                    }
                }
            }
        });
    }

    fn node_created(node: u64) {
        // The nodes that an instantiation or a launch announces are no work of the span around it.
        if !IN_PROGRESS.with(|this| this.is_using_graph.get()) {
            IN_PROGRESS.with(|this| this.made_node.set(true));
            if let Some(place) = place() {
                log(Change::NodeCaptured(node, place.stack));
            }
        }
    }

    fn node_cloned(node: u64, original: u64) {
        log(Change::NodeCloned { node, original });
    }

    fn context_destroyed(context: usize) {
        allocations::context_destroyed(context);
    }

    fn buffer_lent(open: usize) {
        flush_soon(Some(open));
    }

    fn work_ended(records: &[Record]) {
        let Some((mut totals, loans)) = totals::current().zip(cupti::loans(0)) else { return };
        for record in records {
            totals.add(record, loans.count);
        }
        totals.settle();
        totals.unflushed += records.len();
        if totals.unflushed >= RECORDS_FOR_A_FLUSH {
            totals.unflushed = 0;
            flush_soon(None);
        }
    }

    fn buffer_ended(dropped: u64, read_clock: &dyn Fn() -> Option<u64>) {
        // The thread can lose its core between the two clocks, so the quickest of three tries counts.
        let read_both = |_| {
            let before_ns = clock::now();
            let cupti_ns = read_clock()?;
            Some((clock::now().saturating_sub(before_ns), cupti_ns, before_ns))
        };
        let readings = (0..3).filter_map(read_both).min();
        let Some(mut totals) = totals::current() else { return };
        totals.ledgers.since_reset.lacks.dropped += dropped;
        // CUPTI does not say which launches they were of, so every measurement may lack them.
        for (_, sums) in totals.ledgers.measurements.values_mut() {
            sums.lacks.dropped += dropped;
        }
        if let Some((_, cupti_ns, host_ns)) = readings {
            totals.clocks.add(cupti_ns, host_ns);
        }
    }
}

/// Gives the stack of a counted call that begins inside `callers`.
pub(crate) fn call_opened(callers: Stack, path: CallPath, queue: Option<Queue>) -> Stack {
    let mut calls = lock(&CALLS);
    let stack = calls.stacks.push(callers, path);
    calls.log.push(Change::Opened(stack, queue.map(|it| FxBuildHasher.hash_one(it))));
    stack
}

pub(crate) fn call_closed(stack: Stack) {
    log(Change::Closed(stack));
}

/// Notes a thread's innermost span from now on.
pub(crate) fn turn(thread: ThreadId, to: Stack) {
    log(Change::Turned { thread: thread.0.get() as u32, to, at_ns: clock::now() });
}

fn place() -> Option<Place> {
    (CALLER.get()?.place)()
}

#[inline]
fn log(change: Change) {
    let mut calls = lock(&CALLS);
    match (calls.log.last_mut(), change) {
        (Some(Change::Began(last)), Change::Returned { id, buffers_lent }) if last.id == id => {
            last.buffers_lent = buffers_lent;
        }
        _ => calls.log.push(change),
    }
    if calls.log.len() >= LONGEST_LOG {
        drop(calls);
        drop(totals::current());
    }
}

fn end_launch(id: u32, took_effect: bool) {
    static FIRST: Once = Once::new();
    if !took_effect {
        return log(Change::Cancelled(id));
    }
    log(Change::Returned { id, buffers_lent: cupti::buffers_lent() });
    if let Some(caller) = CALLER.get() {
        FIRST.call_once(caller.after_first_launch);
    }
}

impl InProgress {
    fn begin_blocking(&self) {
        if self.blocking_calls.replace(self.blocking_calls.get() + 1) == 0 {
            self.blocked_since_ns.set(clock::now());
        }
    }

    fn end_blocking(&self, syncs: u32) {
        // A call that began before we listened has an exit and no entry.
        if self.blocking_calls.replace(self.blocking_calls.get().saturating_sub(1)) == 1
            && let Some(place) = place()
        {
            let blocked_ns = clock::now().saturating_sub(self.blocked_since_ns.get());
            log(Change::Waited { place, syncs, blocked_ns });
        }
    }
}
