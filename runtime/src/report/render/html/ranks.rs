//! Each process's total in each function: as columns for a few, as a strip of bars for many.

use super::super::{tables, units};
use super::markup::{bar, caption, class, name, percent_of, searchable};
use crate::report::ranks::{Outlier, STANDS_OUT, process_name};
use crate::report::view::{Row, View};

const MOST_COLUMNS: usize = 8;

pub(super) fn render(view: &View) -> String {
    let compared = |row| Some(line(view, row, &Outlier::slowest(view.report, row.function)?));
    let lines: String = view.rows.iter().filter_map(compared).collect();
    if lines.is_empty() {
        return lines;
    }
    let members = &view.report.processes;
    let headings: String = match members.len() {
        ..=MOST_COLUMNS => {
            members.iter().map(|it| format!("<th>{}</th>", process_name(it))).collect()
        }
        count => format!("<th class=\"wide\">{count} processes, by rank</th>"),
    };
    format!(
        "{}{}<div class=\"scroll\"><table><thead><tr><th>function</th><th>clock</th>{headings}\
         </tr></thead><tbody>\n{lines}</tbody></table></div>\n",
        tables::outliers(view).map(super::kernels::plain).unwrap_or_default(),
        caption("Each process's total time in each function."),
    )
}

fn line(view: &View, row: &Row, slowest: &Outlier) -> String {
    let totals = (row.function.by_process.iter())
        .filter_map(|part| Some((part.process, part.ns(slowest.basis, false)?)));
    let processes = view.report.processes.len();
    let cells: String = if processes <= MOST_COLUMNS {
        let total = |process: usize| totals.clone().find(|&(at, _)| at == process);
        (0..processes).map(|process| cell(total(process).map(|(_, ns)| ns), slowest)).collect()
    } else {
        let bar = |(at, ns)| format!("M{at} 100v-{:.0}h.85V100z", percent_of(ns, slowest.ns));
        format!(
            "<td><svg viewBox=\"0 0 {processes} 100\" preserveAspectRatio=\"none\" aria-hidden=\"true\">\
             <path d=\"{}\"/></svg></td>",
            String::from_iter(totals.map(bar)),
        )
    };
    format!(
        "<tr class=\"{}\" {}><td>{}</td><td>{}</td>{cells}</tr>\n",
        class(slowest.basis),
        searchable(view, row.function),
        name(view, row.function),
        view.name_of(slowest.basis),
    )
}

fn cell(total_ns: Option<u64>, slowest: &Outlier) -> String {
    let Some(ns) = total_ns else { return format!("<td class=\"absent\">{}</td>", units::ABSENT) };
    format!(
        "<td{}>{} {}</td>",
        if ns as f64 > slowest.median_ns as f64 * STANDS_OUT { " class=\"straggler\"" } else { "" },
        units::time(ns),
        bar(percent_of(ns, slowest.ns)),
    )
}
