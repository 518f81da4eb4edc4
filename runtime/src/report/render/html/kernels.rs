//! The kernels by their whole names, and the functions that wait or copy.

use super::super::{escape::html, kernel_name, kernels, sheet::Sheet};
use super::markup::{caption, name};
use crate::report::view::View;

const LONGEST_NAME: usize = 90;
const MOST_KERNELS: usize = 2_000;

pub(super) fn render(view: &View) -> String {
    kernel_table(view) + &kernels::waits_and_copies(view).map(plain).unwrap_or_default()
}

fn kernel_table(view: &View) -> String {
    let all = kernels::listed(view);
    let shown = &all[..all.len().min(MOST_KERNELS)];
    let columns = kernels::kernel_columns(view, shown, |row| name(view, row));
    let short = kernel_name::shorten(shown.iter().map(|(kernel, _)| &*kernel.name), LONGEST_NAME);
    let mut rows = String::new();
    for (at, &(kernel, function)) in shown.iter().enumerate() {
        let whole = html(&kernel.name);
        let searched = function.map(|row| html(&row.name)).unwrap_or_default();
        rows += &format!(
            "<tr data-text=\"{whole} {searched}\"><td title=\"{whole}\">{}</td><td>{}</td>{}</tr>\n",
            html(&short[&*kernel.name]),
            columns[0].cells[at],
            cells("td", columns[1..].iter().map(|column| &column.cells[at])),
        );
    }
    let about = match all.len() {
        0 => return rows,
        1..=MOST_KERNELS => "Each kernel, under the innermost span that launched it.".to_owned(),
        more => {
            format!("The longest {MOST_KERNELS} of {more} kernels. The JSON report has them all.")
        }
    };
    let headings = ["kernel"].into_iter().chain(columns.iter().map(|column| &*column.heading));
    caption(&about) + &table(cells("th", headings), rows)
}

pub(super) fn plain(sheet: Sheet) -> String {
    let headings = sheet.columns.iter().map(|column| column.heading.as_str());
    let row = |(at, name): (usize, String)| {
        let figures = cells("td", sheet.columns.iter().map(|column| &column.cells[at]));
        format!("<tr data-text=\"{0}\"><td>{0}</td>{figures}</tr>\n", html(&name))
    };
    let rows = sheet.names.iter().map(|name| name.whole()).enumerate().map(row).collect();
    caption(&sheet.title) + &table(cells("th", [sheet.subject].into_iter().chain(headings)), rows)
}

fn cells(tag: &str, texts: impl IntoIterator<Item: AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", html(text.as_ref()))).collect()
}

fn table(headings: String, rows: String) -> String {
    format!(
        "<div class=\"scroll\"><table><thead><tr>{headings}</tr></thead><tbody>\n{rows}</tbody></table></div>\n"
    )
}
