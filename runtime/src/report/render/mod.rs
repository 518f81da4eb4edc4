//! A report as text: one file for each format.

use super::Report;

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

pub(crate) fn render(report: &Report, _format: Format) -> String {
    serde_json::to_string_pretty(report).unwrap_or_default()
}
