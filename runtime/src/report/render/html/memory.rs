//! A bar for each row's memory peak and growth.

use std::cmp::Reverse;

use super::super::{columns, units};
use super::markup::{caption, cells, name, percent_of, searchable, table};
use crate::report::view::{Figure, Line, View};

pub(super) fn render(view: &View) -> String {
    let measured = view.rows.iter().filter_map(|row| Some((row, row.function.memory.as_ref()?)));
    let mut rows = Vec::from_iter(measured);
    rows.sort_by_key(|(_, memory)| Reverse((memory.peak_bytes, memory.growth_bytes)));
    let Some(highest) = rows.first().map(|(_, memory)| memory.peak_bytes) else {
        return String::new();
    };
    let has =
        |figure: Figure| rows.iter().any(|(row, _)| figure.value(view, Line::Row(row)).is_some());
    let figures = Vec::from_iter(columns::OF_MEMORY.into_iter().filter(|&figure| has(figure)));
    let lines = rows.into_iter().map(|(row, memory)| {
        let value =
            |it: &Figure| units::or_absent(it.value(view, Line::Row(row)).map(units::value));
        format!(
            "<tr {}><td>{}</td><td><span class=\"peak\" style=\"width:{:.1}%\">\
             <span style=\"width:{:.1}%\"></span></span></td>{}</tr>\n",
            searchable(view, row.function),
            name(view, row.function),
            percent_of(memory.peak_bytes, highest),
            percent_of(memory.growth_bytes, memory.peak_bytes),
            cells("td", figures.iter().map(value)),
        )
    });
    let headings = cells("th", figures.iter().map(|figure| figure.heading(view, None)));
    caption("The whole bar is the peak. The solid part is the most that one call added.")
        + &table(
            &format!("<th>function</th><th class=\"wide\"></th>{headings}"),
            &String::from_iter(lines),
        )
}
