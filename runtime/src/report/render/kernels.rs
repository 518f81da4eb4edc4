//! The tables of the kernels mode, and the sentences that draw on them.

use std::cmp::Reverse;

use super::sheet::{Column, Name, Sheet};
use super::words::{Finding, OUTSIDE, brief, title_of_first};
use super::{kernel_name, units};
use crate::report::sums::{Sum, total};
use crate::report::view::View;
use crate::report::{Basis, Function, Kernel, Launched};

/// The length of a kernel's name in text. The spare columns give way to the shorter.
const KERNEL_NAMES: [usize; 2] = [36, 56];
const KERNEL_NAME_ON_PAGE: usize = 70;
const LONGEST_FUNCTION: usize = 30;

/// The kernels of the rows that passed the filter, the longest first.
fn listed<'a>(view: &View<'a>) -> Vec<&'a Kernel> {
    let is_kept = |row: usize| view.passed_filter.get(row) == Some(&true);
    let all = view.report.kernels.iter().flatten();
    let mut kernels = Vec::from_iter(all.filter(|kernel| kernel.function.is_none_or(is_kept)));
    kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
    kernels
}

fn launcher(view: &View, kernel: &Kernel) -> String {
    kernel.function.map_or(OUTSIDE.to_owned(), |row| brief(view, &view.report.functions[row]))
}

pub(super) fn longest(view: &View) -> Option<Finding> {
    let kernel = *listed(view).first()?;
    let text = format!(
        "{} in {}, {} of it, in {}",
        Name::new(&kernel_name::shorten([&*kernel.name], KERNEL_NAMES[1])[&*kernel.name], None)
            .name,
        launcher(view, kernel),
        units::percent(view.share(Basis::Kernel, kernel.total_ns)?),
        units::of_mean_length(kernel.count, "launch", kernel.total_ns)?,
    );
    Some(Finding::new("Most kernel time", text))
}

/// The first `limit` kernels. On the page, each name's remark is the whole of it.
pub(super) fn kernels(view: &View, limit: usize, is_on_page: bool) -> Option<Sheet> {
    let all = listed(view);
    let shown = &all[..all.len().min(limit)];
    let shape = |sides: [u32; 3]| {
        let used = sides.iter().rposition(|&side| side != 1).unwrap_or(0);
        Vec::from_iter(sides[..=used].iter().map(u32::to_string)).join("×")
    };
    let longest = if is_on_page { usize::MAX } else { LONGEST_FUNCTION };
    let launcher = |kernel: &&Kernel| Some(kernel_name::cut(&launcher(view, kernel), longest));
    let columns = [
        Column::of("launched in", shown, launcher).map(Column::prose),
        Column::of("launches", shown, |it| Some(units::count(it.count))),
        Column::of("total", shown, |it| Some(units::time(it.total_ns))),
        Column::of("share", shown, |it| view.share(Basis::Kernel, it.total_ns).map(units::percent)),
        Column::of("mean", shown, |it| it.total_ns.checked_div(it.count).map(units::time)),
        Column::of("p95", shown, |it| it.p95_ns.map(units::time)).map(|it| it.spare(2)),
        Column::of("max", shown, |it| it.max_ns.map(units::time)).map(|it| it.spare(0)),
        Column::of("grid", shown, |it| it.grid.map(shape)).map(|it| it.spare(1)),
        Column::of("block", shown, |it| it.block.map(shape)).map(|it| it.spare(1)),
    ];
    let columns = Vec::from_iter(columns.into_iter().flatten());
    // The start of a kernel's name says most, and the layout would keep the end.
    let room = super::terminal::room_beside(&columns).clamp(KERNEL_NAMES[0], KERNEL_NAMES[1]);
    let room = if is_on_page { KERNEL_NAME_ON_PAGE } else { room };
    let short = kernel_name::shorten(shown.iter().map(|kernel| &*kernel.name), room);
    let names = shown.iter().map(|kernel| {
        let remark = if is_on_page { kernel.name.clone() } else { String::new() };
        Name { remark, ..Name::new(&short[&*kernel.name], None) }
    });
    let title = title_of_first("Kernels", shown.len(), all.len());
    Sheet::new(title, "kernel", names, columns.into_iter().map(Some))
}

/// The functions that themselves wait or copy, those that hold up the host longest first.
pub(super) fn waits_and_copies(view: &View) -> Option<Sheet> {
    let rows = view.passed_rows().filter_map(|row| Some((Some(row), row.self_launched?)));
    let mut all: Vec<(Option<&Function>, Launched)> =
        rows.chain(view.report.outside_spans.map(|work| (None, work))).collect();
    all.retain(|(_, work)| work.syncs > 0 || work.operations() > work.kernels);
    all.sort_by_key(|(_, work)| Reverse(work.blocked_ns.max(work.transfer_ns())));
    let shown = &all[..all.len().min(view.waits_limit)];

    let column = |heading: &str, figure: fn(&Launched) -> u64, unit: fn(u64) -> String| {
        Column::of(heading, shown, |(_, work)| Some(figure(work)).filter(|&it| it > 0).map(unit))
    };
    let moved = |heading: &str, figures: fn(&Launched) -> [u64; 2]| {
        Column::of(heading, shown, |(_, work)| {
            let [count, bytes] = figures(work);
            (count > 0).then(|| format!("{} in {}", units::bytes(bytes), units::count(count)))
        })
    };
    let columns = [
        column("waits", |it| it.syncs, units::count),
        column("blocked", |it| it.blocked_ns, units::time),
        moved("to device", |it| [it.h2d_count, it.h2d_bytes]),
        moved("to host", |it| [it.d2h_count, it.d2h_bytes]),
        column("pageable", |it| it.pageable_bytes, units::bytes),
        moved("on device", |it| [it.d2d_count, it.d2d_bytes]).map(|it| it.spare(1)),
        moved("memset", |it| [it.memset_count, it.memset_bytes]).map(|it| it.spare(0)),
        column("GPU time", Launched::transfer_ns, units::time),
        Column::of("GB/s", shown, |(_, work)| copy_rate(work)),
    ];
    let title = title_of_first("Waits and copies", shown.len(), all.len());
    Sheet::new(
        title,
        "function",
        shown.iter().map(|&(row, _)| Name::or_outside(row, view)),
        columns,
    )
}

/// That of the direction which took longest.
fn copy_rate(work: &Launched) -> Option<String> {
    let directions = [
        (work.h2d_ns, work.h2d_bytes, "to device"),
        (work.d2h_ns, work.d2h_bytes, "to host"),
        (work.d2d_ns, work.d2d_bytes, "on device"),
    ];
    let (ns, bytes, direction) = directions.into_iter().max().filter(|it| it.0 > 0)?;
    Some(format!("{} {direction}", units::number(bytes as f64 / ns as f64)))
}

/// What a row's traced host time went to, with its callees'. `None` in a report that does not tell.
fn host_split(row: &Function) -> Option<[(&'static str, u64); 5]> {
    let (work, host_ns) = (row.launched?, row.traced()?.host_ns);
    let known_ns = total([work.launch_ns, work.allocate_ns, work.load_ns]);
    (host_ns > 0 && (known_ns > 0 || work.kernels == 0)).then_some([
        ("launching", work.launch_ns),
        ("allocating", work.allocate_ns),
        ("loading", work.load_ns),
        ("waiting", work.blocked_ns),
        ("own code", host_ns.minus(&known_ns).minus(&work.blocked_ns)),
    ])
}

/// A replay of a captured call counts as a call.
fn launches_a_call(row: &Function) -> Option<String> {
    let (kernels, calls) =
        (row.launched?.kernels, row.traced()?.calls.plus(&row.replays.unwrap_or(0)));
    (kernels > 0 && calls > 0).then(|| match kernels % calls {
        0 => units::count(kernels / calls),
        _ => units::number(kernels as f64 / calls as f64),
    })
}

/// A row's launches and the split of its host time, unless it never called the driver.
pub(super) fn host_work(row: &Function) -> Option<String> {
    let work = row.launched.filter(|work| !work.is_empty())?;
    let each = launches_a_call(row).map(|each| format!(", {each} a call")).unwrap_or_default();
    let launches =
        units::of_mean_length(work.kernels, "launch", work.kernel_ns).map(|it| it + &each);
    let split = host_split(row).map(|parts| {
        let parts = Vec::from_iter(parts.into_iter().filter(|&(_, ns)| ns > 0));
        let texts = parts.iter().zip(units::percentages(&parts));
        let texts = Vec::from_iter(texts.map(|((name, _), percent)| format!("{percent} {name}")));
        let has_startup = row.host.as_ref().is_some_and(|it| it.startup_ns > it.total_ns / 20);
        format!(
            "its host time{} is {}",
            if has_startup { ", with start-up," } else { "" },
            texts.join(", ")
        )
    });
    Some(Vec::from_iter(launches.into_iter().chain(split)).join("; ")).filter(|it| !it.is_empty())
}

/// The split of each row's host time, the longest first.
pub(super) fn host_time(view: &View) -> Option<Sheet> {
    // An older report has no time in launches for any row.
    let is_timed = view.report.all_launched().launch_ns > 0;
    let rows = view.passed_rows().filter(|_| is_timed);
    let mut all = Vec::from_iter(rows.filter_map(|row| Some((row, host_split(row)?))));
    all.sort_by_key(|(_, parts)| Reverse(total(parts.map(|it| it.1))));
    let shown = &all[..all.len().min(view.host_limit)];
    let parts = shown.first()?.1.into_iter().enumerate().map(|(at, (heading, _))| {
        Column::of(heading, shown, |(_, parts)| {
            Some(parts[at].1).filter(|&ns| ns > 0).map(units::time)
        })
    });
    let launches = [
        Column::of("launches a call", shown, |(row, _)| launches_a_call(row)),
        Column::of("mean kernel", shown, |(row, _)| {
            row.launched.and_then(|it| it.kernel_ns.checked_div(it.kernels)).map(units::time)
        }),
    ];
    let title = title_of_first("Host time, with callees and start-up", shown.len(), all.len());
    let names = shown.iter().map(|(row, _)| Name::among(row, &view.namesakes));
    Sheet::new(title, "function", names, parts.chain(launches))
}
