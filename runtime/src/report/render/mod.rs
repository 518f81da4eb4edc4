//! A report as text: one file for each format, and a few for what they share.

mod escape;
mod json;
mod sheet;
mod tables;
mod terminal;
mod text;
mod units;
mod words;

use super::{Report, view::View};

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
    match format {
        Format::Text => text::render(&View::new(report)),
        _ => json::render(report),
    }
}
