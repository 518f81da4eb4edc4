//! Builds a report of everything that has been measured.

use std::time::{Duration, Instant};

use super::{
    notes::{self, Circumstances},
    overhead,
};
use crate::{
    config::config,
    machine,
    os::copies,
    record::{
        CallHandle, Inside,
        collect::{GPU_LIMIT, collect, collect_inside, collect_without_driver, oldest_open_calls},
        switch,
    },
    report::{Memory, Note, OpenCall, Report, accounts::Accounts, model::RuntimeCopy},
    source::{
        clock, incidents,
        kernels::{self, Figures, Flush},
        memory,
    },
    stats::{
        grown_to,
        store::{self, Activity, Contents, MeasurementId},
    },
    sync::LOCK_LIMIT,
};

/// A lock is held for microseconds, unless its holder is stuck or has lost the processor.
const SHORT_LOCK_LIMIT: Duration = Duration::from_millis(500);
const BRIEF_GPU_LIMIT: Duration = Duration::from_secs(2);
/// Why there may be no snapshot.
pub(super) const STUCK: &str = "a thread that is stuck or was interrupted has the figures locked";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    ForGpu,
    /// Takes what has finished, and makes no slow driver call.
    No,
    /// For an exit that has interrupted the program, whose locks may never be freed.
    Briefly,
    /// Takes only what is in the store.
    WithoutDriver,
}

impl Wait {
    fn for_gpu(self) -> Duration {
        match self {
            Self::ForGpu => GPU_LIMIT,
            Self::Briefly => BRIEF_GPU_LIMIT,
            Self::No | Self::WithoutDriver => Duration::ZERO,
        }
    }

    fn for_lock(self) -> Duration {
        if self == Self::ForGpu { LOCK_LIMIT } else { SHORT_LOCK_LIMIT }
    }
}

pub(super) struct Snapshot {
    pub report: Report,
    pub activity: Activity,
}

/// If the figures cannot be read, the report has only a note that says so.
pub(crate) fn snapshot_for_program(wait: Wait, inside: &Inside) -> Report {
    snapshot(wait, false, false, inside).map_or_else(without_figures, |snapshot| snapshot.report)
}

fn without_figures() -> Report {
    let note = Note { kind: "unfinished".to_owned(), text: format!("No figures: {STUCK}.") };
    Report { notes: vec![note], ..Report::default() }
}

/// With the timeline, if one of the outputs shows it. During the exit, it is the last report.
pub(super) fn snapshot_for_outputs(wait: Wait, inside: &Inside) -> Option<Snapshot> {
    snapshot(wait, config().keeps_timeline, switch::is_exiting(), inside)
}

/// For a report that the program asks for. It is never the last, since the exit may follow.
pub(super) fn snapshot_for_report(inside: &Inside) -> Option<Snapshot> {
    snapshot(Wait::ForGpu, config().keeps_timeline, false, inside)
}

/// Gives `None` rather than a report that is empty only because the figures are locked.
fn snapshot(wait: Wait, with_timeline: bool, is_last: bool, inside: &Inside) -> Option<Snapshot> {
    let (began, gpu_limit, lock_limit) = (Instant::now(), wait.for_gpu(), wait.for_lock());
    // Events and CUPTI's records share one wait.
    let flush = match wait {
        Wait::No => Flush::WhatIsDone,
        Wait::WithoutDriver => Flush::Nothing,
        _ if is_last => Flush::LastUntil(began + gpu_limit),
        _ => Flush::WaitUntil(began + gpu_limit),
    };
    let uses_driver = wait != Wait::WithoutDriver;
    let stuck_threads = if uses_driver { collect(gpu_limit, lock_limit, inside) } else { 0 };
    let launched = kernels::collect(flush, None, with_timeline);
    let mut accounts = memory::accounts(matches!(wait, Wait::ForGpu | Wait::No), lock_limit);
    accounts.gpus = launched.as_ref().map(|it| it.gpus.clone()).unwrap_or_default();
    let mut wanted = launched.as_ref().map(Figures::paths_with_work).unwrap_or_default();
    for row in accounts.rows() {
        *grown_to(&mut wanted.rows, row) = true;
    }
    let (oldest, now_ns) = (oldest_open_calls(inside), clock::now());
    let contents = store::read(with_timeline, &wanted, lock_limit)?;
    if stuck_threads > 0 && contents.tables.functions.iter().all(|row| row.calls == 0) {
        return None;
    }
    let (activity, accounts) =
        (contents.activity, accounts.renumbered(&contents.tables.row_places));
    let open_calls = Vec::from_iter(oldest.into_iter().filter_map(|(started_ns, thread, path)| {
        let age_ns = now_ns.saturating_sub(started_ns);
        Some(OpenCall { path: contents.tables.rows_along(path)?, thread, age_ns, count: 0 })
    }));
    let mut report = Report { open_calls, ..build(contents, launched, wait, began, stuck_threads) };
    add_accounts(&mut report, accounts);
    Some(Snapshot { report, activity })
}

fn add_accounts(report: &mut Report, accounts: Accounts) {
    if accounts.memory.iter().any(|memory| memory.peak_bytes.is_some()) {
        for row in report.functions.iter_mut().filter(|row| row.launched.is_some()) {
            (row.held_bytes, row.held_at_peak_bytes) = (Some(0), Some(0));
        }
    }
    for holder in accounts.memory.iter().flat_map(|memory| &memory.holders) {
        let Some(row) = holder.function.map(|row| &mut report.functions[row]) else { continue };
        *row.held_bytes.get_or_insert(0) += holder.held_bytes;
        *row.held_at_peak_bytes.get_or_insert(0) += holder.held_at_peak_bytes;
    }
    report.gpus = accounts.gpus;
    report.find_late_device();
    report.memory = accounts.memory;
    report.failed_allocations = accounts.failed_allocations;
}

/// The report of the calls that were made inside `call`, which has been closed.
pub(crate) fn measurement(id: MeasurementId, call: CallHandle, inside: &Inside) -> Report {
    let began = Instant::now();
    let stuck_threads = collect_inside(call, inside);
    let launched = kernels::collect(Flush::WaitUntil(began + GPU_LIMIT), Some(id), false);
    let wanted = launched.as_ref().map(Figures::paths_with_work).unwrap_or_default();
    let contents = store::read_measurement(id, &wanted, LOCK_LIMIT);
    let Some(contents) = contents else { return without_figures() };
    let mut report = build(contents, launched, Wait::ForGpu, began, stuck_threads);
    report.notes.extend(notes::on_empty(&report));
    report
}

fn build(
    contents: Contents,
    launched: Option<Figures>,
    wait: Wait,
    began: Instant,
    stuck_threads: usize,
) -> Report {
    let tables = contents.tables;
    let mut report = Report {
        functions: tables.functions,
        tree: tables.tree,
        timeline: tables.timeline,
        machine: match wait {
            Wait::WithoutDriver => machine::describe_host(),
            _ => machine::describe(),
        },
        ..Report::default()
    };
    report.process.wall_ns = clock::now().saturating_sub(contents.since_ns);
    report.process.began_ns = (contents.since_ns > 0).then_some(contents.since_ns);
    report.add_missing_estimates();
    report.process.pid = std::process::id();
    report.process.rank = config().rank;
    report.process.program = machine::program_name();
    report.process.copy = copies::own().map(|own| RuntimeCopy {
        process_id: format!("{:016x}", own.process_id),
        number: own.number,
    });

    let pools = memory::pool_facts(wait == Wait::ForGpu, wait.for_lock());
    // The zeros of a pool that nothing allocates from say nothing about the program.
    for (device, _) in pools.iter().filter(|(_, facts)| !facts.was_used) {
        let rows = report.functions.iter_mut().filter(|row| row.device == Some(*device));
        rows.for_each(|row| row.memory = None);
    }
    drop_zeros_of_allocations(&mut report);
    let circumstances = Circumstances {
        incidents: incidents::so_far(),
        pools,
        open_calls: tables.open_calls,
        off_tree_calls: tables.off_tree_calls,
        stuck_threads,
        has_kernels: launched.is_some(),
        waited: wait.for_gpu().min(began.elapsed()),
    };
    report.notes = notes::write(&report.functions, &circumstances);
    report.notes.extend(overhead::notes(&report));
    match launched {
        Some(launched) => launched.write_into(&mut report, &tables.row_places, &tables.node_places),
        None => report.notes.extend(kernels::why_unavailable()),
    }
    report.notes.extend(notes::on_threads(&report));
    report
}

/// Zeros in every row mean an allocator that the kernels mode cannot see.
fn drop_zeros_of_allocations(report: &mut Report) {
    let is_zero = |memory: &Memory| memory.source == "allocations" && memory.peak_bytes == 0;
    if report.functions.iter().filter_map(|row| row.memory.as_ref()).all(is_zero) {
        report.functions.iter_mut().for_each(|row| row.memory = None);
    }
}

/// The calls so far, without the cost of a report and without a driver call. Gives `None` if they
/// are locked.
pub(super) fn activity(wait: Wait, inside: &Inside) -> Option<Activity> {
    let lock_limit = wait.for_lock();
    // Asked first, since each recorder would wait for the store in turn.
    store::activity(lock_limit)?;
    let stuck_threads = collect_without_driver(lock_limit, inside);
    store::activity(lock_limit).filter(|now| now.entered > 0 || stuck_threads == 0)
}
