//! The sentences around the tables, which every format shares. All that they return is printable.

use std::collections::BTreeSet;

use super::escape::printable;
use super::units;
use crate::report::view::{Clock, Mark, Row, View, guesses};
use crate::report::{Function, Memory};

const LOWER_BOUND: char = '≥';
pub(super) const NO_CALLS: &str = "No annotated function was called.";

/// What ran, where and for how long.
pub(super) fn heading(view: &View) -> Vec<String> {
    let report = view.report;
    let devices: BTreeSet<&str> = report.machine.devices.iter().map(|it| &*it.name).collect();
    let processes = report.processes.len();
    let parts = [
        Some(report.process.program.clone()),
        report.process.rank.map(|rank| format!("rank {rank}")),
        (processes > 1).then(|| format!("{} processes", units::count(processes as u64))),
        Some(Vec::from_iter(devices).join(", ")),
        Some(report.process.wall_ns).filter(|&ns| ns > 0).map(|ns| units::time(ns) + " wall time"),
    ];
    parts.iter().flatten().filter(|part| !part.is_empty()).map(|part| printable(part)).collect()
}

/// The line above the rows that are listed under `clock`.
pub(super) fn section(view: &View, clock: Clock) -> String {
    let summed = if view.report.processes.len() > 1 { ", summed over the processes" } else { "" };
    match (clock, view.clock()) {
        (Clock::Gpu, _) => {
            format!("GPU time: {} in spans{summed}", units::time(view.whole_ns(clock)))
        }
        (Clock::Host, Clock::Gpu) => format!("Host time of the functions without GPU time{summed}"),
        (Clock::Host, Clock::Host) => {
            format!("No call was timed on a GPU: these are host times{summed}")
        }
    }
}

pub(crate) fn memory(function: &Function, figure: fn(&Memory) -> u64) -> Option<String> {
    Some(bytes_of(function, figure(function.memory.as_ref()?)))
}

/// A memory figure, marked if `function`'s are only samples.
pub(super) fn bytes_of(function: &Function, bytes: u64) -> String {
    let bytes = units::bytes(bytes);
    if has_lower_bounds(function) { format!("{LOWER_BOUND}{bytes}") } else { bytes }
}

fn has_lower_bounds(function: &Function) -> bool {
    function.memory.as_ref().is_some_and(|memory| memory.source == "device")
}

/// A line beneath the tables, with the mark that it explains.
pub(super) struct Remark {
    pub symbol: Option<char>,
    pub text: String,
}

pub(super) fn remarks(view: &View) -> Vec<Remark> {
    let mut remarks: Vec<Remark> = Vec::new();
    let mut notes = Vec::from_iter(&view.report.notes);
    let mut add = |symbol: Option<char>, text: &str| {
        remarks.push(Remark { symbol, text: printable(text) });
    };
    let in_use = |mark: &Mark| view.rows.iter().any(|row| row.marks.contains(mark));
    for mark in Mark::ALL.into_iter().filter(in_use) {
        let mut text = format!("{}: {}", mark.name(), mark.meaning());
        // The runtime's own note on guessed streams is that mark's explanation, unless a warning
        // above the table has better advice.
        if mark == Mark::Guessed {
            let note = notes.iter().position(|note| note.kind == "guessed_stream");
            note.into_iter().for_each(|at| text.clone_from(&notes.remove(at).text));
            if guesses::fix(view).is_some() {
                text = "guessed: nothing named the stream. See the warning above the table."
                    .to_owned();
            }
        }
        let is_guess = |row: &Row| row.marks.contains(&Mark::Guessed);
        if mark == Mark::FollowsHost
            && view.rows.iter().filter(|row| row.marks.contains(&mark)).all(is_guess)
        {
            text = format!(
                "{}: the guessed stream may have been idle. Name the stream before you act on that.",
                mark.name()
            );
        }
        add(Some(mark.symbol()), &text);
    }
    if view.rows.iter().any(|row| has_lower_bounds(row.function)) {
        let text = "lower bound: the whole device's use, read only as spans start and end.";
        add(Some(LOWER_BOUND), text);
    }
    let reasons = view.untimed().into_iter();
    let reasons =
        Vec::from_iter(reasons.map(|(why, calls)| format!("{} {why}", units::count(calls))));
    if !reasons.is_empty() {
        add(None, &format!("Untimed calls: {}.", reasons.join(", ")));
    }
    if let Some(text) = left_out(view) {
        add(None, &text);
    }
    notes.iter().for_each(|note| add(None, &note.text));
    remarks
}

/// What the view does not list row by row, and how to see it.
fn left_out(view: &View) -> Option<String> {
    let rolled = view.report.functions.iter().filter(|row| row.merged_labels.is_some()).count();
    let mut sentences: Vec<String> = Vec::new();
    if rolled > 0 && view.to_see_all.is_some() {
        sentences.push(format!("Labels are rolled up in {}.", units::counted(rolled, "row")));
    }
    if view.hidden_rows > 0 {
        sentences.push(format!("Not shown: {}.", units::counted(view.hidden_rows, "more row")));
    }
    sentences.first()?;
    sentences.extend(view.to_see_all.map(str::to_owned));
    Some(sentences.join(" "))
}
