//! The sortable tables of functions, and the notes on them.

use std::collections::HashMap;

use super::super::{escape::html, kernels::busy_percent, screen::Top, units, words};
use super::markup::{caption, class, name, searchable};
use crate::report::derived::Site;
use crate::report::view::{Clock, Load, Row, View};
use crate::report::{Memory, Times};

/// A cell's markup, and the number that it sorts by.
type Cell = Option<(String, f64)>;

/// `by_site` is `view` with its labels rolled up.
pub(super) fn render(by_site: &View, view: &View) -> String {
    let mut out: String = Clock::BOTH.map(|clock| table(by_site, view, clock)).concat();
    out += "<p id=\"nothing\" class=\"caption\" hidden>No name or label has that text.</p>\n";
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

/// Each site has a `tbody`: its own row, and then those of its labels.
fn table(by_site: &View, view: &View, clock: Clock) -> String {
    let sites = by_site.rows_on(clock);
    let Some(first) = sites.first() else { return String::new() };
    let mut labels: HashMap<Site, Vec<&Row>> = HashMap::new();
    view.rows.iter().for_each(|row| labels.entry(row.function.site()).or_default().push(row));
    let labels_of = |site: &Row| match labels.get(&site.function.site()) {
        Some(rows) if rows.len() > 1 && site.function.merged_labels.is_some() => rows.clone(),
        _ => Vec::new(),
    };

    let headings =
        Vec::from_iter(cells(view, first, clock).into_iter().map(|(heading, _)| heading));
    let mut has_figures: Vec<bool> = vec![false; headings.len()];
    for row in sites.iter().flat_map(|&site| labels_of(site).into_iter().chain([site])) {
        for (has_figure, (_, cell)) in has_figures.iter_mut().zip(cells(view, row, clock)) {
            *has_figure |= cell.is_some();
        }
    }
    let line = |row: &Row, class: &str, first_cell: String| {
        let cells = cells(view, row, clock).into_iter().zip(&has_figures).filter(|(_, has)| **has);
        let cells = cells.map(|((_, cell), _)| match cell {
            Some((markup, value)) => format!("<td data-value=\"{value}\">{markup}</td>"),
            None => format!("<td class=\"absent\">{}</td>", units::ABSENT),
        });
        let text = searchable(view, row.function);
        format!(
            "<tr class=\"{class}\" {text}><td>{first_cell}{}</td>{}</tr>\n",
            marks(row),
            String::from_iter(cells)
        )
    };

    let mut out = caption(&words::section(view, clock));
    out +=
        &format!("<div class=\"scroll\"><table class=\"sortable {}\">\n<thead><tr>", class(clock));
    let shown =
        headings.iter().zip(&has_figures).filter(|(_, has)| **has).map(|(heading, _)| *heading);
    for heading in std::iter::once("function").chain(shown) {
        out += &format!("<th><button type=\"button\">{heading}</button></th>");
    }
    out += "</tr></thead>\n";
    // A checkbox folds without the script.
    let checked = if view.rows.len() <= Top::DEFAULT_ROWS { " checked" } else { "" };
    for site in sites {
        let labels = labels_of(site);
        let mut first_cell = name(by_site, site.function);
        if !labels.is_empty() {
            first_cell = format!("<label><input type=\"checkbox\"{checked}>{first_cell}</label>");
        }
        out += &format!("<tbody>{}", line(site, "site", first_cell));
        out.extend(labels.iter().map(|row| line(row, "label", name(view, row.function))));
        out += "</tbody>\n";
    }
    out + "</table></div>\n"
}

fn marks(row: &Row) -> String {
    let marks = row.marks.iter().map(|mark| {
        let [symbol, meaning] = [&mark.symbol().to_string(), mark.meaning()].map(html);
        format!(" <abbr title=\"{}: {meaning}\">{symbol}</abbr>", mark.name())
    });
    marks.collect()
}

fn cells(view: &View, row: &Row, clock: Clock) -> Vec<(&'static str, Cell)> {
    let function = row.function;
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
        ("kernel time", cell(units::time, function.launched.map(|work| work.kernel_ns))),
        ("kernel self", cell(units::time, function.self_launched.map(|work| work.kernel_ns))),
        ("launches", cell(units::count, function.launched.map(|work| work.kernels))),
        ("busy", Load::of(function).map(|load| (html(&busy_percent(load)), load.busy))),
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
