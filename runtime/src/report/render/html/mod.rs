//! One self-contained page. It is complete without its script, which only sorts and zooms, and no
//! text from the report ever enters the script or the style.

mod distributions;
mod flame;
mod functions;
mod memory;
mod ranks;

use super::escape::html;
use super::sheet::Name;
use super::{units, words};
use crate::report::Function;
use crate::report::view::{Clock, View};

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

pub(super) fn render(view: &View) -> String {
    let program = html(&view.report.process.program);
    let sections = [
        section("functions", "Functions", functions::render(view)),
        section("flame", "Flame graph", flame::render(view)),
        section("ranks", "Processes side by side", ranks::render(view)),
        section("distributions", "Time for each call", distributions::render(view)),
        section("memory", "Memory by function", memory::render(view)),
    ];
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{program} · gpu-timed</title>\n\
         <style>\n{style}</style>\n</head>\n<body>\n\
         <header><div><h1>{program} <span>gpu-timed</span></h1><p>{about}</p></div>\
         <button id=\"theme\" type=\"button\">Light / dark</button></header>\n\
         <main>\n<dl class=\"figures\">{figures}</dl>\n{sections}</main>\n\
         <script>\n{script}</script>\n</body>\n</html>\n",
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        about = html(&about(view)),
        figures = figures(view),
        sections = sections.concat(),
    )
}

fn about(view: &View) -> String {
    let machine = &view.report.machine;
    let mut parts = words::heading(view);
    parts.retain(|part| *part != view.report.process.program);
    parts.extend(machine.driver.iter().map(|version| format!("CUDA {version}")));
    parts.extend(Some(machine.host.clone()).filter(|host| !host.is_empty()));
    parts.join(" · ")
}

/// The few figures that a reader wants first.
fn figures(view: &View) -> String {
    let clock = view.clock();
    let figure = |term: &str, value: &str, detail: &str| {
        let (value, detail) = (html(value), html(detail));
        format!(
            "<div><dt>{term}</dt><dd><b>{value}</b><small title=\"{detail}\">{detail}</small></dd></div>"
        )
    };
    let mut out = String::new();
    if view.whole_ns(clock) > 0 {
        let calls = view.report.functions.iter().map(|row| row.calls).fold(0, u64::saturating_add);
        let (term, total) = (format!("{} time in spans", clock.name()), view.whole_ns(clock));
        out += &figure(&term, &units::time(total), &format!("{} calls", units::count(calls)));
    }
    let selves = view.rows.iter().filter_map(|row| Some((row.estimate(clock)?.self_ns?, row)));
    if let Some((self_ns, row)) = selves.max_by_key(|&(self_ns, _)| self_ns)
        && let Some(share) = view.share(clock, self_ns)
    {
        let term = format!("Most {} self time", clock.name());
        out += &figure(&term, &units::percent(share), &Name::of(row.function).whole());
    }
    if let Some((size, path)) = words::memory_peak(view) {
        out += &figure("Memory peak", &size, path.rsplit(" > ").next().unwrap_or_default());
    }
    if let Some((process, detail)) = ranks::slowest_overall(view) {
        out += &figure("Slowest process", &process, &detail);
    }
    out
}

fn section(id: &str, title: &str, body: String) -> String {
    if body.is_empty() {
        return body;
    }
    format!("<section id=\"{id}\">\n<h2>{title}</h2>\n{body}</section>\n")
}

fn caption(text: &str) -> String {
    format!("<p class=\"caption\">{}</p>\n", html(text))
}

/// A row's name, with its module path dimmed and its site in the tooltip.
fn name(function: &Function) -> String {
    let (module, last) = function.name.split_at(function.name.rfind("::").map_or(0, |at| at + 2));
    let label = function.label.as_ref().map(|label| format!(" <i>{}</i>", html(label)));
    format!(
        "<span class=\"name\" title=\"{}:{}\"><span>{}</span>{}{}</span>",
        html(&function.file),
        function.line,
        html(module),
        html(last),
        label.unwrap_or_default(),
    )
}

/// The class that colours a clock's bars.
fn class(clock: Clock) -> &'static str {
    match clock {
        Clock::Gpu => "gpu",
        Clock::Host => "host",
    }
}

fn percent_of(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0) * 100.0
}
