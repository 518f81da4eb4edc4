//! A line for each row, with figures as measured, in nanoseconds and bytes. An absent one is empty.

use super::escape::spreadsheet;
use crate::report::view::{Clock, Row, Slowest, View, process_name};
use crate::report::{Function, Launched, Memory, StreamChoice, Times, Untimed};

type Field<T> = (&'static str, fn(&T) -> String);

const SITE: [Field<Function>; 7] = [
    ("name", |row| spreadsheet(&row.name)),
    ("label", |row| cell(row.label.as_deref().map(spreadsheet))),
    ("file", |row| spreadsheet(&row.file)),
    ("line", |row| row.line.to_string()),
    ("device", |row| cell(row.device)),
    ("stream", |row| cell(row.stream.map(stream_name))),
    ("calls", |row| row.calls.to_string()),
];

const TIMES: [Field<Times>; 9] = [
    ("count", |times| times.count.to_string()),
    ("total_ns", |times| times.total_ns.to_string()),
    ("self_ns", |times| times.self_ns.to_string()),
    ("mean_ns", |times| times.mean_ns.to_string()),
    ("min_ns", |times| times.min_ns.to_string()),
    ("max_ns", |times| times.max_ns.to_string()),
    ("p50_ns", |times| times.p50_ns.to_string()),
    ("p95_ns", |times| times.p95_ns.to_string()),
    ("p99_ns", |times| times.p99_ns.to_string()),
];

const MEMORY: [Field<Memory>; 4] = [
    ("memory_source", |memory| spreadsheet(&memory.source)),
    ("peak_bytes", |memory| memory.peak_bytes.to_string()),
    ("growth_bytes", |memory| memory.growth_bytes.to_string()),
    ("retained_bytes", |memory| memory.retained_bytes.to_string()),
];

/// These columns are there only in the kernels mode.
const LAUNCHED: [Field<Launched>; 16] = [
    ("kernels", |work| work.kernels.to_string()),
    ("kernel_ns", |work| work.kernel_ns.to_string()),
    ("h2d_count", |work| work.h2d_count.to_string()),
    ("h2d_bytes", |work| work.h2d_bytes.to_string()),
    ("h2d_ns", |work| work.h2d_ns.to_string()),
    ("d2h_count", |work| work.d2h_count.to_string()),
    ("d2h_bytes", |work| work.d2h_bytes.to_string()),
    ("d2h_ns", |work| work.d2h_ns.to_string()),
    ("d2d_count", |work| work.d2d_count.to_string()),
    ("d2d_bytes", |work| work.d2d_bytes.to_string()),
    ("d2d_ns", |work| work.d2d_ns.to_string()),
    ("memset_count", |work| work.memset_count.to_string()),
    ("memset_bytes", |work| work.memset_bytes.to_string()),
    ("memset_ns", |work| work.memset_ns.to_string()),
    ("syncs", |work| work.syncs.to_string()),
    ("blocked_ns", |work| work.blocked_ns.to_string()),
];

const LAST: [&str; 7] =
    ["flops_per_s", "bytes_per_s", "untimed", "sampled_out", "marks", "slowest", "slowest_ratio"];

pub(super) fn render(view: &View) -> String {
    let mut headings = Vec::from(SITE.map(|(name, _)| name.to_owned()));
    headings.extend(
        ["gpu", "host"].iter().flat_map(|it| TIMES.map(|(name, _)| format!("{it}_{name}"))),
    );
    headings.extend(MEMORY.map(|(name, _)| name).into_iter().chain(LAST).map(str::to_owned));
    if view.report.is_of_kernels_mode() {
        headings.extend(
            ["", "self_"].iter().flat_map(|it| LAUNCHED.map(|(name, _)| format!("{it}{name}"))),
        );
        headings.push("busy_ns".to_owned());
    }

    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in std::iter::once(headings).chain(view.rows.iter().map(|row| cells(view, row))) {
        // Writing to memory cannot fail, and every record has the same length.
        let _ = writer.write_record(record);
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

fn cells(view: &View, row: &Row) -> Vec<String> {
    let function = row.function;
    let slowest = Slowest::of(view.report, function);
    let mut cells = Vec::from(SITE.map(|(_, field)| field(function)));
    for clock in Clock::BOTH {
        cells.extend(TIMES.map(|(_, field)| cell(clock.times(function).map(field))));
    }
    cells.extend(MEMORY.map(|(_, field)| cell(function.memory.as_ref().map(field))));
    cells.extend([
        cell(function.flops_per_s),
        cell(function.bytes_per_s),
        function.untimed.values().copied().fold(0, u64::saturating_add).to_string(),
        function.untimed_for(Untimed::SampledOut).to_string(),
        Vec::from_iter(row.marks.iter().map(|mark| mark.name())).join(" + "),
        cell(slowest.as_ref().map(|slowest| process_name(slowest.member))),
        cell(slowest.and_then(|slowest| slowest.ratio())),
    ]);
    if view.report.is_of_kernels_mode() {
        for work in [function.launched, function.self_launched] {
            cells.extend(LAUNCHED.map(|(_, field)| cell(work.as_ref().map(field))));
        }
        cells.push(cell(function.busy_ns));
    }
    cells
}

fn cell(figure: Option<impl ToString>) -> String {
    figure.map(|figure| figure.to_string()).unwrap_or_default()
}

fn stream_name(choice: StreamChoice) -> String {
    format!("{choice:?}").to_lowercase()
}
