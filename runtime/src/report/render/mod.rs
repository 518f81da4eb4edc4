//! A report as text: one file for each format, and a few for what they share.

#[cfg(feature = "cli")]
pub(crate) mod comparison;
mod csv;
pub(crate) mod escape;
mod html;
mod json;
mod lanes;
pub(crate) mod markdown;
pub(crate) mod sheet;
mod tables;
pub(crate) mod terminal;
mod text;
mod trace;
pub(crate) mod units;
mod words;

use super::{Report, view::View};

#[cfg(feature = "cli")]
pub(crate) use {escape::printable, text::render_tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
