//! Each process's total in each function: as columns for a few, as a strip of bars for many.

use super::super::{tables, units};
use super::markup::{bar, caption, cells, class, name, percent_of, searchable, sheet, table};
use crate::report::ranks::{Outlier, process_name};
use crate::report::view::{Row, View};

const MOST_COLUMNS: usize = 8;

pub(super) fn render(view: &View) -> String {
    let lines: String = view.rows.iter().filter_map(|row| line(view, row)).collect();
    if lines.is_empty() {
        return lines;
    }
    let headings = match view.members.len() {
        ..=MOST_COLUMNS => cells("th", view.members.iter().map(process_name)),
        count => format!("<th class=\"wide\">{count} processes, by rank</th>"),
    };
    tables::outliers(view).map(sheet).unwrap_or_default()
        + &caption("Each process's total time in each function.")
        + &table(&format!("<th>function</th><th>clock</th>{headings}"), &lines)
}

fn line(view: &View, row: &Row) -> Option<String> {
    let all = Outlier::all(view.report, row.function, row.clock(), false);
    let (highest_ns, processes) = (all.first()?.ns, view.members.len());
    let cell = |process: usize| match all.iter().find(|it| it.process == process) {
        None => format!("<td class=\"absent\">{}</td>", units::ABSENT),
        Some(it) => {
            let class =
                if it.stands_out && it.ns > it.median_ns { " class=\"straggler\"" } else { "" };
            format!("<td{class}>{} {}</td>", units::time(it.ns), bar(percent_of(it.ns, highest_ns)))
        }
    };
    let bar = |it: &Outlier| {
        format!("M{} 100v-{:.0}h.85V100z", it.process, percent_of(it.ns, highest_ns))
    };
    let cells: String = match processes {
        ..=MOST_COLUMNS => (0..processes).map(cell).collect(),
        _ => format!(
            "<td><svg viewBox=\"0 0 {processes} 100\" preserveAspectRatio=\"none\" aria-hidden=\"true\">\
             <path d=\"{}\"/></svg></td>",
            String::from_iter(all.iter().map(bar)),
        ),
    };
    Some(format!(
        "<tr class=\"{}\" {}><td>{}</td><td>{}</td>{cells}</tr>\n",
        class(row.clock()),
        searchable(view, row.function),
        name(view, row.function),
        view.name_of(row.clock()),
    ))
}
