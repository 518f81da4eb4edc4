//! A comparison of two reports, for a terminal or a pull request.

use std::collections::BTreeMap;

use super::super::runs::{Sample, caveats};
use super::compare::Measure::{self, Growth, Kernels, Peak, Time};
use super::compare::{Change, Diff};
use super::figure::{Verdict, peak_bytes};
use super::{By, noise::mean};
use crate::report::render::escape::{markdown as prose, printable};
use crate::report::render::sheet::{Column, Name, Sheet};
use crate::report::render::{kernel_name, markdown, terminal, units};
use crate::report::{Basis, Function, Launched, view::Namesakes};

const PANICKED: &str = "REGRESSION: panicked";
/// For each row.
const MOST_KERNELS: usize = 5;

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
    let limit = diff.gate.limit_percent;
    let mut text = match (diff.obstacle(), diff.regressions()) {
        (Some(obstacle), _) => return format!("Nothing was compared: {obstacle}"),
        (None, 0) => format!("No regression above {limit}%."),
        (None, count) => format!("{} above {limit}%.", units::counted(count, "regression")),
    };
    let times = diff.changes.iter().filter_map(|change| change.figure(Time));
    let rose = |verdict| {
        times.clone().filter(|it| it.verdict == verdict && it.shown[1] > it.shown[0]).count()
    };
    for (count, what) in [
        (rose(Verdict::TooClose), "rose by more, within the noise"),
        (rose(Verdict::TooFew), "rose by more, with too few calls to tell"),
        (diff.vanished.len(), "vanished"),
    ] {
        text.extend((count > 0).then(|| format!(" {} {what}.", units::counted(count, "row"))));
    }
    text
}

fn sheets(diff: &Diff) -> impl Iterator<Item = Sheet> {
    let now =
        Namesakes::among(diff.changes.iter().map(|it| &it.new).chain(&diff.added).map(|it| it.row));
    let before = Namesakes::among(
        diff.changes.iter().map(|it| &it.base).chain(&diff.vanished).map(|it| it.row),
    );
    let judged = |measure: Measure, clock: Basis| judged(diff, measure, clock, &now);
    let all = [
        judged(Kernels, Basis::Kernel),
        judged(Time, Basis::Stream),
        judged(Time, Basis::Host),
        kernels_of_slower_rows(diff),
        judged(Peak, Basis::Stream),
        judged(Growth, Basis::Stream),
        list(true, &diff.added, &now),
        list(false, &diff.vanished, &before),
    ];
    all.into_iter().flatten()
}

/// One figure where the two sides agree.
fn pair([base, new]: [String; 2]) -> String {
    if base == new { base } else { format!("{base} → {new}") }
}

/// The table of one measure, which ends with how it has moved.
fn judged(diff: &Diff, measure: Measure, clock: Basis, namesakes: &Namesakes) -> Option<Sheet> {
    let rows = Vec::from_iter(diff.changes.iter().filter(|it| match measure {
        Time => it.clock == clock,
        Peak => it.base.row.memory.is_some() || it.new.row.memory.is_some(),
        Kernels | Growth => it.figure(measure).is_some(),
    }));
    let both = |heading: &str, cell: &dyn Fn(&Sample) -> Option<String>| {
        Column::of(heading, &rows, |it| {
            Some(pair([&it.base, &it.new].map(cell).map(units::or_absent)))
        })
    };
    let gated = |heading: &str, unit: fn(u64) -> String| {
        Column::of(heading, &rows, |it| {
            Some(pair(it.figure(measure)?.shown.map(|it| unit(it as u64))))
        })
    };
    let work = |heading: &str, unit: fn(u64) -> String, sum: fn(Launched) -> u64| {
        let of_run = |row: &Function| By::Total.work(row, sum(row.launched?));
        let is_any =
            rows.iter().flat_map(|it| [&it.base, &it.new]).any(|it| of_run(it.row) > Some(0.0));
        both(heading, &|it| Some(unit(mean(&it.each_run(of_run))?.round() as u64)))
            .filter(|_| is_any)
    };
    let by = if measure == Kernels && diff.gate.by != By::Total { By::Mean } else { diff.gate.by };
    let name = |by: By| format!("{by:?}").to_lowercase();
    let subject = ["Kernel", "GPU", "Host"][clock as usize];
    let title = format!("{subject} time, judged by the {}", name(by));
    let (title, mut columns) = match measure {
        Time => {
            let times = [By::Total, if by == By::Total { By::Mean } else { by }];
            let [total, each] = times.map(|by| both(&name(by), &|it| time(by, it, clock)));
            (&*title, vec![both("calls", &calls), total, each])
        }
        Kernels => {
            let waits = work("waits", units::count, |it| it.syncs).map(|column| column.spare(1));
            let copies =
                work("host copies", units::bytes, |it| it.h2d_bytes.saturating_add(it.d2h_bytes));
            let launches = work("launches", units::count, |it| it.kernels);
            let time = gated(&name(by), units::time);
            (&*title, vec![launches, waits, copies.map(|it| it.spare(0)), time])
        }
        Peak => {
            let base = Column::of("base", &rows, |it| peak(&it.base));
            ("Memory peak", vec![base, Column::of("new", &rows, |it| peak(&it.new))])
        }
        Growth => ("Memory that piles up", vec![gated("with each step", units::bytes)]),
    };
    columns.push(Column::of("change", &rows, |it| rise(it.figure(measure)?.shown)));
    let verdicts = Column::of("verdict", &rows, |it| Some(verdict(it, measure).into()));
    columns.push(verdicts.map(Column::prose));
    let names = rows.iter().map(|it| Name::among(it.new.row, namesakes));
    Sheet::new(title.to_owned(), "function", names, columns)
}

/// Those that are new, gone or slower in such a row or in its callees, the largest change first.
fn kernels_of_slower_rows(diff: &Diff) -> Option<Sheet> {
    let traced = diff.changes.iter().filter(|it| it.figure(Kernels).is_some());
    let slower = Vec::from_iter(traced.clone().filter(|it| {
        [Kernels, Time].map(|measure| it.verdict(measure)).contains(&Some(Verdict::Worse))
    }));
    let mut all: Vec<(&str, [f64; 2], &Function)> = Vec::new();
    for change in traced.filter(|it| slower.iter().any(|outer| it.new.is_within(&outer.new))) {
        let mut own: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
        for (at, it) in [&change.base, &change.new].into_iter().enumerate() {
            for kernel in it.kernels() {
                own.entry(&kernel.name).or_default()[at] =
                    By::Mean.work(it.row, kernel.total_ns).unwrap_or(0.0);
            }
        }
        let mut own = Vec::from_iter(own.into_iter().map(|(name, ns)| (name, ns, change.new.row)));
        own.retain(|&(_, ns, _)| ns[1] == 0.0 || diff.gate.verdict(ns) == Verdict::Worse);
        own.sort_by_key(|(_, [base, new], _)| -(new - base).abs() as i64);
        all.extend(own.into_iter().take(MOST_KERNELS));
    }
    let short = kernel_name::shorten(all.iter().map(|it| it.0), 44);
    let cell = |ns: f64| units::or_absent((ns > 0.0).then(|| units::time(ns as u64)));
    let change =
        |ns: [f64; 2]| if ns[1] == 0.0 { "gone".into() } else { rise(ns).unwrap_or("new".into()) };
    let launcher =
        |it: Name| kernel_name::cut(&format!("{}{}", it.without_modules(), it.suffix), 36);
    let columns = [
        Column::of("launched in", &all, |it| Some(launcher(Name::of(it.2)))).map(Column::prose),
        Column::of("for each call", &all, |it| Some(pair(it.1.map(cell)))),
        Column::of("change", &all, |it| Some(change(it.1))),
    ];
    let names = all.iter().map(|it| Name::new(&short[it.0], None));
    Sheet::new("Kernels of the slower rows".to_owned(), "kernel", names, columns)
}

fn list(are_new: bool, rows: &[Sample], namesakes: &Namesakes) -> Option<Sheet> {
    let title = if are_new { "New rows" } else { "Vanished rows" };
    let time = |by: By, it: &Sample| time(by, it, Basis::clock_of(it.row));
    let columns = [
        Column::of("calls", rows, calls),
        Column::of("clock", rows, |it| Some(Basis::clock_of(it.row).name().to_owned())),
        Column::of("total", rows, |it| time(By::Total, it)),
        Column::of("mean", rows, |it| time(By::Mean, it)),
        Column::of("peak mem", rows, peak),
        Column::of("verdict", rows, |it| (are_new && it.panicked() > 0).then(|| PANICKED.into())),
    ];
    let names = rows.iter().map(|it| Name::among(it.row, namesakes));
    Sheet::new(title.to_owned(), "function", names, columns)
}

fn time(by: By, sample: &Sample, clock: Basis) -> Option<String> {
    let mark = if clock.error(sample.row).is_some() { "~" } else { "" };
    Some(mark.to_owned() + &units::time(mean(&sample.each_run(|row| by.time(row, clock)))? as u64))
}

fn calls(sample: &Sample) -> Option<String> {
    Some(units::count(sample.calls_in_a_run().round() as u64))
}

fn peak(sample: &Sample) -> Option<String> {
    let mark = sample.row.memory.as_ref()?.is_lower_bound().then_some(units::LOWER_BOUND);
    Some(String::from_iter(mark) + &units::bytes(mean(&sample.each_run(peak_bytes))? as u64))
}

fn rise([base, new]: [f64; 2]) -> Option<String> {
    Some(match (base > 0.0).then_some(new / base)? {
        0.9995..1.0005 => "0.0%".to_owned(),
        ratio @ ..10.0 => format!("{:+.1}%", (ratio - 1.0) * 100.0),
        ratio => format!("{}×", units::number(ratio)),
    })
}

fn verdict(change: &Change, measure: Measure) -> &'static str {
    match (change.verdict(measure), measure) {
        (_, Time) if change.panics => PANICKED,
        (_, Time) if change.left_the_gpu => "REGRESSION: off the GPU",
        (Some(Verdict::Worse), Time | Kernels) => "REGRESSION: slower",
        (Some(Verdict::Worse), Peak) => "REGRESSION: higher",
        (Some(Verdict::Worse), Growth) => "REGRESSION: grows",
        (Some(Verdict::Better), Time | Kernels) => "faster",
        (Some(Verdict::Better), Peak | Growth) => "lower",
        (Some(Verdict::WithinLimit), _) => "within the limit",
        (Some(Verdict::TooClose), _) => "too close to call",
        (Some(Verdict::TooFew), _) => "too few to call",
        (Some(Verdict::Sampled), _) => "not judged: sampled",
        (Some(Verdict::Moved), _) => "took over a wait",
        (None, _) => "not comparable",
    }
}

fn remarks(diff: &Diff) -> Vec<String> {
    let mut remarks = caveats(diff.sides);
    let name = |it: &Change| Name::of(it.new.row).whole();
    remarks.extend(diff.changes.iter().filter_map(|row| {
        let (step, row) = (name(diff.step_that_moved_a_wait(row)?), name(row));
        Some(format!("{step} is no slower: a wait inside it has only moved to {row}."))
    }));
    remarks.extend(diff.changes.iter().find(|it| it.left_the_gpu).map(|it| {
        let reasons = Vec::from_iter(it.new.row.untimed.keys().map(String::as_str)).join(", ");
        format!("Calls of {} that had GPU time now have none. The reasons: {reasons}.", name(it))
    }));
    if let Some([assumed, margin]) = diff.noise.map(|it| it.map(units::percent)) {
        let basis = match diff.sides.each_ref().map(|side| side.each.len()) {
            [1, 1] => format!("One run a side cannot show the noise, so {assumed} is assumed"),
            [base, new] => format!("Figures are the means of {base} and of {new} runs"),
        };
        remarks.push(format!("{basis}. Noise can move a usual row by {margin}."));
    }
    let mut add_if_any = |is_so: &dyn Fn(&Change) -> bool, remark: &str| {
        remarks.extend(diff.changes.iter().any(is_so).then(|| remark.to_owned()));
    };
    let is_estimated = |it: &Change| it.clock.error(it.base.row).or(it.clock.error(it.new.row));
    let remark = "A time marked ~ is estimated from some of the calls. Its error counts as noise.";
    add_if_any(&|it| is_estimated(it).is_some(), remark);
    let remark = "Some rows have GPU time only now. It is never compared with host time.";
    add_if_any(&|it| Basis::clock_of(it.base.row) > Basis::clock_of(it.new.row), remark);
    let calls = |it: &Change| diff.gate.verdict([&it.base, &it.new].map(Sample::calls_in_a_run));
    let is_hidden = |it: &Change| calls(it) == Verdict::Worse && !it.is_regression();
    let remark = "Some rows have more calls than before. Only --by total fails on that.";
    add_if_any(&|it| diff.gate.by != By::Total && is_hidden(it), remark);
    remarks.iter().map(|it| printable(it)).collect()
}
