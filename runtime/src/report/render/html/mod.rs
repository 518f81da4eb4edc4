//! One self-contained page. It is complete without its script, which only searches, sorts and zooms,
//! and no text from the report ever enters the script or the style.

mod cards;
mod distributions;
mod flame;
mod functions;
mod markup;
mod memory;
mod memory_over_time;
mod ranks;

use super::escape::html;
use super::screen::Top;
use super::{findings, kernels, words};
use crate::report::sums::labels::{roll_up, roll_up_to_fit};
use crate::report::view::View;

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";
const MOST_KERNELS: usize = 2_000;

pub(super) fn render(view: &View) -> String {
    let program = html(&view.report.process.program);
    // Labels fold under their sites in the table, and are rolled up elsewhere if they would crowd
    // the page. A selection is shown as it is.
    let is_whole = view.hidden_rows == 0;
    let by_site = is_whole.then(|| roll_up(view.report, 2));
    let fitted = is_whole.then(|| roll_up_to_fit(view.report, Top::DEFAULT_ROWS));
    let by_site = by_site.as_ref().map(|report| view.rolled_up(report));
    let fitted = fitted.as_ref().map(|report| view.rolled_up(report));
    let by_site = by_site.as_ref().unwrap_or(view);
    let fitted = fitted.as_ref().unwrap_or(view);
    // Lines with bars get a section of their own.
    let lines = |id: &str, title: &str, all: Vec<words::Finding>| {
        let lines = String::from_iter(all.iter().map(markup::finding));
        if all.iter().all(|it| it.parts.is_empty()) { lines } else { section(id, title, lines) }
    };
    let tables = [
        kernels::kernels(fitted, MOST_KERNELS, true),
        kernels::host_time(fitted),
        kernels::waits_and_copies(fitted),
    ];
    let holders = super::memory::holders(view).map(markup::sheet);
    let sections = [
        lines("account", "Where the time went", findings::above(fitted)),
        lines("memory-account", "Where the memory went", findings::beneath(view, true)),
        section("flame", "Flame graph", flame::render(fitted)),
        section("functions", "Functions", functions::render(by_site, view)),
        section(
            "kernels",
            "Kernels, host time, waits and copies",
            tables.into_iter().flatten().map(markup::sheet).collect(),
        ),
        section("ranks", "Processes side by side", ranks::render(fitted)),
        section("distributions", "Time for each call", distributions::render(fitted)),
        section("memory-over-time", "Memory over time", memory_over_time::render(view.original)),
        section("holders", "Who holds the memory", holders.unwrap_or_default()),
        section("memory", "Memory by function", memory::render(fitted)),
    ];
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{program} · gpu-timed</title>\n\
         <style>\n{style}</style>\n</head>\n<body>\n\
         <header><div><h1>{program} <span>gpu-timed</span></h1><p>{about}</p></div>\
         <input id=\"search\" type=\"search\" placeholder=\"Search names and labels\" \
         aria-label=\"Search names and labels\">\
         <button id=\"theme\" type=\"button\">Light / dark</button></header>\n\
         <main>\n<dl class=\"figures\">{figures}</dl>\n{warning}{sections}</main>\n\
         <script>\n{script}</script>\n</body>\n</html>\n",
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        about = html(&about(view)),
        figures = cards::render(by_site),
        warning = String::from_iter(
            findings::warning(view)
                .map(|it| format!("<p class=\"warning\"><b>Warning:</b> {}</p>\n", html(&it)))
        ),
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

fn section(id: &str, title: &str, body: String) -> String {
    if body.is_empty() {
        return body;
    }
    format!("<section id=\"{id}\">\n<h2>{title}</h2>\n{body}</section>\n")
}
