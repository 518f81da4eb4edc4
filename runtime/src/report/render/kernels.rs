//! The tables of the kernels mode.

use std::cmp::Reverse;

use super::sheet::{Column, Name, Sheet};
use super::words::{OUTSIDE, brief, title_of_first};
use super::{kernel_name, units};
use crate::report::view::View;
use crate::report::{Basis, Function, Kernel, Launched};

const LONGEST_KERNEL: usize = 56;
const LONGEST_FUNCTION: usize = 30;

/// The kernels of the rows that passed the filter, the longest first, each with its row.
pub(super) fn listed<'a>(view: &View<'a>) -> Vec<(&'a Kernel, Option<&'a Function>)> {
    let report = view.report;
    let all = report.kernels.iter().flatten();
    let kept = all.filter(|kernel| {
        kernel.function.is_none_or(|row| view.passed_filter.get(row) == Some(&true))
    });
    let mut kernels =
        Vec::from_iter(kept.map(|it| (it, it.function.map(|row| &report.functions[row]))));
    kernels.sort_by_key(|(kernel, _)| Reverse(kernel.total_ns));
    kernels
}

pub(super) fn top_kernels(view: &View) -> Option<Sheet> {
    let all = listed(view);
    let shown = &all[..all.len().min(view.detail_limit)];
    let launcher = |row: &Function| kernel_name::cut(&brief(view, row), LONGEST_FUNCTION);
    let columns = kernel_columns(view, shown, launcher);
    // The start of a kernel's name says most, and the layout would keep the end.
    let room = super::terminal::room_beside(&columns).min(LONGEST_KERNEL);
    let short = kernel_name::shorten(shown.iter().map(|(kernel, _)| &*kernel.name), room);
    (!shown.is_empty()).then(|| Sheet {
        title: title_of_first("Kernels", shown.len(), all.len()),
        subject: "kernel",
        names: shown.iter().map(|(kernel, _)| Name::new(&short[&*kernel.name], None)).collect(),
        columns,
    })
}

pub(super) fn kernel_columns(
    view: &View,
    shown: &[(&Kernel, Option<&Function>)],
    name: impl Fn(&Function) -> String,
) -> Vec<Column> {
    let column = |heading: &str, figure: &dyn Fn(&Kernel) -> Option<String>| {
        Column::of(heading, shown, |(kernel, _)| figure(kernel))
    };
    let launcher = |row: Option<&Function>| Some(row.map_or(OUTSIDE.to_owned(), &name));
    let columns = [
        Column::of("launched in", shown, |&(_, row)| launcher(row)).map(Column::prose),
        column("launches", &|it| Some(units::count(it.count))),
        column("total", &|it| Some(units::time(it.total_ns))),
        column("share", &|it| view.share(Basis::Kernel, it.total_ns).map(units::percent)),
        column("mean", &|it| it.total_ns.checked_div(it.count).map(units::time)),
    ];
    columns.into_iter().flatten().collect()
}

/// The functions that themselves wait or copy, those that hold up the host longest first.
pub(super) fn waits_and_copies(view: &View) -> Option<Sheet> {
    let rows = view.report.functions.iter().enumerate().filter(|&(at, _)| view.passed_filter[at]);
    let rows = rows.filter_map(|(_, row)| Some((Some(row), row.self_launched?)));
    let mut all: Vec<(Option<&Function>, Launched)> =
        rows.chain(view.report.outside_spans.map(|work| (None, work))).collect();
    all.retain(|(_, work)| work.syncs > 0 || work.operations() > work.kernels);
    all.sort_by_key(|(_, work)| Reverse(work.blocked_ns.max(work.transfer_ns())));
    let shown = &all[..all.len().min(view.waits_limit)];

    let column = |heading: &str, figure: &dyn Fn(&Launched) -> Option<String>| {
        Column::of(heading, shown, |(_, work)| figure(work))
    };
    let moved = |count: u64, bytes: u64| {
        (count > 0).then(|| format!("{} in {}", units::bytes(bytes), units::count(count)))
    };
    let columns = [
        column("waits", &|it| (it.syncs > 0).then(|| units::count(it.syncs))),
        column("blocked", &|it| (it.blocked_ns > 0).then(|| units::time(it.blocked_ns))),
        column("to device", &|it| moved(it.h2d_count, it.h2d_bytes)),
        column("to host", &|it| moved(it.d2h_count, it.d2h_bytes)),
        column("on device", &|it| moved(it.d2d_count, it.d2d_bytes)),
        column("memset", &|it| moved(it.memset_count, it.memset_bytes)).map(|it| it.spare(0)),
        column("GPU time", &|it| (it.transfer_ns() > 0).then(|| units::time(it.transfer_ns()))),
    ];
    let name = |row: Option<&Function>| {
        row.map_or_else(|| Name::new(OUTSIDE, None), |row| Name::among(row, &view.namesakes))
    };
    (!shown.is_empty()).then(|| Sheet {
        title: title_of_first("Waits and copies", shown.len(), all.len()),
        subject: "function",
        names: shown.iter().map(|&(row, _)| name(row)).collect(),
        columns: columns.into_iter().flatten().collect(),
    })
}
