//! A bar for each row's memory peak and growth.

use std::cmp::Reverse;

use super::super::{columns, units};
use super::markup::{caption, name, percent_of, searchable};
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
    let figures = Vec::from_iter(columns::OF_MEMORY.into_iter().filter(|&(_, figure)| has(figure)));
    let mut out =
        caption("The whole bar is the peak. The solid part is the most that one call added.");
    out += "<div class=\"scroll\"><table><thead><tr><th>function</th><th class=\"wide\"></th>";
    out.extend(figures.iter().map(|(heading, _)| format!("<th>{heading}</th>")));
    out += "</tr></thead><tbody>\n";
    for (row, memory) in rows {
        let cells = figures.iter().map(|(_, figure)| {
            format!(
                "<td>{}</td>",
                units::or_absent(figure.value(view, Line::Row(row)).map(units::value))
            )
        });
        out += &format!(
            "<tr {}><td>{}</td><td><span class=\"peak\" style=\"width:{:.1}%\">\
             <span style=\"width:{:.1}%\"></span></span></td>{}</tr>\n",
            searchable(view, row.function),
            name(view, row.function),
            percent_of(memory.peak_bytes, highest),
            percent_of(memory.growth_bytes, memory.peak_bytes),
            String::from_iter(cells),
        );
    }
    out + "</tbody></table></div>\n"
}
