//! Builds a report of everything that has been measured.

use std::time::Duration;

use super::notes::{self, Circumstances};
use crate::{
    config::config,
    machine,
    record::{
        Inside,
        collect::{GPU_LIMIT, collect},
    },
    report::Report,
    source::{clock, incidents, memory},
    stats::store::{self, Activity},
    sync::LOCK_LIMIT,
};

/// A lock is held for microseconds, unless its holder is stuck or has lost the processor.
const SHORT_LOCK_LIMIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    ForGpu,
    /// Takes what has finished, and makes no slow driver call.
    No,
}

pub(crate) fn snapshot(wait: Wait, with_timeline: bool, inside: &Inside) -> (Report, Activity) {
    let (gpu_limit, lock_limit) = match wait {
        Wait::ForGpu => (GPU_LIMIT, LOCK_LIMIT),
        Wait::No => (Duration::ZERO, SHORT_LOCK_LIMIT),
    };
    let stuck_threads = collect(gpu_limit, lock_limit, inside);
    let contents = store::read(with_timeline, LOCK_LIMIT).unwrap_or_default();
    let tables = contents.tables;

    let mut report = Report {
        functions: tables.functions,
        tree: tables.tree,
        timeline: tables.timeline,
        resets: contents.resets.into(),
        machine: machine::describe(),
        ..Report::default()
    };
    report.process.wall_ns = clock::now().saturating_sub(contents.since_ns);
    report.process.pid = std::process::id();
    report.process.rank = config().rank;
    report.process.program = machine::program_name();

    let pools = memory::pool_facts(wait == Wait::ForGpu, lock_limit);
    // The zeros of a pool that nothing allocates from say nothing about the program.
    for (device, _) in pools.iter().filter(|(_, facts)| !facts.was_used) {
        let rows = report.functions.iter_mut().filter(|row| row.device == Some(*device));
        rows.for_each(|row| row.memory = None);
    }
    let circumstances = Circumstances {
        incidents: incidents::so_far(),
        pools,
        open_calls: tables.open_calls,
        off_tree_calls: tables.off_tree_calls,
        stuck_threads,
        waited: gpu_limit,
    };
    report.notes = notes::write(&report.functions, &circumstances);
    (report, contents.activity)
}

/// The calls so far, without the cost of a report.
pub(super) fn activity(inside: &Inside) -> Activity {
    collect(Duration::ZERO, LOCK_LIMIT, inside);
    store::activity(LOCK_LIMIT).unwrap_or_default()
}
