//! What happens inside the driver's calls: each is tied to the spans open on the calling thread.

use std::{cell::Cell, sync::Once};

use super::{
    allocations,
    launch_log::Launch,
    state::{self, CALLER, TOTALS},
};
use crate::{
    driver::cupti::{Allocation, CallKind, DriverCall, Listener, Record, Resource},
    source::clock,
    sync::lock,
};

thread_local! {
    /// No destructor, so it works during a thread's end and in exit handlers.
    static IN_PROGRESS: InProgress = const { InProgress {
        made_node: Cell::new(false),
        is_instantiating: Cell::new(false),
        blocking_calls: Cell::new(0),
        blocked_since_ns: Cell::new(0),
        freeing: Cell::new(None),
    } };
}

/// What this thread's driver call keeps from its entry to its exit.
struct InProgress {
    /// A call that makes a graph node is being captured, and does nothing now.
    made_node: Cell<bool>,
    is_instantiating: Cell<bool>,
    /// If one copy or wait makes another, the outer one alone is counted.
    blocking_calls: Cell<u32>,
    blocked_since_ns: Cell<u64>,
    freeing: Cell<Option<Allocation>>,
}

pub(super) struct Attribution;

impl Listener for Attribution {
    fn around(callback: &mut dyn FnMut()) {
        CALLER.get().into_iter().for_each(|caller| (caller.without_spans)(callback));
    }

    fn call_entered(call: &DriverCall) {
        IN_PROGRESS.with(|this| {
            this.made_node.set(false);
            match call.kind {
                CallKind::LaunchKernel | CallKind::LaunchGraph | CallKind::Fill => {
                    begin_launch(call)
                }
                CallKind::Copy => {
                    begin_launch(call);
                    this.begin_blocking();
                }
                CallKind::Synchronize => this.begin_blocking(),
                CallKind::Instantiate => this.is_instantiating.set(true),
                CallKind::Free => {
                    this.freeing.set(call.freed_address().and_then(allocations::begin_free))
                }
                CallKind::Allocate | CallKind::AllocatePitched | CallKind::AllocateFromPool => {}
            }
        });
    }

    fn call_exited(call: &DriverCall) {
        IN_PROGRESS.with(|this| {
            let took_effect = call.succeeded() && !this.made_node.get();
            match call.kind {
                CallKind::LaunchKernel | CallKind::LaunchGraph | CallKind::Fill => {
                    end_launch(call, took_effect);
                }
                CallKind::Copy => {
                    this.end_blocking(0);
                    end_launch(call, took_effect);
                }
                CallKind::Synchronize => this.end_blocking(1),
                CallKind::Instantiate => this.is_instantiating.set(false),
                CallKind::Free => {
                    this.freeing
                        .take()
                        .into_iter()
                        .for_each(|it| allocations::end_free(it, took_effect));
                }
                CallKind::Allocate | CallKind::AllocatePitched | CallKind::AllocateFromPool => {
                    call.allocated()
                        .filter(|_| took_effect)
                        .into_iter()
                        .for_each(allocations::allocated);
                }
            }
        });
    }

    fn resource_changed(resource: Resource) {
        match resource {
            Resource::NodeCreated(node) => IN_PROGRESS.with(|this| {
                this.made_node.set(true);
                // The nodes that an instantiation makes are not the work of the span around it.
                if !this.is_instantiating.get()
                    && let Some(stack) = CALLER.get().and_then(|caller| (caller.stack)())
                {
                    state::calls().graphs.captured(node, stack);
                }
            }),
            Resource::NodeCloned { node, original } => state::calls().graphs.cloned(node, original),
            Resource::NodeDestroyed(node) => state::calls().graphs.destroyed(node),
            Resource::ContextDestroyed(context) => allocations::context_destroyed(context),
        }
    }

    fn work_ended(records: &[Record]) {
        state::add_records(records);
    }

    fn buffer_ended(dropped: u64, read_clock: &dyn Fn() -> Option<u64>) {
        state::note_delivery(dropped, read_clock);
    }
}

fn begin_launch(call: &DriverCall) {
    let Some(caller) = CALLER.get() else { return };
    let (thread, at_ns) = caller.thread.map_or((0, 0), |thread| (thread() as u32, clock::now()));
    let launch =
        Launch { kind: call.kind, stack: (caller.stack)(), thread, at_ns, returned_in: None };
    let mut calls = state::calls();
    calls.log.begin(call.correlation(), launch);
    if calls.log.is_full() {
        drop(calls);
        state::catch_up(&mut lock(&TOTALS));
    }
}

fn end_launch(call: &DriverCall, took_effect: bool) {
    static FIRST: Once = Once::new();
    if took_effect {
        state::calls().log.confirm(call.correlation());
        FIRST.call_once(|| {
            CALLER.get().into_iter().for_each(|caller| (caller.after_first_launch)())
        });
    } else {
        state::calls().log.cancel(call.correlation());
    }
}

impl InProgress {
    fn begin_blocking(&self) {
        if self.blocking_calls.replace(self.blocking_calls.get() + 1) == 0 {
            self.blocked_since_ns.set(clock::now());
        }
    }

    fn end_blocking(&self, syncs: u64) {
        // A call that began before we listened has an exit and no entry.
        if self.blocking_calls.replace(self.blocking_calls.get().saturating_sub(1)) == 1
            && let Some(stack) = CALLER.get().and_then(|caller| (caller.stack)())
        {
            let blocked_ns = clock::now().saturating_sub(self.blocked_since_ns.get());
            state::calls().add_wait(stack, syncs, blocked_ns);
        }
    }
}
