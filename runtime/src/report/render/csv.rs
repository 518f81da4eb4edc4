//! A line for each row, in nanoseconds and bytes. An absent one is empty.

use super::{columns, escape::spreadsheet};
use crate::report::ranks::{Outlier, process_name};
use crate::report::sums::total;
use crate::report::view::{Line, Row, Value, View};
use crate::report::{Basis, Function, Launched, Times, Untimed};

type Field<T> = (&'static str, fn(&T) -> String);

const SITE: [Field<Function>; 7] = [
    ("name", |row| spreadsheet(&row.name)),
    ("label", |row| cell(row.label.as_deref().map(spreadsheet))),
    ("file", |row| spreadsheet(&row.file)),
    ("line", |row| row.line.to_string()),
    ("device", |row| cell(row.device)),
    ("stream", |row| cell(row.stream.map(|it| format!("{it:?}").to_lowercase()))),
    ("calls", |row| row.calls.to_string()),
];

/// Pairs each field's name with a function that reads it.
macro_rules! fields {
    ($($field:ident)*) => { [$((stringify!($field), |it| it.$field.to_string())),*] };
}

const TIMES: [Field<Times>; 8] =
    fields!(total_ns self_ns mean_ns min_ns max_ns p50_ns p95_ns p99_ns);
const LAUNCHED: [Field<Launched>; 16] = fields!(kernels kernel_ns h2d_count h2d_bytes h2d_ns
    d2h_count d2h_bytes d2h_ns d2d_count d2d_bytes d2d_ns memset_count memset_bytes memset_ns syncs
    blocked_ns);

/// A heading, and what a row has under it.
type Column<'a> = (String, Box<dyn Fn(&Row) -> String + 'a>);

pub(super) fn render(view: &View) -> String {
    let columns = all_columns(view);
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to memory cannot fail, and every record has the same length.
    let _ = writer.write_record(columns.iter().map(|(heading, _)| heading));
    for row in &view.rows {
        let _ = writer.write_record(columns.iter().map(|(_, cell)| cell(row)));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// A new column goes last, since a script may read them by position.
fn all_columns<'a>(view: &'a View) -> Vec<Column<'a>> {
    fn column<'a>(heading: impl ToString, cell: impl Fn(&Row) -> String + 'a) -> Column<'a> {
        (heading.to_string(), Box::new(cell))
    }
    let slowest = |row: &Row| Outlier::slowest(view.report, row.function);
    let mut all = Vec::from(SITE.map(|(key, field)| column(key, move |row| field(row.function))));
    for (prefix, clock) in ["gpu", "host"].into_iter().zip(Basis::CLOCKS) {
        all.push(column(format!("{prefix}_count"), move |row| {
            cell(clock.times(row.function).map(|it| it.count))
        }));
        all.extend(TIMES.map(|(key, field)| {
            column(format!("{prefix}_{key}"), move |row| {
                cell(clock.times(row.function).map(Times::exported).as_ref().map(field))
            })
        }));
    }
    all.push(column("memory_source", |row| {
        cell(row.function.memory.as_ref().map(|memory| spreadsheet(&memory.source)))
    }));
    all.extend(columns::OF_CSV.map(|(key, figure)| {
        column(key, move |row| cell(figure.value(view, Line::Row(row)).map(Value::exact)))
    }));
    all.extend([
        column("untimed", |row| total(row.function.untimed.values().copied()).to_string()),
        column("sampled_out", |row| row.function.untimed_for(Untimed::SampledOut).to_string()),
        column("marks", |row| Vec::from_iter(row.marks.iter().map(|it| it.name)).join(" + ")),
        column("slowest", move |row| cell(slowest(row).map(|it| process_name(it.member)))),
        column("slowest_ratio", move |row| cell(slowest(row).and_then(|it| it.ratio()))),
    ]);
    if view.basis == Basis::Kernel {
        all.extend(LAUNCHED.map(|(key, field)| {
            column(key, move |row| cell(row.function.launched.as_ref().map(field)))
        }));
        all.extend(LAUNCHED.map(|(key, field)| {
            column(format!("self_{key}"), move |row| {
                cell(row.function.self_launched.as_ref().map(field))
            })
        }));
        all.push(column("busy_ns", |row| cell(row.function.busy_ns)));
    }
    for (key, clock) in ["gpu_error_ns", "host_error_ns"].into_iter().zip(Basis::CLOCKS) {
        let error = move |row: &Row| {
            let estimated = clock.times(row.function)?.exported_estimate()?;
            (estimated.count > 0).then_some(estimated.error_ns)
        };
        if view.rows.iter().any(|row| error(row).is_some()) {
            all.push(column(key, move |row| cell(error(row))));
        }
    }
    for (key, figure) in columns::OF_CSV_IF_ANY {
        let value = move |row: &Row| figure.value(view, Line::Row(row));
        if view.rows.iter().any(|row| value(row).is_some()) {
            all.push(column(key, move |row| cell(value(row).map(Value::exact))));
        }
    }
    all
}

fn cell(figure: Option<impl ToString>) -> String {
    figure.map(|figure| figure.to_string()).unwrap_or_default()
}
