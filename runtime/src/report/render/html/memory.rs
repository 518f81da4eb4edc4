//! A bar for each row's memory peak and growth.

use std::cmp::Reverse;

use super::super::{units, words};
use super::markup::{caption, name, percent_of, searchable};
use crate::report::view::View;

pub(super) fn render(view: &View) -> String {
    let measured =
        view.rows.iter().filter_map(|row| Some((row.function, row.function.memory.as_ref()?)));
    let mut rows = Vec::from_iter(measured);
    rows.sort_by_key(|(_, memory)| Reverse((memory.peak_bytes, memory.growth_bytes)));
    let Some(highest) = rows.first().map(|(_, memory)| memory.peak_bytes) else {
        return String::new();
    };
    let mut out =
        caption("The whole bar is the peak. The solid part is the most that one call added.");
    out += "<div class=\"scroll\"><table><thead><tr><th>function</th><th class=\"wide\"></th>\
            <th>peak</th><th>growth</th><th>retained</th></tr></thead><tbody>\n";
    for (function, memory) in rows {
        out += &format!(
            "<tr {}><td>{}</td><td><span class=\"peak\" style=\"width:{:.1}%\">\
             <span style=\"width:{:.1}%\"></span></span></td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
            searchable(view, function),
            name(view, function),
            percent_of(memory.peak_bytes, highest),
            percent_of(memory.growth_bytes, memory.peak_bytes),
            words::bytes_of(function, memory.peak_bytes),
            words::bytes_of(function, memory.growth_bytes),
            units::signed_bytes(memory.retained_bytes),
        );
    }
    out + "</tbody></table></div>\n"
}
