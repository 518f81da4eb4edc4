//! A report as text: one file for each format, and a few for what they share.

mod csv;
pub(crate) mod escape;
mod html;
mod json;
mod lanes;
pub(crate) mod markdown;
pub(crate) mod sheet;
pub(crate) mod tables;
pub(crate) mod terminal;
pub(crate) mod text;
mod trace;
pub(crate) mod units;
pub(crate) mod words;

use super::{Report, view::View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(recording), expect(dead_code, reason = "only `GPU_TIMED_OUTPUT` names them all"))]
pub(crate) enum Format {
    /// The table, the call tree if spans nest, and the notes.
    Text,
    Markdown,
    Csv,
    Json,
    Html,
    Trace,
}

pub(crate) fn render(report: &Report, format: Format) -> String {
    render_view(&View::new(report), format)
}

/// JSON and the timeline hold the whole report, whatever the view shows of it.
pub(crate) fn render_view(view: &View, format: Format) -> String {
    match format {
        Format::Text => text::render(view),
        Format::Markdown => markdown::render(view),
        Format::Csv => csv::render(view),
        Format::Json => json::to_lines(view.report),
        Format::Html => html::render(view),
        Format::Trace => trace::render(view.report),
    }
}
