//! The report for a terminal.

use super::terminal::{paragraph, table};
use super::{findings, tables, words};
use crate::report::view::View;

pub(super) fn render(view: &View) -> String {
    page(view, tables::all(view).into_iter().map(table).collect())
}

/// The heading and the remarks, around `tables`.
pub(crate) fn page(view: &View, tables: Vec<String>) -> String {
    let heading = [vec!["gpu-timed".to_owned()], words::heading(view)].concat();
    let mut blocks = vec![paragraph("", &heading.join(" · "))];
    let is_none_open = view.members.iter().all(|it| it.accounts.open_calls.is_empty());
    if view.rows.is_empty() && view.hidden_rows == 0 && is_none_open {
        blocks.push(paragraph("", words::NO_CALLS));
    }
    let finding = |it: &words::Finding| paragraph(&format!("{}: ", it.subject), &it.text);
    blocks.push(findings::above(view).iter().map(finding).collect());
    blocks.extend(findings::warning(view).map(|text| paragraph("Warning: ", &text)));
    blocks.extend(tables);
    blocks.push(findings::beneath(view, false).iter().map(finding).collect());
    let remark = |remark: &words::Remark| {
        paragraph(&format!("{} ", remark.symbol.unwrap_or('•')), &remark.text)
    };
    blocks.push(words::remarks(view).iter().map(remark).collect());
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}
