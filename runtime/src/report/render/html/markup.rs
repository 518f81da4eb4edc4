//! The pieces of markup that the page's sections share.

use super::super::{escape::html, sheet::Name, units};
use crate::report::view::View;
use crate::report::{Basis, Function};

pub(super) fn caption(text: &str) -> String {
    format!("<p class=\"caption\">{}</p>\n", html(text))
}

/// A row's name, with its module path dimmed and its site in the tooltip.
pub(super) fn name(view: &View, function: &Function) -> String {
    let whole = Name::among(function, &view.namesakes);
    let (module, last) = whole.name.split_at(whole.name.rfind("::").map_or(0, |at| at + 2));
    let label = function.label.as_ref().map(|label| format!(" <i>{}</i>", html(label)));
    let labels = function
        .merged_labels
        .map(|it| format!(" <span class=\"count\">({})</span>", units::counted(it, "label")));
    let place = whole.suffix.strip_prefix(&Name::of(function).suffix).unwrap_or_default();
    format!(
        "<span class=\"name\" title=\"{}:{}\"><span>{}</span>{}{}{}{}</span>",
        html(&function.file),
        function.line,
        html(module),
        html(last),
        label.unwrap_or_default(),
        labels.unwrap_or_default(),
        html(place),
    )
}

/// The attribute that holds the text which the search box looks in.
pub(super) fn searchable(view: &View, function: &Function) -> String {
    format!("data-text=\"{}\"", html(&Name::among(function, &view.namesakes).whole()))
}

/// The class that colours a basis's bars.
pub(super) fn class(basis: Basis) -> &'static str {
    if basis == Basis::Host { "host" } else { "gpu" }
}

pub(super) fn bar(percent: f64) -> String {
    format!("<span class=\"bar\"><span style=\"width:{percent:.1}%\"></span></span>")
}

pub(super) fn percent_of(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0) * 100.0
}
