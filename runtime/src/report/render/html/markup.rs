//! The pieces of markup that the page's sections share.

use super::super::sheet::{Name, Sheet};
use super::super::words::Finding;
use super::super::{escape::html, units};
use crate::report::sums::total;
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

/// A sentence, and beneath it a bar of the parts that it gives.
pub(super) fn finding(Finding { subject, text, parts }: &Finding) -> String {
    let class = if subject.starts_with(' ') { "finding detail" } else { "finding" };
    let line =
        format!("<p class=\"{class}\"><b>{}:</b> {}</p>\n", html(subject.trim()), html(text));
    let whole = total(parts.iter().map(|&(_, size)| size));
    let piece = |&(name, size): &(&str, u64)| {
        let width = percent_of(size, whole);
        format!("<span title=\"{name}\" style=\"width:{width:.2}%\">{name}</span>")
    };
    let pieces = String::from_iter(parts.iter().filter(|&&(_, size)| size > 0).map(piece));
    if pieces.is_empty() { line } else { format!("{line}<div class=\"account\">{pieces}</div>\n") }
}

/// `headings` and `rows` are markup.
pub(super) fn table(headings: &str, rows: &str) -> String {
    format!(
        "<div class=\"scroll\"><table><thead><tr>{headings}</tr></thead><tbody>\n{rows}</tbody></table></div>\n"
    )
}

pub(super) fn cells(tag: &str, texts: impl IntoIterator<Item: AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", html(text.as_ref()))).collect()
}

/// A table as the text has it. A name's remark is its tooltip, and the search looks in that and in prose.
pub(super) fn sheet(Sheet { title, subject, names, columns }: Sheet) -> String {
    let row = |(at, name): (usize, &Name)| {
        let prose = columns.iter().filter(|it| it.is_prose).map(|column| &*column.cells[at]);
        let [name, remark, prose] =
            [&name.whole(), &name.remark, &prose.collect()].map(|it| html(it));
        let figures = cells("td", columns.iter().map(|column| &column.cells[at]));
        format!(
            "<tr data-text=\"{name} {remark} {prose}\"><td title=\"{remark}\">{name}</td>{figures}</tr>\n"
        )
    };
    let headings = [subject].into_iter().chain(columns.iter().map(|column| &*column.heading));
    caption(&title)
        + &table(&cells("th", headings), &String::from_iter(names.iter().enumerate().map(row)))
}
