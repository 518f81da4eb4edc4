//! The formats, and the renderer of each.

use super::screen::{self, Screen};
use super::{csv, html, json, markdown, prometheus, text, trace};
use crate::report::{Report, view::View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(recording), expect(dead_code, reason = "only `GPU_TIMED_OUTPUT` names them all"))]
pub(crate) enum Format {
    /// The table, the call tree if spans nest, and the notes.
    Text,
    /// The same, sorted and cut for stderr or stdout.
    Screen(Screen),
    Markdown,
    Csv,
    Json,
    Html,
    Trace,
    Prometheus,
}

pub(crate) fn render(report: &Report, format: Format) -> String {
    render_view(&View::new(report), format)
}

/// A timeline can be tens of megabytes, and goes out event by event.
#[cfg(recording)]
pub(crate) fn write(
    report: &Report,
    format: Format,
    path: &std::path::Path,
    mut out: impl std::io::Write,
) -> std::io::Result<()> {
    match format {
        Format::Trace => json::write_lines(&trace::of(report), &mut out)?,
        Format::Prometheus => {
            let output = path.file_stem().map(|name| name.to_string_lossy());
            out.write_all(prometheus::render(&View::new(report), output.as_deref()).as_bytes())?;
        }
        _ => out.write_all(render(report, format).as_bytes())?,
    }
    out.flush()
}

/// JSON, the timeline and the screen start from the whole report, whatever the view shows of it.
pub(crate) fn render_view(view: &View, format: Format) -> String {
    match format {
        Format::Text => text::render(view),
        Format::Screen(screen) => screen::render(view.report, screen),
        Format::Prometheus => prometheus::render(view, None),
        Format::Markdown => markdown::render(view),
        Format::Csv => csv::render(view),
        Format::Json => json::to_lines(view.report),
        Format::Html => html::render(view),
        Format::Trace => json::to_lines(&trace::of(view.report)),
    }
}
