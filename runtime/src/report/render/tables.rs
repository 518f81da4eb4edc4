//! The tables that text and Markdown share: functions, call paths and slowest ranks.

use super::sheet::{Column, Name, Room, Sheet};
use super::{columns, kernels, units, words};
use crate::report::Basis;
use crate::report::paths::Path;
use crate::report::ranks::{Outlier, process_name};
use crate::report::view::{Line, Row, View};

/// Deeper paths are indented no further, and say their depth.
const DEEPEST_INDENT: usize = 10;

pub(super) fn all(view: &View) -> Vec<Sheet> {
    let mut sheets =
        Vec::from_iter(view.tables().map(|(basis, rows)| functions(view, basis, &rows)));
    sheets.extend(kernels::kernels(view, view.detail_limit, false));
    sheets.extend(kernels::host_time(view));
    sheets.extend(kernels::waits_and_copies(view));
    let nests = view.paths.0.iter().any(|path| path.wanted && path.parent.is_some());
    sheets.extend(nests.then(|| call_tree(view)).flatten());
    sheets.extend(outliers(view));
    sheets
}

fn functions(view: &View, basis: Basis, rows: &[&Row]) -> Sheet {
    let marked = |row: &Row| Name {
        marks: row.marks.iter().map(|mark| mark.symbol).collect(),
        remark: words::slowest_label(row.function),
        ..Name::beside_device(row.function, &view.namesakes)
    };
    let cuts = view.cuts.iter().filter(|cut| cut.basis == basis).map(|cut| {
        (Name::new(&format!("({})", units::counted(cut.rows, "more row")), None), Line::Cut(cut))
    });
    let outside = view.report.outside_spans.filter(|work| work.kernels > 0);
    let outside = outside.map(|work| (Name::new(words::OUTSIDE, None), Line::OutsideSpans(work)));
    let rows = rows.iter().map(|row| (marked(row), Line::Row(row)));
    let (names, lines): (Vec<Name>, Vec<Line>) = rows.chain(cuts).chain(outside).unzip();

    // A column that orders the rows is never dropped.
    let sorted_by = view.sorted_by.figure(basis.max(Basis::Stream));
    let mut figures = columns::of_functions(basis);
    for (_, room) in figures.iter_mut().filter(|(figure, _)| Some(*figure) == sorted_by) {
        *room = Room::Always;
    }
    let columns = columns::filled(view, Some(basis), figures, &lines);
    Sheet { title: words::section(view, basis), subject: "function", names, columns }
}

pub(crate) fn call_tree(view: &View) -> Option<Sheet> {
    let (chosen, left_out) = view.paths.longest(view.path_limit);
    let paths: Vec<&Path> = chosen.iter().map(|&index| &view.paths.0[index]).collect();
    if paths.is_empty() {
        return None;
    }
    // Beside the host's self time, the stream's needs its name.
    let table = Some(view.basis).filter(|&basis| basis == Basis::Kernel);
    let lines = Vec::from_iter(paths.iter().map(|path| Line::Path(path)));
    let columns = columns::filled(view, table, columns::of_paths(view.basis), &lines);
    let title = match left_out {
        0 => "Call tree".to_owned(),
        _ => format!(
            "Call tree: the longest {} of {} (`gpu-timed show --format tree` lists all)",
            units::count(paths.len() as u64),
            units::counted(paths.len() + left_out, "path"),
        ),
    };
    let names = paths.iter().zip(branches(&paths)).map(|(path, indent)| {
        let marks = if path.node.sampled_out > 0 { "~" } else { "" }.to_owned();
        Name { indent, marks, ..Name::beside_device(path.function, &view.namesakes) }
    });
    Some(Sheet { title, subject: "call path", names: names.collect(), columns })
}

/// The lines that join each path to its parent. They depend on what follows, so this goes backwards.
fn branches(paths: &[&Path]) -> Vec<String> {
    let mut continues: Vec<bool> = Vec::new();
    let branch = |path: &&Path| {
        continues.resize(path.depth + 1, false);
        let drawn = path.depth.min(DEEPEST_INDENT);
        let mut indent: String =
            (1..drawn).map(|depth| if continues[depth] { "│  " } else { "   " }).collect();
        match path.depth {
            0 => {}
            depth if depth > DEEPEST_INDENT => indent += &format!("({depth}) "),
            depth => indent += if continues[depth] { "├─ " } else { "└─ " },
        }
        continues[path.depth] = true;
        indent
    };
    let mut indents: Vec<String> = paths.iter().rev().map(branch).collect();
    indents.reverse();
    indents
}

/// The processes that are furthest from the median first.
pub(super) fn outliers(view: &View) -> Option<Sheet> {
    let least_ns = view.report.process.wall_ns / 100;
    let distance = |it: &Outlier| it.ns.abs_diff(it.median_ns);
    let mut all = Vec::from_iter(view.rows.iter().flat_map(|row| {
        // Processes that were traced for different times have no kernel times to compare.
        let basis = view.report.process.traced_ns.map_or(row.table, |_| row.clock());
        Outlier::standing_out(view.report, row.function, basis)
            .into_iter()
            .map(|it| (row.function, it))
    }));
    all.retain(|(_, it)| distance(it) >= least_ns);
    all.sort_by_key(|(_, it)| std::cmp::Reverse(distance(it)));
    let title = words::title_of_first("Processes that stand out", view.detail_limit, all.len());
    let (rows, found): (Vec<_>, Vec<Outlier>) = all.into_iter().take(view.detail_limit).unzip();
    let time = |it: &Outlier| {
        view.name_of(it.basis).to_owned() + if it.is_self_time { " self" } else { "" }
    };
    let columns = [
        Column::of("process", &found, |it| Some(process_name(it.member))).map(Column::prose),
        Column::of("vs median", &found, |it| Some(format!("{}×", units::number(it.ratio()?)))),
        Column::of("its time", &found, |it| Some(units::time(it.ns))),
        Column::of("median", &found, |it| Some(units::time(it.median_ns))),
        Column::of("time", &found, |it| Some(time(it))),
        Column::of("processes", &found, |it| Some(units::count(it.among as u64))),
    ];
    Sheet::new(title, "function", rows.iter().map(|row| Name::among(row, &view.namesakes)), columns)
}
