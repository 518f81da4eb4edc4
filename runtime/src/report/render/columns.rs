//! Which figures each table and each export has, in order.

use super::sheet::{Column, Room};
use super::units;
use crate::report::Basis::{self, Host, Kernel, Stream};
use crate::report::view::Figure::{self, *};
use crate::report::view::{Line, View};

/// The table of functions on one basis.
pub(super) fn of_functions(basis: Basis) -> Vec<(Figure, Room)> {
    use Room::*;
    let times: &[(Figure, Room)] = match basis {
        Kernel => &[
            (TracedCalls, Always),
            (Total(Kernel), Always),
            (Share(Kernel), Always),
            (SelfTime(Kernel), Spare(3)),
            (Launches, Always),
            (Busy, Always),
            (Untimed, Spare(0)),
            (Total(Stream), Always),
            (Error(Stream), Always),
            (SelfTime(Stream), OnPage),
            (Mean(Stream), OnPage),
            (P95(Stream), OnPage),
            (Max(Stream), OnPage),
        ],
        clock => &[
            (Untimed, Always),
            (Total(clock), Always),
            (Error(clock), Always),
            (Share(clock), Always),
            (SelfTime(clock), Spare(3)),
            (Mean(clock), Always),
            (P95(clock), Spare(0)),
            (Max(clock), OnPage),
        ],
    };
    let host = Vec::from_iter((basis != Host).then_some((Total(Host), Spare(2))));
    let rest = [
        (Peak, if basis == Kernel { Spare(1) } else { Always }),
        (Growth, Always),
        (Retained, IfSortedBy),
        (Flops, Rate),
        (Bandwidth, Rate),
        (ShareOfPeakBandwidth, Rate),
    ];
    [&[(Device, Always), (Calls, Always)], times, &host, &rest].concat()
}

/// The call tree of a report on this basis.
pub(super) fn of_paths(basis: Basis) -> Vec<(Figure, Room)> {
    let leading = [Device, Calls, Total(basis), Error(basis), Share(basis), SelfTime(basis)];
    let rest: &[(Figure, Room)] = match basis {
        Kernel => &[Total(Stream), Error(Stream), Total(Host)].map(|it| (it, Room::Always)),
        Stream => &[(Total(Host), Room::Always), (SelfTime(Host), Room::Spare(0))],
        Host => &[],
    };
    [&leading.map(|figure| (figure, Room::Always)), rest].concat()
}

/// The page's table of memory by function.
pub(super) const OF_MEMORY: [Figure; 4] = [Peak, Growth, Retained, Growing];

/// The CSV's columns after the times, by key.
pub(super) const OF_CSV: [(&str, Figure); 5] = [
    ("peak_bytes", Peak),
    ("growth_bytes", Growth),
    ("retained_bytes", Retained),
    ("flops_per_s", Flops),
    ("bytes_per_s", Bandwidth),
];

/// Its last columns, each of which is there only if some row has the figure.
pub(super) const OF_CSV_IF_ANY: [(&str, Figure); 5] = [
    ("held_bytes", Held),
    ("held_at_peak_bytes", HeldAtPeak),
    ("share_of_peak_bytes_per_s", ShareOfPeakBandwidth),
    ("growing_bytes", Growing),
    ("traced_calls", TracedCalls),
];

/// Prometheus's gauges of a row's memory, by name and with their help.
pub(super) const OF_GAUGES: [(&str, Figure, &str); 5] = [
    ("memory_peak_bytes", Peak, "The highest use during any call."),
    ("memory_growth_bytes", Growth, "The most that one call added."),
    (
        "memory_retained_bytes",
        Retained,
        "The use at exit less that at entry, summed. What calls return counts, so it is no leak.",
    ),
    ("memory_held_bytes", Held, "Allocated while this was the innermost span, and not yet freed."),
    ("memory_growing_bytes", Growing, "By how much that keeps rising, for each outermost call."),
];

/// The columns of a table in text, without those that no line has a figure in.
pub(super) fn filled(
    view: &View,
    table: Option<Basis>,
    figures: Vec<(Figure, Room)>,
    lines: &[Line],
) -> Vec<Column> {
    let column = |(figure, room): (Figure, Room)| {
        let column = Column::of(&figure.heading(view, table), lines, |&line| {
            figure.value(view, line).map(units::value)
        });
        Some(column.filter(|_| !matches!(room, Room::OnPage | Room::IfSortedBy))?.with(room))
    };
    figures.into_iter().filter_map(column).collect()
}
