//! Where each device's time went, which a report starts with.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::units;
use super::words::{self, Finding, OUTSIDE};
use crate::report::model::Member;
use crate::report::ranks::{Late, process_name};
use crate::report::sums::total;
use crate::report::view::{Row, View, guesses};
use crate::report::{Basis, Function, Gpu, StreamChoice};

pub(super) const PARTS: [&str; 4] = ["computing", "communicating", "copying", "idle"];
/// The devices that get a line, where the screen is to be fitted.
const MOST_ON_SCREEN: usize = 8;
const MOST_NAMED: usize = 3;
/// A part other than computing gets the advice from this percentage on. It can be won back whole.
const WORTH_ADVICE: u64 = 10;
/// Below this share of the wall time, events alone leave too much unexplained.
const WELL_COVERED: f64 = 0.75;

/// One device of one process.
pub(super) struct Account {
    pub title: String,
    pub gpu: Gpu,
    is_late: bool,
}

/// Those that can be trusted. They are empty unless the kernels mode was on.
pub(super) fn accounts(view: &View) -> Vec<Account> {
    let members = view.report.members();
    let mut all: Vec<Account> = Vec::new();
    for (at, member) in members.iter().enumerate().filter(|(_, it)| !it.lacks_records) {
        for gpu in member.accounts.gpus.iter().filter(|gpu| gpu.window_ns > 0) {
            let whose = if members.len() > 1 { process_name(member) + ", " } else { String::new() };
            let title = format!("{whose}GPU {}, over {}", gpu.device, units::time(gpu.window_ns));
            let is_late = view.report.late_process == Some(at);
            all.push(Account { title, gpu: gpu.clone(), is_late });
        }
    }
    all
}

/// Whole percentages that add up to 100: the parts that lose most by rounding down are rounded up.
pub(super) fn percentages(parts: [u64; 4]) -> [u64; 4] {
    let whole = parts.iter().map(|&ns| u128::from(ns)).sum::<u128>().max(1);
    let mut percents = parts.map(|ns| (u128::from(ns) * 100 / whole) as u64);
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&at| Reverse(u128::from(parts[at]) * 100 % whole));
    for at in order.into_iter().take((100 - total(percents)) as usize) {
        percents[at] += 1;
    }
    percents
}

pub(super) fn in_words(gpu: &Gpu) -> String {
    let parts = PARTS.iter().zip(percentages(gpu.parts()));
    Vec::from_iter(parts.map(|(part, percent)| format!("{part} {percent}%"))).join(", ")
}

/// With `with_each`, every device gets its line. The page draws those as bars.
pub(super) fn findings(view: &View, with_each: bool) -> Vec<Finding> {
    let all = accounts(view);
    let Some(leading) = all.iter().max_by_key(|it| (it.is_late, it.gpu.idle_ns)) else {
        return coverage(view);
    };
    let line = |it: &Account| with_each.then(|| Finding::new(&it.title, in_words(&it.gpu)));
    let mut lines = Vec::from_iter(late_process(view));
    if all.len() <= 2 {
        for it in &all {
            let subject = if with_each {
                "  idle during".to_owned()
            } else {
                format!("{}, idle during", it.title)
            };
            lines.extend(line(it).into_iter().chain(idle_during(view, &it.gpu, subject)));
        }
        lines.push(advice(view, &all));
        return lines;
    }
    // With many devices, the conclusions come first.
    let whose = leading.title.split(", over").next().unwrap_or_default();
    lines.extend(idle_during(view, &leading.gpu, format!("{whose} was idle during")));
    lines.push(advice(view, &all));
    let limit = if view.to_see_all.is_some() { MOST_ON_SCREEN } else { usize::MAX };
    let shown = all.iter().enumerate().filter(|&(at, it)| at < limit || it.is_late);
    lines.extend(shown.filter_map(|(_, it)| line(it)));
    lines.extend(
        (with_each && all.len() > limit)
            .then(|| Finding::new("…", format!("{} in all", all.len()))),
    );
    lines
}

fn idle_during(view: &View, gpu: &Gpu, subject: String) -> Option<Finding> {
    let rows = gpu
        .idle_during
        .iter()
        .filter_map(|it| Some((Some(view.report.functions.get(it.function)?), it.ns)));
    let mut all = Vec::from_iter(rows.chain([(None, gpu.idle_outside_ns)]));
    all.retain(|&(_, ns)| ns > gpu.window_ns / 1_000);
    all.sort_by_key(|&(_, ns)| Reverse(ns));
    let named = all.iter().take(MOST_NAMED).map(|&(row, ns)| {
        let name = row.map_or(OUTSIDE.to_owned(), |row| words::brief(view, row));
        format!("{name} {}", units::time(ns))
    });
    (!all.is_empty()).then(|| Finding::new(subject, Vec::from_iter(named).join(", ")))
}

fn advice(view: &View, all: &[Account]) -> Finding {
    let sum = |figure: &dyn Fn(&Gpu) -> u64| total(all.iter().map(|it| figure(&it.gpu)));
    let parts = [0, 1, 2, 3].map(|at| sum(&|gpu| gpu.parts()[at]));
    let percents = percentages(parts);
    let lost = (1..4).max_by_key(|&at| parts[at]).filter(|&at| percents[at] >= WORTH_ADVICE);
    let others = all.iter().filter(|it| !it.is_late).count() as u64;
    let waited_ns = lateness(view).map_or(0, |(_, ns)| ns.saturating_mul(others));
    let (subject, text) = match lost {
        None => ("Mostly computing", "only faster kernels will help much. Start with the longest."),
        Some(1) if waited_ns > parts[1] / 2 => {
            ("Most is lost to waiting for that rank", "speed it up, or give it less work.")
        }
        Some(1) => (
            "Most is lost to communication",
            "overlap the collectives with computing, or send less.",
        ),
        Some(2) => {
            ("Most is lost to copying", "copy less, from pinned memory, or on a stream of its own.")
        }
        _ if sum(&|gpu| gpu.idle_outside_ns) > parts[3] / 2 => (
            "Most is lost to idling outside spans",
            "unless there was no work, annotate what the host does then.",
        ),
        _ => (
            "Most is lost to idling",
            "shorten the host's work in those functions, or queue the GPU's next work before it.",
        ),
    };
    Finding::new(subject, text)
}

/// The late process, and how much longer the median of the others spent in collectives.
fn lateness<'a>(view: &View<'a>) -> Option<(&'a Member, u64)> {
    let members = &view.report.processes;
    Late::process(members).map(|late| (&members[late.index], late.waited_ns))
}

fn late_process(view: &View) -> Option<Finding> {
    let (late, waited_ns) = lateness(view)?;
    let share = Late::process(&view.report.processes)?.share;
    let text = format!(
        "{}. The others waited {} longer in their collectives (the median), or {} of its time.",
        process_name(late),
        units::time(waited_ns),
        units::percent(share),
    );
    Some(Finding::new("Late", text))
}

/// Events cannot tell what a device did between spans, or whether two streams ran at once.
fn coverage(view: &View) -> Vec<Finding> {
    let whole = View::new(view.report);
    let members = view.report.members();
    let wall_ns = total(members.iter().map(|member| member.wall_ns));
    // A guessed stream's time may say nothing of the device, which matters if it carries the table.
    let has_warning = guesses::fix(view).is_some();
    let counts = |row: &Function| !has_warning || row.stream != Some(StreamChoice::Guessed);
    let timed = whole.rows.iter().filter(|row| row.table == Basis::Stream && wall_ns > 0);
    let timed = timed.filter(|row| counts(row.function));
    // Device numbers vary by rank.
    let device_of = |row: &Function| row.device.filter(|_| members.len() == 1);
    let (mut lines, mut is_low) = (Vec::<Finding>::new(), false);
    for device in BTreeSet::from_iter(timed.clone().map(|row| device_of(row.function))) {
        let is_on_device = |row: &Function| device_of(row) == device && counts(row);
        let share = (whole.covered_ns(is_on_device) as f64 / wall_ns as f64).min(1.0);
        is_low |= share < WELL_COVERED;
        let mut text = format!("spans cover up to {:.0}% of the wall time", (share * 100.0).ceil());
        let rows = timed.clone().filter(|row| is_on_device(row.function));
        text.extend(
            longest(view, rows, Basis::Stream, 1).map(|it| format!(". Most self time: {it}")),
        );
        let subject = device.map_or("Each GPU".to_owned(), |it| format!("GPU {it}"));
        lines.push(Finding::new(subject, text));
    }
    if is_low {
        let on_host = longest(view, whole.rows.iter(), Basis::Host, wall_ns / 100);
        lines.extend(on_host.map(|it| Finding::new("Most self time on the host", it)));
        let pointer = "GPU_TIMED_KERNELS=1 shows what the GPU did, and during what it was idle.";
        lines.push(Finding::new("For the rest", pointer));
    }
    lines
}

/// The few rows with most self time on this clock.
fn longest<'a>(
    view: &View,
    rows: impl Iterator<Item = &'a Row<'a>>,
    on: Basis,
    least_ns: u64,
) -> Option<String> {
    let rows = rows.filter(|row| view.passed_filter[row.index]);
    let selves = rows.filter_map(|row| Some((row.estimate(on)?.self_ns?, row.function)));
    let mut selves = Vec::from_iter(selves.filter(|it| it.0 >= least_ns));
    selves.sort_by_key(|&(ns, _)| Reverse(ns));
    let named = selves.iter().take(MOST_NAMED);
    let named = named.map(|&(ns, row)| format!("{} {}", words::brief(view, row), units::time(ns)));
    Some(Vec::from_iter(named).join(", ")).filter(|it| !it.is_empty())
}
