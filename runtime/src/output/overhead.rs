//! The notes on what spans cost: with no budget, and under one.

use std::collections::BTreeMap;

use crate::{
    record::budget,
    report::{
        Function, Note, Report, Untimed,
        render::units::{count, percent, time},
    },
    source::costs,
};

/// The share of the wall time from which events are worth a note.
const NOTICEABLE: f64 = 0.05;
/// A shorter run's wall time says little.
const FEWEST_CALLS: u64 = 1_000;

pub(super) fn notes(report: &Report) -> Vec<Note> {
    let note = |kind: &str, text: Option<String>| Some(Note { kind: kind.to_owned(), text: text? });
    let notes = match budget::share() {
        None => [note("overhead", of_events(report)), None],
        Some(share) => {
            [note("budget", of_budget(report, share)), note("counting", of_counting(report, share))]
        }
    };
    notes.into_iter().flatten().collect()
}

fn timed(row: &Function) -> u64 {
    row.gpu.as_ref().map_or(0, |gpu| gpu.count)
}

fn of_events(report: &Report) -> Option<String> {
    let mut by_device: BTreeMap<Option<u32>, u64> = BTreeMap::new();
    for row in &report.functions {
        let traced = row.traced().map_or(0, |it| it.calls);
        *by_device.entry(row.device).or_default() += timed(row).saturating_sub(traced);
    }
    let (calls, each_ns) = (by_device.into_values().max()?, costs::of_timed_call_ns());
    let share = (calls * each_ns) as f64 / report.process.wall_ns.max(1) as f64;
    (calls >= FEWEST_CALLS && share > NOTICEABLE).then(|| {
        format!(
            "The spans' own events took up to {} of the wall time: {} calls, each measured at about {}.",
            percent(share.min(1.0)),
            count(calls),
            time(each_ns),
        )
    })
}

fn of_budget(report: &Report, share: f64) -> Option<String> {
    let timed: u64 = report.functions.iter().map(timed).sum();
    let left_out: u64 =
        report.functions.iter().map(|row| row.untimed_for(Untimed::SampledOut)).sum();
    (left_out > 0).then(|| {
        format!(
            "Under a budget of {}, {} of {} calls were timed. Totals, shares and self times marked ~ \
             are estimates. Memory figures cover only the timed calls, so a rare peak can be missed.",
            percent(share),
            count(timed),
            count(timed + left_out),
        )
    })
}

fn of_counting(report: &Report, share: f64) -> Option<String> {
    let calls: u64 = report.functions.iter().map(|row| row.calls).sum();
    let counting = (calls * costs::COUNTING_NS) as f64 / report.process.wall_ns.max(1) as f64;
    (calls >= FEWEST_CALLS && counting > share).then(|| {
        format!(
            "Counting {} calls, at about {} of the host's time each, alone took {} of the wall time, \
             which is over the budget.",
            count(calls),
            time(costs::COUNTING_NS),
            percent(counting),
        )
    })
}
