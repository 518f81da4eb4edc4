//! The report as GitHub-flavoured Markdown.

use super::escape::{markdown as prose, markdown_name};
use super::sheet::{Name, Sheet};
use super::{findings, tables, words};
use crate::report::view::View;

pub(super) fn render(view: &View) -> String {
    let heading = [vec!["gpu-timed".to_owned()], words::heading(view)].concat();
    let mut blocks = vec![format!("## {}\n", prose(&heading.join(" · ")))];
    if view.rows.is_empty() && view.hidden_rows == 0 {
        blocks.push(format!("{}\n", words::NO_CALLS));
    }
    let finding =
        |it: &words::Finding| format!("**{}:** {}\n", prose(it.subject.trim()), prose(&it.text));
    blocks.extend(findings::above(view).iter().map(finding));
    blocks.extend(findings::warning(view).map(|text| format!("> **Warning:** {}\n", prose(&text))));
    blocks.extend(tables::all(view).iter().map(table));
    blocks.extend(findings::beneath(view, false).iter().map(finding));
    let remark = |remark: &words::Remark| match remark.symbol {
        Some(symbol) => format!("- `{symbol}` {}\n", prose(&remark.text)),
        None => format!("- {}\n", prose(&remark.text)),
    };
    blocks.push(words::remarks(view).iter().map(remark).collect());
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

pub(crate) fn table(sheet: &Sheet) -> String {
    let line = |first: &str, rest: Vec<String>| {
        format!("| {} |\n", [vec![first.to_owned()], rest].concat().join(" | "))
    };
    let columns = || sheet.columns.iter();
    let mut out = format!("{}\n\n", sheet.title);
    out += &line(sheet.subject, columns().map(|column| column.heading.clone()).collect());
    let rules = columns().map(|column| if column.is_prose { ":--" } else { "--:" }.to_owned());
    out += &line(":--", rules.collect());
    for (row, name) in sheet.names.iter().enumerate() {
        out +=
            &line(&first_cell(name), columns().map(|column| prose(&column.cells[row])).collect());
    }
    out
}

fn first_cell(name: &Name) -> String {
    let cell = name.indent.replace(' ', "&nbsp;") + &markdown_name(&name.whole());
    let extras = [&name.marks, &name.remark].into_iter().filter(|it| !it.is_empty());
    extras.fold(cell, |cell, extra| format!("{cell} {}", prose(extra)))
}
