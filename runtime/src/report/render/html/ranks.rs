//! Each process's total in each function: as columns for a few, as a strip of bars for many.

use super::super::units;
use super::markup::{bar, caption, class, name, percent_of, searchable};
use crate::report::Basis;
use crate::report::ranks::{Slowest, process_name};
use crate::report::view::{Row, View};

const MOST_COLUMNS: usize = 8;
/// A process stands out from this ratio to the median.
const STRAGGLING: f64 = 1.2;

pub(super) fn render(view: &View) -> String {
    let compared = |row| Some(line(view, row, &Slowest::of(view.report, row.function)?));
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
        "{}<div class=\"scroll\"><table><thead><tr><th>function</th><th>clock</th>{headings}\
         <th>slowest</th><th>vs median</th></tr></thead><tbody>\n{lines}</tbody></table></div>\n",
        caption("Each process's total time in each function."),
    )
}

fn line(view: &View, row: &Row, slowest: &Slowest) -> String {
    let totals = (row.function.by_process.iter())
        .filter_map(|part| Some((part.process, slowest.clock.part_ns(part)?)));
    let processes = view.report.processes.len();
    let cells: String = if processes <= MOST_COLUMNS {
        let total = |process: usize| totals.clone().find(|&(at, _)| at == process);
        (0..processes).map(|process| cell(total(process).map(|(_, ns)| ns), slowest)).collect()
    } else {
        let bar = |(at, ns)| format!("M{at} 100v-{:.0}h.85V100z", percent_of(ns, slowest.total_ns));
        format!(
            "<td><svg viewBox=\"0 0 {processes} 100\" preserveAspectRatio=\"none\" aria-hidden=\"true\">\
             <path d=\"{}\"/></svg></td>",
            String::from_iter(totals.map(bar)),
        )
    };
    format!(
        "<tr class=\"{}\" {}><td>{}</td><td>{}</td>{cells}<td>{}</td><td>{}</td></tr>\n",
        class(slowest.clock),
        searchable(view, row.function),
        name(view, row.function),
        slowest.clock.name(),
        process_name(slowest.member),
        units::or_absent(ratio(slowest)),
    )
}

fn cell(total_ns: Option<u64>, slowest: &Slowest) -> String {
    let Some(ns) = total_ns else { return format!("<td class=\"absent\">{}</td>", units::ABSENT) };
    format!(
        "<td{}>{} {}</td>",
        if ns as f64 > slowest.median_ns as f64 * STRAGGLING { " class=\"straggler\"" } else { "" },
        units::time(ns),
        bar(percent_of(ns, slowest.total_ns)),
    )
}

fn ratio(slowest: &Slowest) -> Option<String> {
    slowest.ratio().map(|ratio| format!("{}×", units::number(ratio)))
}

/// The process that is furthest behind the median in any one function, and by how much.
pub(super) fn slowest_overall(view: &View) -> Option<(String, String)> {
    let rows = view.rows.iter().filter(|row| row.clock() == view.basis.max(Basis::Stream));
    let all = rows.filter_map(|row| Some((row.function, Slowest::of(view.report, row.function)?)));
    let (function, slowest) = all.max_by_key(|(_, it)| it.total_ns - it.median_ns)?;
    let detail = format!("{} the median in {}", ratio(&slowest)?, function.name);
    Some((process_name(slowest.member), detail))
}
