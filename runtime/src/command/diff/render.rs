//! A comparison of two reports, for a terminal or a pull request.

use std::collections::BTreeSet;

use super::compare::{Change, Diff};
use super::side::Sample;
use super::verdict::{By, Movement, Verdict};
use crate::report::render::escape::{markdown as prose, printable};
use crate::report::render::sheet::{Column, Name, Sheet};
use crate::report::render::{markdown, terminal, units};
use crate::report::view::{Namesakes, Value};
use crate::report::{Basis, Launched, Report};

const PANICKED: &str = "REGRESSION: panicked";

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
    if let Some(obstacle) = diff.obstacle() {
        return format!("Nothing was compared: {obstacle}");
    }
    let limit = diff.gate.limit_percent;
    let mut text = match diff.regressions() {
        0 => format!("No regression above {limit}%."),
        count => format!("{} above {limit}%.", units::counted(count, "regression")),
    };
    let rose = |it: &Movement| diff.gate.compare(it.base, it.new).verdict == Verdict::Worse;
    let times = diff.changes.iter().filter_map(|change| change.time);
    if let count @ 1.. = times.filter(|it| it.verdict == Verdict::TooFew && rose(it)).count() {
        text +=
            &format!(" {} rose by more, with too few calls to tell.", units::counted(count, "row"));
    }
    if !diff.vanished.is_empty() {
        text += &format!(" {} vanished.", units::counted(diff.vanished.len(), "row"));
    }
    text
}

fn sheets(diff: &Diff) -> impl Iterator<Item = Sheet> {
    let compared =
        Namesakes::among(diff.changes.iter().map(|it| &it.new).chain(&diff.added).map(|it| it.row));
    let before = Namesakes::among(
        diff.changes.iter().map(|it| &it.base).chain(&diff.vanished).map(|it| it.row),
    );
    let all = [
        kernel_times(diff, &compared),
        times(diff, Basis::Stream, &compared),
        times(diff, Basis::Host, &compared),
        memory(diff, &compared),
        list(true, &diff.added, &compared),
        list(false, &diff.vanished, &before),
    ];
    all.into_iter().filter(|sheet| !sheet.names.is_empty())
}

fn sheet(title: &str, names: Vec<Name>, columns: Vec<Option<Column>>) -> Sheet {
    let columns = columns.into_iter().flatten().collect();
    Sheet { title: title.to_owned(), subject: "function", names, columns }
}

/// One figure where the two sides agree.
fn pair([base, new]: [String; 2]) -> String {
    if base == new { base } else { format!("{base} → {new}") }
}

/// A table of changes, which ends with how one figure has moved.
fn judged(
    title: &str,
    rows: &[&Change],
    mut columns: Vec<Option<Column>>,
    movement: fn(&Change) -> Option<Movement>,
    words: fn(&Change) -> String,
    namesakes: &Namesakes,
) -> Sheet {
    columns.push(Column::of("change", rows, |it| rise(movement(it)?)));
    columns.push(Column::of("verdict", rows, |it| Some(words(it))).map(Column::prose));
    sheet(title, rows.iter().map(|it| Name::among(it.new.row, namesakes)).collect(), columns)
}

fn times(diff: &Diff, clock: Basis, namesakes: &Namesakes) -> Sheet {
    let rows = Vec::from_iter(diff.changes.iter().filter(|change| change.clock == clock));
    let column = |heading: &str, figure: &dyn Fn(&Sample) -> Option<String>| {
        Column::of(heading, &rows, |it| {
            Some(pair([&it.base, &it.new].map(figure).map(units::or_absent)))
        })
    };
    let words = |change: &Change| match change.left_the_gpu {
        _ if change.panics => PANICKED.to_owned(),
        true => "REGRESSION: off the GPU".to_owned(),
        false => verdict(change.time, ["slower", "faster"]),
    };
    let columns = vec![
        column("calls", &calls),
        column("total", &|it| time(By::Total, it, clock)),
        column("mean", &|it| time(By::Mean, it, clock)),
    ];
    let subject = if clock == Basis::Stream { "GPU time" } else { "Host time" };
    let title = format!("{subject}, judged by the {}", diff.gate.by.name());
    judged(&title, &rows, columns, |it| it.time, words, namesakes)
}

fn kernel_times(diff: &Diff, namesakes: &Namesakes) -> Sheet {
    let rows = Vec::from_iter(diff.changes.iter().filter(|change| change.kernels.is_some()));
    let sum = |heading: &str, unit: fn(u64) -> String, figure: fn(Launched) -> u64| {
        Column::of(heading, &rows, |it| {
            let [base, new] =
                [&it.base, &it.new].map(|it| Some(it.for_each_run(figure(it.row.launched?))));
            (base > Some(0) || new > Some(0)).then_some(pair([base?, new?].map(unit)))
        })
    };
    let gated = diff.gate.by.name();
    let columns = vec![
        sum("launches", units::count, |work| work.kernels),
        sum("waits", units::count, |work| work.syncs).map(|column| column.spare(1)),
        sum("host copies", units::bytes, |work| work.h2d_bytes.saturating_add(work.d2h_bytes))
            .map(|column| column.spare(0)),
        Column::of(gated, &rows, |it| {
            it.kernels.map(|it| pair([it.base, it.new].map(units::time)))
        }),
    ];
    let words = |it: &Change| verdict(it.kernels, ["slower", "faster"]);
    let title = format!("Kernel time, judged by the {gated}");
    judged(&title, &rows, columns, |it| it.kernels, words, namesakes)
}

fn memory(diff: &Diff, namesakes: &Namesakes) -> Sheet {
    let has_memory = |it: &&Change| it.base.row.memory.is_some() || it.new.row.memory.is_some();
    let rows = Vec::from_iter(diff.changes.iter().filter(has_memory));
    let base = Column::of("base", &rows, |it| peak(&it.base));
    let columns = vec![base, Column::of("new", &rows, |it| peak(&it.new))];
    let words = |it: &Change| verdict(it.memory, ["higher", "lower"]);
    judged("Memory peak", &rows, columns, |it| it.memory, words, namesakes)
}

fn list(are_new: bool, rows: &[Sample], namesakes: &Namesakes) -> Sheet {
    let title = if are_new { "New rows" } else { "Vanished rows" };
    let time = |by: By, it: &Sample| time(by, it, Basis::clock_of(it.row));
    let columns = vec![
        Column::of("calls", rows, calls),
        Column::of("clock", rows, |it| Some(Basis::clock_of(it.row).name().to_owned())),
        Column::of("total", rows, |it| time(By::Total, it)),
        Column::of("mean", rows, |it| time(By::Mean, it)),
        Column::of("peak mem", rows, peak),
        Column::of("verdict", rows, |it| (are_new && it.panicked > 0).then(|| PANICKED.to_owned())),
    ];
    sheet(title, rows.iter().map(|it| Name::among(it.row, namesakes)).collect(), columns)
}

fn time(by: By, sample: &Sample, clock: Basis) -> Option<String> {
    let mark = if clock.error(sample.row).is_some() { "~" } else { "" };
    Some(format!("{mark}{}", units::time(by.figure(sample, clock)?)))
}

fn calls(sample: &Sample) -> Option<String> {
    Some(units::count(sample.for_each_run(sample.row.calls)))
}

fn peak(sample: &Sample) -> Option<String> {
    Some(units::value(Value::of_memory(sample.row.memory.as_ref()?, |memory| memory.peak_bytes)))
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
        Some(Verdict::TooFew) => "too few to call".to_owned(),
        Some(Verdict::Sampled) => "not judged: sampled".to_owned(),
        None => "not comparable".to_owned(),
    }
}

fn remarks(diff: &Diff) -> Vec<String> {
    let mut remarks: Vec<String> = Vec::new();
    let mut add = |remark: &str| remarks.push(printable(remark));
    let any = |is_so: &dyn Fn(&Change) -> bool| diff.changes.iter().any(is_so);
    for warning in diff.sides.iter().flat_map(|side| &side.warnings) {
        add(&format!("Warning: {warning} Its last calls may be missing."));
    }
    let [base, new] = diff.sides.map(|side| side.runs.len());
    if base + new > 2 {
        let base = units::counted(base, "run");
        add(&format!("Compared {base} with {new}. Calls and totals are those of a mean run."));
    }
    if diff.sides[0].merged.kernels.is_some() != diff.sides[1].merged.kernels.is_some() {
        add("Only one side ran in the kernels mode, which slows each launch.");
    }
    if diff.sides.iter().any(|side| side.lacks_records()) {
        add("Kernel time is not compared, since many launches have no record.");
    }
    if any(&|it| [&it.base, &it.new].iter().any(|side| it.clock.error(side.row).is_some())) {
        add("A time marked ~ is estimated from some of the calls. Its error counts as noise.");
    }
    if let Some(change) = diff.changes.iter().find(|change| change.left_the_gpu) {
        let reasons = Vec::from_iter(change.new.row.untimed.keys().map(String::as_str)).join(", ");
        add(&format!(
            "Calls that had GPU time now have none, as after a fall back to the CPU. The reasons for \
             {}: {reasons}. If that is meant, leave the row out with --filter.",
            change.new.row.name
        ));
    }
    if any(&|it| Basis::clock_of(it.base.row) > Basis::clock_of(it.new.row)) {
        add("Some rows have GPU time only now. It is never compared with host time.");
    }
    if any(&|it| it.time.is_some_and(|time| time.verdict == Verdict::TooFew)) {
        add("One call, or a small sample, has no spread. To judge such rows, give each side a \
             folder of several runs.");
    }
    let is_hidden = |change: &Change| {
        let [base, new] = [&change.base, &change.new].map(|it| it.for_each_run(it.row.calls));
        diff.gate.compare(base, new).verdict == Verdict::Worse && !change.is_regression()
    };
    if diff.gate.by == By::Mean && any(&is_hidden) {
        add("Some rows have more calls than before. Only --by total fails on that.");
    }
    let [base, new] = diff.sides.map(|side| device_names(&side.merged));
    if base != new && !base.is_empty() && !new.is_empty() {
        add(&format!("The runs had different devices: {base}, then {new}."));
    }
    remarks
}

fn device_names(report: &Report) -> String {
    let names = BTreeSet::from_iter(report.machine.devices.iter().map(|it| &*it.name));
    Vec::from_iter(names).join(", ")
}
