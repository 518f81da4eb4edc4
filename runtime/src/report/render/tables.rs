//! The tables that text and Markdown share: functions, call paths and slowest ranks.

use super::sheet::{Column, Name, Sheet};
use super::{kernels, units, words};
use crate::report::view::{Clock, Path, Row, Slowest, SortKey, View, process_name};

/// Deeper paths are indented no further, and say their depth.
const DEEPEST_INDENT: usize = 10;

pub(super) fn all(view: &View) -> Vec<Sheet> {
    let mut sheets: Vec<Sheet> = match view.report.is_of_kernels_mode() {
        true => Vec::from_iter(functions_by_kernel_time(view)),
        false => Clock::BOTH.into_iter().filter_map(|clock| functions(view, clock)).collect(),
    };
    sheets.extend(kernels::top_kernels(view));
    sheets.extend(kernels::waits_and_copies(view));
    sheets.extend(view.paths.nest().then(|| call_tree(view)).flatten());
    sheets.extend(slowest_ranks(view));
    sheets
}

/// One table for both clocks, since a row without stream time can have kernels.
fn functions_by_kernel_time(view: &View) -> Option<Sheet> {
    let rows = Vec::from_iter(&view.rows);
    let mut columns = columns_of(view, &rows, Clock::Gpu);
    let is_wanted = |heading: &str| heading.parse() == Ok(view.sorted_by);
    columns.retain(|it| {
        !["share", "self", "mean", "p95"].contains(&&*it.heading) || is_wanted(&it.heading)
    });
    for column in &mut columns {
        match &*column.heading {
            "GPU total" => column.heading = "stream time".to_owned(),
            "self" => column.heading = "stream self".to_owned(),
            "untimed" => column.spare = Some(0),
            "peak mem" if !is_wanted("peak") => column.spare = Some(2),
            _ => {}
        }
    }
    let after_calls =
        columns.iter().position(|column| column.heading == "calls").map_or(0, |at| at + 1);
    columns.splice(
        after_calls..after_calls,
        kernels::leading_columns(view, &rows).into_iter().flatten(),
    );
    let names = rows.iter().map(|row| marked_name(view, row)).collect();
    let mut sheet = Sheet { title: String::new(), subject: "function", names, columns };
    kernels::complete(view, &mut sheet);
    (!rows.is_empty()).then_some(sheet)
}

/// The rows that are listed under `clock`, or `None` if there are none.
fn functions(view: &View, clock: Clock) -> Option<Sheet> {
    let rows = view.rows_on(clock);
    if rows.is_empty() {
        return None;
    }
    let mut sheet = Sheet {
        title: words::section(view, clock),
        subject: "function",
        names: rows.iter().map(|row| marked_name(view, row)).collect(),
        columns: columns_of(view, &rows, clock),
    };
    if let Some(cut) = view.cuts[clock as usize] {
        let figures = [
            ("calls", Some(units::count(cut.calls))),
            (&format!("{} total", clock.name()), Some(units::time(cut.total_ns))),
            ("share", view.share(clock, cut.total_ns).map(units::percent)),
            ("self", Some(units::time(cut.self_ns))),
        ];
        let name = format!("({})", units::counted(cut.rows, "more row"));
        sheet.push_row(Name::new(&name, None), &figures);
    }
    Some(sheet)
}

fn columns_of(view: &View, rows: &[&Row], clock: Clock) -> Vec<Column> {
    let column = |heading: &str, figure: &dyn Fn(&Row) -> Option<String>| {
        Column::of(heading, rows, |row| figure(row))
    };
    let total = |row: &Row, clock: Clock| Some(row.estimate(clock)?.total_ns);
    let devices = view.has_several_devices();
    let columns = [
        column("device", &|row| Some(row.function.device.filter(|_| devices)?.to_string())),
        column("calls", &|row| Some(units::count(row.function.calls))),
        column("untimed", &|row| Some(row.untimed()).filter(|&calls| calls > 0).map(units::count)),
        column(&format!("{} total", clock.name()), &|row| total(row, clock).map(units::time)),
        column("share", &|row| view.share(clock, total(row, clock)?).map(units::percent)),
        column("self", &|row| row.estimate(clock)?.self_ns.map(units::time))
            .map(|column| column.spare(2)),
        column("mean", &|row| Some(units::time(clock.times(row.function)?.mean_ns))),
        column("p95", &|row| clock.spread(row.function).map(|times| units::time(times.p95_ns)))
            .map(|column| column.spare(0)),
        column("max", &|row| clock.spread(row.function).map(|times| units::time(times.max_ns)))
            .filter(|_| view.sorted_by == SortKey::Max),
        column("host total", &|row| total(row, Clock::Host).map(units::time))
            .filter(|_| clock == Clock::Gpu)
            .map(|column| column.spare(1)),
        column("peak mem", &|row| words::memory(row.function, |memory| memory.peak_bytes)),
        column("growth", &|row| words::memory(row.function, |memory| memory.growth_bytes)),
        column("retained", &|row| {
            Some(units::signed_bytes(row.function.memory.as_ref()?.retained_bytes))
        })
        .filter(|_| view.sorted_by == SortKey::Retained),
        column("TFLOP/s", &|row| Some(units::number(row.function.flops_per_s? / 1e12)))
            .map(Column::rate),
        column("GB/s", &|row| Some(units::number(row.function.bytes_per_s? / 1e9)))
            .map(Column::rate),
    ];
    let mut columns = Vec::from_iter(columns.into_iter().flatten());
    // A column that orders the rows is never dropped.
    let sorted_by = |column: &&mut Column| column.heading.parse() == Ok(view.sorted_by);
    columns.iter_mut().filter(sorted_by).for_each(|column| column.spare = None);
    columns
}

fn marked_name(view: &View, row: &Row) -> Name {
    let marks = row.marks.iter().map(|mark| mark.symbol()).collect();
    Name { marks, ..Name::among(row.function, &view.namesakes) }
}

pub(crate) fn call_tree(view: &View) -> Option<Sheet> {
    let (chosen, left_out) = view.paths.longest(view.path_limit);
    let paths: Vec<&Path> = chosen.iter().map(|&index| &view.paths.0[index]).collect();
    if paths.is_empty() {
        return None;
    }
    let column = |heading: &str, figure: &dyn Fn(&Path) -> Option<String>| {
        Column::of(heading, &paths, |path| figure(path))
    };
    let devices = view.has_several_devices();
    let mut columns = vec![
        column("device", &|path| Some(path.function.device.filter(|_| devices)?.to_string())),
        column("calls", &|path| Some(units::count(path.node.calls))),
        column("kernel time", &|path| path.node.kernel_ns.map(units::time)),
        column("share", &|path| view.kernel_share(path.node.kernel_ns?).map(units::percent)),
        column("self", &|path| path.node.self_kernel_ns.map(units::time)),
    ];
    let of_kernels = view.report.is_of_kernels_mode();
    for clock in Clock::BOTH {
        let total = |path: &Path| Some(path.estimate(clock)?.total_ns);
        let own = |path: &Path| path.estimate(clock)?.self_ns.map(units::time);
        let is_main = clock == view.clock() && !of_kernels;
        let heading = match clock {
            Clock::Gpu if of_kernels => "stream time".to_owned(),
            _ => format!("{} total", clock.name()),
        };
        columns.extend([
            column(&heading, &|path| total(path).map(units::time)),
            column("share", &|path| view.share(clock, total(path)?).map(units::percent))
                .filter(|_| is_main),
            column(&format!("{} self", clock.name()), &own)
                .filter(|_| !of_kernels)
                .map(|column| if is_main { column } else { column.spare(0) }),
        ]);
    }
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
        Name { indent, marks, ..Name::among(path.function, &view.namesakes) }
    });
    let columns = columns.into_iter().flatten().collect();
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

fn slowest_ranks(view: &View) -> Option<Sheet> {
    let compared = view.rows.iter().filter_map(|row| {
        Some((Name::among(row.function, &view.namesakes), Slowest::of(view.report, row.function)?))
    });
    let title = match compared.clone().count() > view.detail_limit {
        true => format!("The slowest process in each of the first {} functions", view.detail_limit),
        false => "The slowest process in each function".to_owned(),
    };
    let (names, slowest): (Vec<Name>, Vec<Slowest>) = compared.take(view.detail_limit).unzip();
    let columns = [
        Column::of("slowest", &slowest, |it| Some(process_name(it.member))).map(Column::prose),
        Column::of("vs median", &slowest, |it| Some(format!("{}×", units::number(it.ratio()?)))),
        Column::of("its total", &slowest, |it| Some(units::time(it.total_ns))),
        Column::of("median", &slowest, |it| Some(units::time(it.median_ns))),
        Column::of("clock", &slowest, |it| Some(it.clock.name().to_owned())),
        Column::of("processes", &slowest, |it| Some(units::count(it.among as u64))),
    ];
    (!names.is_empty()).then(|| Sheet {
        title,
        subject: "function",
        names,
        columns: columns.into_iter().flatten().collect(),
    })
}
