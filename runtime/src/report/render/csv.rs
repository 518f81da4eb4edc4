//! A line for each row, in nanoseconds and bytes. An absent one is empty.

use std::num::NonZero;

use super::{columns, escape::spreadsheet};
use crate::report::ranks::{Outlier, process_name};
use crate::report::sums::total;
use crate::report::view::{Figure, Line, Row, Value, View};
use crate::report::{Basis, Launched, Times, Untimed};

type Field<T> = (&'static str, fn(&T) -> u64);

const CLOCKS: [(&str, Basis); 2] = [("gpu", Basis::Stream), ("host", Basis::Host)];

/// Pairs each field's name with a function that reads it.
macro_rules! fields {
    ($($field:ident)*) => { [$((stringify!($field), |it| it.$field)),*] };
}

const TIMES: [Field<Times>; 8] =
    fields!(total_ns self_ns mean_ns min_ns max_ns p50_ns p95_ns p99_ns);
const LAUNCHED: [Field<Launched>; 16] = fields!(kernels kernel_ns h2d_count h2d_bytes h2d_ns
    d2h_count d2h_bytes d2h_ns d2d_count d2d_bytes d2d_ns memset_count memset_bytes memset_ns syncs
    blocked_ns);
const LEFT_OUT: [Field<Times>; 2] = fields!(startup_ns overhead_ns);
const HOST_SPLIT: [Field<Launched>; 4] = fields!(launch_ns allocate_ns load_ns pageable_bytes);

/// A heading, and what a row has under it.
type Column<'a> = (String, Box<dyn Fn(&Row) -> Option<String> + 'a>);

fn column<'a, T: ToString>(key: impl ToString, of: impl Fn(&Row) -> Option<T> + 'a) -> Column<'a> {
    (key.to_string(), Box::new(move |row| Some(of(row)?.to_string())))
}

pub(super) fn render(view: &View) -> String {
    // A new column goes last, since a script may read them by position.
    let mut columns = fixed_columns(view);
    let is_filled = |(_, cell): &Column| view.rows.iter().any(|row| cell(row).is_some());
    columns.extend(optional_columns(view).into_iter().filter(is_filled));
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to memory cannot fail, and every record has the same length.
    let _ = writer.write_record(columns.iter().map(|(heading, _)| heading));
    for row in &view.rows {
        let _ = writer.write_record(columns.iter().map(|(_, cell)| cell(row).unwrap_or_default()));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

fn of_figure<'a>(view: &'a View, (key, figure): (&str, Figure)) -> Column<'a> {
    column(key, move |row| figure.value(view, Line::Row(row)).map(Value::exact))
}

fn fixed_columns<'a>(view: &'a View) -> Vec<Column<'a>> {
    let slowest = |row: &Row| Outlier::slowest(view.report, row.function);
    let mut all = vec![
        column("name", |row| Some(spreadsheet(&row.function.name))),
        column("label", |row| row.function.label.as_deref().map(spreadsheet)),
        column("file", |row| Some(spreadsheet(&row.function.file))),
        column("line", |row| Some(row.function.line)),
        column("device", |row| row.function.device),
        column("stream", |row| Some(format!("{:?}", row.function.stream?).to_lowercase())),
        column("calls", |row| Some(row.function.calls)),
    ];
    for (prefix, clock) in CLOCKS {
        all.push(column(format!("{prefix}_count"), move |it| {
            Some(clock.times(it.function)?.count)
        }));
        for (key, field) in TIMES {
            let figure = move |row: &Row| Some(field(&clock.times(row.function)?.exported()));
            all.push(column(format!("{prefix}_{key}"), figure));
        }
    }
    all.push(column("memory_source", |it| Some(spreadsheet(&it.function.memory.as_ref()?.source))));
    all.extend(columns::OF_CSV.map(|it| of_figure(view, it)));
    all.extend([
        column("untimed", |row| Some(total(row.function.untimed.values().copied()))),
        column("sampled_out", |row| Some(row.function.untimed_for(Untimed::SampledOut))),
        column("marks", |row| Some(Vec::from_iter(row.marks.iter().map(|it| it.name)).join(" + "))),
        column("slowest", move |row| Some(process_name(slowest(row)?.member))),
        column("slowest_ratio", move |row| slowest(row)?.ratio()),
    ]);
    if view.basis == Basis::Kernel {
        for (key, field) in LAUNCHED {
            all.push(column(key, move |row| row.function.launched.as_ref().map(field)));
        }
        for (key, field) in LAUNCHED {
            let figure = move |row: &Row| row.function.self_launched.as_ref().map(field);
            all.push(column(format!("self_{key}"), figure));
        }
        all.push(column("busy_ns", |row| row.function.busy_ns));
    }
    all
}

/// Each is there only if some row has the figure.
fn optional_columns<'a>(view: &'a View) -> Vec<Column<'a>> {
    let mut all = Vec::from(CLOCKS.map(|(prefix, clock)| {
        column(format!("{prefix}_error_ns"), move |row| {
            Some(clock.times(row.function)?.exported_estimate().filter(|it| it.count > 0)?.error_ns)
        })
    }));
    all.extend(columns::OF_CSV_IF_ANY.map(|it| of_figure(view, it)));
    for (prefix, clock) in CLOCKS {
        for (key, field) in LEFT_OUT {
            let figure = move |row: &Row| NonZero::new(field(clock.times(row.function)?));
            all.push(column(format!("{prefix}_{key}"), figure));
        }
    }
    for (key, field) in HOST_SPLIT {
        all.push(column(key, move |row| NonZero::new(field(&row.function.launched?))));
    }
    all
}
