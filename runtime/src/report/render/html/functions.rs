//! The sortable tables of functions, and the notes on them.

use super::super::{escape::html, units, words};
use super::{caption, class, name};
use crate::report::view::{Clock, Row, View};
use crate::report::{Memory, Times};

/// A cell's markup, and the number that it sorts by.
type Cell = Option<(String, f64)>;

pub(super) fn render(view: &View) -> String {
    let mut out: String = Clock::BOTH.map(|clock| table(view, clock)).concat();
    if view.rows.is_empty() && view.hidden_rows == 0 {
        out += &caption(words::NO_CALLS);
    }
    let remark = |remark: &words::Remark| {
        let symbol = html(&remark.symbol.unwrap_or('•').to_string());
        format!("<li><b>{symbol}</b><span>{}</span></li>\n", html(&remark.text))
    };
    let remarks: String = words::remarks(view).iter().map(remark).collect();
    if !remarks.is_empty() {
        out += &format!("<ul class=\"remarks\">\n{remarks}</ul>\n");
    }
    out
}

fn table(view: &View, clock: Clock) -> String {
    let rows = view.rows_on(clock);
    if rows.is_empty() {
        return String::new();
    }
    let cells = Vec::from_iter(rows.iter().map(|row| cells(view, row)));
    let has_figures = |&column: &usize| cells.iter().any(|row| row[column].1.is_some());
    let columns = Vec::from_iter((0..cells[0].len()).filter(has_figures));

    let mut out = caption(&words::section(view, clock));
    out +=
        &format!("<div class=\"scroll\"><table class=\"sortable {}\">\n<thead><tr>", class(clock));
    for heading in std::iter::once("function").chain(columns.iter().map(|&at| cells[0][at].0)) {
        out += &format!("<th><button type=\"button\">{heading}</button></th>");
    }
    out += "</tr></thead>\n<tbody>\n";
    for (row, cells) in rows.iter().zip(&cells) {
        out += &format!("<tr><td>{}", name(row.function));
        for mark in &row.marks {
            let (symbol, meaning) = (html(&mark.symbol().to_string()), html(mark.meaning()));
            out += &format!(" <abbr title=\"{}: {meaning}\">{symbol}</abbr>", mark.name());
        }
        out += "</td>";
        for &column in &columns {
            out += &match &cells[column].1 {
                Some((markup, value)) => format!("<td data-value=\"{value}\">{markup}</td>"),
                None => format!("<td class=\"absent\">{}</td>", units::ABSENT),
            };
        }
        out += "</tr>\n";
    }
    out + "</tbody></table></div>\n"
}

fn cells(view: &View, row: &Row) -> Vec<(&'static str, Cell)> {
    let (function, clock) = (row.function, row.clock());
    let cell = |unit: fn(u64) -> String, value: Option<u64>| value.map(|it| (unit(it), it as f64));
    let total = |clock: Clock| Some(row.estimate(clock)?.total_ns);
    let spread = |field: fn(&Times) -> u64| cell(units::time, clock.spread(function).map(field));
    let memory = |field: fn(&Memory) -> u64| {
        Some((words::memory(function, field)?, field(function.memory.as_ref()?) as f64))
    };
    let rate = |rate: Option<f64>, unit: f64| rate.map(|rate| (units::number(rate / unit), rate));
    let share = total(clock).and_then(|ns| view.share(clock, ns)).map(|share| {
        let bar = format!(
            "<span class=\"bar\"><span style=\"width:{:.1}%\"></span></span>",
            share * 100.0
        );
        (format!("{} {bar}", html(&units::percent(share))), share)
    });
    let device = function.device.filter(|_| view.has_several_devices());
    vec![
        ("device", cell(units::count, device.map(u64::from))),
        ("calls", cell(units::count, Some(function.calls))),
        ("untimed", cell(units::count, Some(row.untimed()).filter(|&calls| calls > 0))),
        ("GPU total", cell(units::time, total(Clock::Gpu))),
        ("host total", cell(units::time, total(Clock::Host).filter(|_| clock == Clock::Host))),
        ("share", share),
        ("self", cell(units::time, row.estimate(clock).and_then(|estimate| estimate.self_ns))),
        ("mean", cell(units::time, clock.times(function).map(|times| times.mean_ns))),
        ("p95", spread(|times| times.p95_ns)),
        ("max", spread(|times| times.max_ns)),
        ("host total", cell(units::time, total(Clock::Host).filter(|_| clock == Clock::Gpu))),
        ("peak mem", memory(|memory| memory.peak_bytes)),
        ("growth", memory(|memory| memory.growth_bytes)),
        ("TFLOP/s", rate(function.flops_per_s, 1e12)),
        ("GB/s", rate(function.bytes_per_s, 1e9)),
    ]
}
