//! A comparison of two reports, for a terminal or a pull request.

use super::compare::{Change, Diff, Movement, Verdict};
use crate::report::Function;
use crate::report::render::escape::{markdown as prose, printable};
use crate::report::render::sheet::{Column, Name, Sheet};
use crate::report::render::{markdown, terminal, units, words};
use crate::report::view::Clock;

pub(super) fn text(diff: &Diff) -> String {
    let mut blocks = Vec::from_iter(sheets(diff).map(terminal::table));
    blocks.push(remarks(diff).iter().map(|remark| terminal::paragraph("• ", remark)).collect());
    blocks.push(terminal::paragraph("", &outcome(diff)));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

pub(super) fn markdown(diff: &Diff) -> String {
    let mut blocks = vec![format!("**gpu-timed: {}**\n", outcome(diff))];
    blocks.extend(sheets(diff).map(|sheet| markdown::table(&sheet)));
    blocks.push(remarks(diff).iter().map(|remark| format!("- {}\n", prose(remark))).collect());
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn outcome(diff: &Diff) -> String {
    let limit = diff.limit_percent;
    match diff.regressions() {
        0 if diff.changes.is_empty() => {
            "No function ran in both, so nothing was compared.".to_owned()
        }
        0 => format!("No regression above {limit}%."),
        count => format!("{} above {limit}%.", units::counted(count, "regression")),
    }
}

fn sheets(diff: &Diff) -> impl Iterator<Item = Sheet> {
    let lists = [("New rows", &diff.added), ("Vanished rows", &diff.vanished)];
    let all = [times(diff), memory(diff)].into_iter();
    all.chain(lists.map(|(title, rows)| list(title, rows))).filter(|sheet| !sheet.names.is_empty())
}

fn sheet(title: &str, names: Vec<Name>, columns: Vec<Option<Column>>) -> Sheet {
    let columns = columns.into_iter().flatten().collect();
    Sheet { title: title.to_owned(), subject: "function", names, columns }
}

fn times(diff: &Diff) -> Sheet {
    let rows = &diff.changes;
    let clocks = |change: &Change| match [&change.base, &change.new].map(Clock::of) {
        [base, new] if base == new => new.name().to_owned(),
        [base, new] => format!("{}, then {}", base.name(), new.name()),
    };
    let columns = vec![
        Column::of("clock", rows, |it| Some(clocks(it))).map(Column::prose),
        Column::of("base", rows, |it| Some(units::time(it.time?.base))),
        Column::of("new", rows, |it| Some(units::time(it.time?.new))),
        Column::of("change", rows, |it| rise(it.time?)),
        Column::of("verdict", rows, |it| Some(verdict(it.time, ["slower", "faster"])))
            .map(Column::prose),
    ];
    sheet("Mean time for each call", rows.iter().map(|it| Name::of(&it.new)).collect(), columns)
}

fn memory(diff: &Diff) -> Sheet {
    let has_memory = |change: &&Change| change.base.memory.is_some() || change.new.memory.is_some();
    let rows = Vec::from_iter(diff.changes.iter().filter(has_memory));
    let columns = vec![
        Column::of("base", &rows, |it| peak(&it.base)),
        Column::of("new", &rows, |it| peak(&it.new)),
        Column::of("change", &rows, |it| rise(it.memory?)),
        Column::of("verdict", &rows, |it| Some(verdict(it.memory, ["higher", "lower"])))
            .map(Column::prose),
    ];
    sheet("Memory peak", rows.iter().map(|it| Name::of(&it.new)).collect(), columns)
}

fn list(title: &str, rows: &[Function]) -> Sheet {
    let columns = vec![
        Column::of("calls", rows, |row| Some(units::count(row.calls))),
        Column::of("clock", rows, |row| Some(Clock::of(row).name().to_owned())),
        Column::of("mean", rows, |row| Some(units::time(Clock::of(row).times(row)?.mean_ns))),
        Column::of("peak mem", rows, peak),
    ];
    sheet(title, rows.iter().map(Name::of).collect(), columns)
}

fn peak(row: &Function) -> Option<String> {
    words::memory(row, |memory| memory.peak_bytes)
}

fn rise(Movement { base, new, .. }: Movement) -> Option<String> {
    let ratio = (base > 0).then(|| new as f64 / base as f64)?;
    Some(match ratio {
        1.0 => "0.0%".to_owned(),
        ..10.0 => format!("{:+.1}%", (ratio - 1.0) * 100.0),
        _ => format!("{}×", units::number(ratio)),
    })
}

fn verdict(movement: Option<Movement>, [worse, better]: [&str; 2]) -> String {
    match movement.map(|movement| movement.verdict) {
        Some(Verdict::Worse) => format!("REGRESSION: {worse}"),
        Some(Verdict::Better) => better.to_owned(),
        Some(Verdict::WithinLimit) => "within the limit".to_owned(),
        Some(Verdict::TooClose) => "too close to call".to_owned(),
        None => "not comparable".to_owned(),
    }
}

fn remarks(diff: &Diff) -> Vec<String> {
    let mut remarks: Vec<String> = Vec::new();
    if diff.changes.iter().any(|change| Clock::of(&change.base) != Clock::of(&change.new)) {
        remarks.push(
            "Some rows have GPU time in only one run. It is never compared with host time.".into(),
        );
    }
    if let Some([base, new]) = &diff.other_devices {
        let (base, new) = (base.join(", "), new.join(", "));
        remarks.push(printable(&format!("The runs had different devices: {base}, then {new}.")));
    }
    remarks
}
