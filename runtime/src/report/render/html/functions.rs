//! The sortable tables of functions, and the notes on them.

use std::collections::HashMap;

use super::super::sheet::Room;
use super::super::{columns, escape::html, screen::Top, units, words};
use super::markup::{caption, class, name, searchable};
use crate::report::Basis;
use crate::report::derived::Site;
use crate::report::view::{Figure, Line, Row, Value, View};

/// `by_site` is `view` with its labels rolled up.
pub(super) fn render(by_site: &View, view: &View) -> String {
    let mut out: String =
        by_site.tables().map(|(basis, sites)| table(by_site, view, basis, &sites)).collect();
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
fn table(by_site: &View, view: &View, basis: Basis, sites: &[&Row]) -> String {
    let mut labels: HashMap<Site, Vec<&Row>> = HashMap::new();
    view.rows.iter().for_each(|row| labels.entry(row.function.site()).or_default().push(row));
    let labels_of = |site: &Row| match labels.get(&site.function.site()) {
        Some(rows) if rows.len() > 1 && site.function.merged_labels.is_some() => rows.clone(),
        _ => Vec::new(),
    };

    let rows =
        Vec::from_iter(sites.iter().flat_map(|&site| labels_of(site).into_iter().chain([site])));
    let mut figures = columns::of_functions(basis);
    figures.retain(|&(figure, room)| {
        room != Room::IfSortedBy
            && rows.iter().any(|row| figure.value(view, Line::Row(row)).is_some())
    });
    let line = |row: &Row, class: &str, first_cell: String| {
        let cells = figures.iter().map(|&(figure, _)| cell(view, figure, row));
        let text = searchable(view, row.function);
        format!(
            "<tr class=\"{class}\" {text}><td>{first_cell}{}</td>{}</tr>\n",
            marks(row),
            String::from_iter(cells)
        )
    };

    let mut out = caption(&words::section(view, basis));
    out +=
        &format!("<div class=\"scroll\"><table class=\"sortable {}\">\n<thead><tr>", class(basis));
    let headings = figures.iter().map(|(figure, _)| figure.heading(view, Some(basis)));
    for heading in std::iter::once("function".to_owned()).chain(headings) {
        out += &format!("<th><button type=\"button\">{heading}</button></th>");
    }
    out += "</tr></thead>\n";
    // A checkbox folds without the script.
    let checked = if view.rows.len() <= Top::DEFAULT_ROWS { " checked" } else { "" };
    for site in sites {
        let labels = labels_of(site);
        let mut first_cell = name(by_site, site.function);
        first_cell.extend(
            Some(words::slowest_label(site.function))
                .filter(|it| !it.is_empty())
                .map(|it| format!("<small>{}</small>", html(&it))),
        );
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
        let [symbol, meaning] = [&mark.symbol.to_string(), mark.meaning].map(html);
        format!(" <abbr title=\"{}: {meaning}\">{symbol}</abbr>", mark.name)
    });
    marks.collect()
}

fn cell(view: &View, figure: Figure, row: &Row) -> String {
    let Some(value) = figure.value(view, Line::Row(row)) else {
        return format!("<td class=\"absent\">{}</td>", units::ABSENT);
    };
    let bar = match value {
        Value::Share(share) => format!(" {}", super::markup::bar(share * 100.0)),
        _ => String::new(),
    };
    format!("<td data-value=\"{}\">{}{bar}</td>", value.number(), html(&units::value(value)))
}
