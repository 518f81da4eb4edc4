//! Builds a report of everything that has been measured.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::{
    kernel_notes,
    notes::{self, Circumstances},
    overhead,
};
use crate::{
    config::config,
    machine,
    os::copies,
    record::{
        Inside,
        collect::{self, Request, Wait},
        paths::{PATHS, RowKey},
        switch,
    },
    registry::{self, Site},
    report::{Function, Memory, Note, Report, StreamChoice, model::RuntimeCopy},
    source::{incidents, memory, records},
    stats::{Activity, Figures},
    sync::lock_within,
};

/// Why there may be no snapshot.
pub(super) const STUCK: &str = "a thread that is stuck or was interrupted has the figures locked";

pub(super) struct Snapshot {
    pub report: Report,
    pub activity: Activity,
}

const WHOLE: Request =
    Request { wait: Wait::ForGpu, measurement: 0, with_timeline: false, is_last: false };

/// If the figures cannot be read, the report has only a note that says so.
pub(crate) fn snapshot_for_program(wait: Wait, inside: &Inside) -> Report {
    snapshot(Request { wait, ..WHOLE }, inside)
        .map_or_else(without_figures, |snapshot| snapshot.report)
}

fn without_figures() -> Report {
    let note = Note { kind: "unfinished".to_owned(), text: format!("No figures: {STUCK}.") };
    Report { notes: vec![note], ..Report::default() }
}

/// With the timeline, if one of the outputs shows it. During the exit, it is the last report.
pub(super) fn snapshot_for_outputs(wait: Wait, inside: &Inside) -> Option<Snapshot> {
    let is_last = switch::is_exiting() && wait != Wait::No;
    snapshot(Request { wait, with_timeline: config().keeps_timeline, is_last, ..WHOLE }, inside)
}

/// For a report that the program asks for. It is never the last, since the exit may follow.
pub(super) fn snapshot_for_report(inside: &Inside) -> Option<Snapshot> {
    snapshot(Request { with_timeline: config().keeps_timeline, ..WHOLE }, inside)
}

/// The report of the calls of a measurement, which has ended.
pub(crate) fn measurement(measurement: u32, inside: &Inside) -> Report {
    let Some(Snapshot { mut report, .. }) = snapshot(Request { measurement, ..WHOLE }, inside)
    else {
        return without_figures();
    };
    report.notes.extend(notes::on_empty(&report));
    report
}

/// Gives `None` rather than a report that is empty only because the figures are locked.
fn snapshot(request: Request, inside: &Inside) -> Option<Snapshot> {
    let (began, wait) = (Instant::now(), request.wait);
    let (figures, activity) = collect::figures(request, inside)?;
    let Figures { mut report, row_places, open_calls, off_tree_calls, traced_ns, lacks } = figures;
    let rows = lock_within(&PATHS, wait.for_lock())?.rows.clone();
    name_rows(
        &mut report,
        row_places.into_iter().zip(rows).filter_map(|(place, key)| Some((place?, key))),
    );

    report.machine =
        if wait == Wait::WithoutDriver { machine::describe_host() } else { machine::describe() };
    report.process.pid = std::process::id();
    report.process.rank = config().rank;
    report.process.program = machine::program_name();
    report.process.traced_ns = traced_ns.filter(|_| records::session().is_some());
    report.process.copy = copies::own().map(|own| RuntimeCopy {
        process_id: format!("{:016x}", own.process_id),
        number: own.number,
    });

    // Zeros in every row of a device mean an allocator that we do not see.
    let pools = memory::pool_facts(wait.for_lock());
    let is_unused = |row: &Function| {
        pools.iter().any(|(device, facts)| !facts.was_used && row.device == Some(*device))
    };
    let is_zero = |memory: &Memory| memory.source == "allocations" && memory.peak_bytes == 0;
    let are_all_zero = report.functions.iter().filter_map(|row| row.memory.as_ref()).all(is_zero);
    for row in &mut report.functions {
        let is_of_unused_pool = is_unused(row);
        row.memory.take_if(|memory| are_all_zero || is_of_unused_pool && memory.source == "pool");
    }
    let circumstances = Circumstances {
        incidents: incidents::so_far(),
        pools,
        open_calls,
        off_tree_calls,
        has_kernels: report.kernels.is_some(),
        is_all_traced: report.kernels.is_some() && report.process.traced_ns.is_none(),
        waited: wait.for_gpu().min(began.elapsed()),
    };
    report.notes = notes::write(&report.functions, &circumstances);
    report.notes.extend(overhead::notes(&report));
    kernel_notes::add(&mut report, lacks, request.is_last);
    report.notes.extend(notes::on_threads(&report));
    report.find_late_device();
    Some(Snapshot { report, activity })
}

/// Names the rows that have these indices, and adds one for each site that has none.
fn name_rows(report: &mut Report, keys: impl Iterator<Item = (usize, RowKey)>) {
    let name = |row: &mut Function, site: &Site| {
        (row.name, row.file, row.line, row.in_impl) =
            (site.name(), site.file.to_owned(), site.line, site.impl_header());
    };
    let mut shown: FxHashSet<usize> = FxHashSet::default();
    for (index, RowKey { site, label, .. }) in keys {
        let row = &mut report.functions[index];
        name(row, site);
        row.label = site.labels.text(label).map(str::to_owned);
        if row.stream == Some(StreamChoice::Guessed) {
            row.argument_types =
                site.argument_types.get().into_iter().flatten().map(|&it| it.to_owned()).collect();
        }
        shown.insert(site.id());
    }
    let mut idle: Vec<&Site> =
        registry::sites().filter(|site| !shown.contains(&site.id())).collect();
    idle.sort_by_key(|site| (site.file, site.line));
    for site in idle {
        let mut row = Function::default();
        name(&mut row, site);
        report.functions.push(row);
    }
}
