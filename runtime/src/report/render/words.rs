//! The sentences around the tables, which every format shares. All that they return is printable.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::escape::printable;
pub(super) use super::sheet::OUTSIDE;
use super::{sheet::Name, units};
use crate::report::derived::Site;
use crate::report::model::Member;
use crate::report::ranks::process_name;
use crate::report::view::{Figure, Line, Mark, Row, View, guesses};
use crate::report::{Basis, Function};

pub(crate) const OVER_PEAK: &str =
    "A working set that is small enough for the cache can pass 100% of the peak bandwidth.";
/// The most names in a sentence.
pub(super) const FEW: usize = 3;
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

/// The line above the table on this basis.
pub(super) fn section(view: &View, basis: Basis) -> String {
    let whole = units::time(view.whole_ns(basis));
    let title = match basis {
        Basis::Kernel => {
            let launches = units::counted(view.report.all_launched().kernels, "launch");
            format!("Kernel time: {whole} in {launches}")
        }
        Basis::Stream => format!("GPU time: {whole} in spans"),
        Basis::Host if view.basis == basis => {
            "No call was timed on a GPU: these are host times".into()
        }
        Basis::Host => "Host time of the functions without GPU time".into(),
    };
    title + if view.report.processes.len() > 1 { ", summed over the processes" } else { "" }
}

pub(super) fn title_of_first(title: &str, shown: usize, all: usize) -> String {
    match shown < all {
        true => format!("{title}: the first {shown} of {}", units::count(all as u64)),
        false => title.to_owned(),
    }
}

/// What a rolled-up row says of a label that stands out, or nothing.
pub(super) fn slowest_label(row: &Function) -> String {
    let text =
        |(label, ratio): &(String, f64)| format!("slowest [{label}], {ratio:.1}× the median");
    printable(&row.slowest_label.as_ref().map(text).unwrap_or_default())
}

/// A row's name for a sentence: without its modules, unless they tell it from another.
pub(super) fn brief(view: &View, function: &Function) -> String {
    let name = Name::among(function, &view.namesakes);
    let short = name.without_modules();
    let looks_alike = |row: &Function| {
        row.name != function.name
            && row.name.ends_with(short)
            && Name::of(row).without_modules() == short
    };
    let is_ambiguous = view.report.functions.iter().any(|row| row.ran() && looks_alike(row));
    format!("{}{}", if is_ambiguous { &name.name } else { short }, name.suffix)
}

/// A call path, outermost first, without the middle of a long one.
pub(super) fn path<'a>(calls: impl IntoIterator<Item = &'a Function>) -> String {
    const ENDS: usize = 4;
    let mut names = Vec::from_iter(calls.into_iter().map(|function| Name::of(function).whole()));
    if let more @ 1.. = names.len().saturating_sub(2 * ENDS) {
        names.splice(ENDS..ENDS + more, [format!("({more} more)")]);
    }
    names.join(" > ")
}

/// The same for a path given as indices of rows.
pub(super) fn rows(view: &View, indices: &[usize]) -> String {
    path(indices.iter().filter_map(|&row| view.original.functions.get(row)))
}

/// `a, b, c, and 8 more`.
pub(super) fn first_few<T>(items: &[T], text: impl Fn(&T) -> String) -> String {
    let named = if items.len() > FEW + 1 { FEW } else { items.len() };
    let more = (named < items.len()).then(|| format!("and {} more", items.len() - named));
    Vec::from_iter(items[..named].iter().map(text).chain(more)).join(", ")
}

/// Adds rows' figures up by site, and gives each sum with its name, the largest first.
pub(super) fn by_site(
    view: &View,
    figures: impl Iterator<Item = (Option<usize>, u64)>,
) -> Vec<(u64, String)> {
    let mut sites: BTreeMap<Option<Site>, u64> = BTreeMap::new();
    for (row, figure) in figures {
        let row = row.and_then(|row| view.original.functions.get(row));
        let sum = sites.entry(row.map(Function::site)).or_default();
        *sum = sum.saturating_add(figure);
    }
    let name = |site: Site| brief(view, &site.blank_row());
    let named = sites.into_iter().map(|(site, sum)| (sum, site.map_or(OUTSIDE.to_owned(), name)));
    let mut named = Vec::from_iter(named);
    named.sort_by_key(|&(sum, _)| Reverse(sum));
    named
}

/// `GPU 0`, after its process if there are several.
pub(super) fn device(view: &View, member: &Member, device: u32) -> String {
    let whose = (view.members.len() > 1).then(|| process_name(member) + ", ");
    format!("{}GPU {device}", whose.unwrap_or_default())
}

/// ` on GPU 0`, or nothing if only one device has memory figures.
pub(super) fn on_device(view: &View, member: &Member, number: u32) -> String {
    let devices: usize = view.members.iter().map(|it| it.accounts.memory.len()).sum();
    if devices > 1 { format!(" on {}", device(view, member, number)) } else { String::new() }
}

/// `subject: text`, on a line of its own.
pub(super) struct Finding {
    pub subject: String,
    pub text: String,
    /// The parts of a whole that it gives, which the page draws as a bar.
    pub parts: Vec<(&'static str, u64)>,
}

impl Finding {
    pub fn new(subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { subject: subject.into(), text: text.into(), parts: Vec::new() }
    }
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
    for mark in Mark::all(&Function::default(), None).map(|it| it.0).into_iter().filter(in_use) {
        let mut text = format!("{}: {}", mark.name, mark.meaning);
        // The runtime's own note on guessed streams is that mark's explanation, unless a warning
        // above the table has better advice.
        if mark == Mark::GUESSED {
            let note = notes.iter().position(|note| note.kind == "guessed_stream");
            if let Some(at) = note {
                text.clone_from(&notes.remove(at).text);
            }
            if guesses::fix(view).is_some() {
                text = "guessed: nothing named the stream. See the warning above the table."
                    .to_owned();
            }
        }
        let is_guess = |row: &Row| row.marks.contains(&Mark::GUESSED);
        if mark == Mark::FOLLOWS_HOST
            && view.rows.iter().filter(|row| row.marks.contains(&mark)).all(is_guess)
        {
            text = format!(
                "{}: the guessed stream may have been idle, while the work went to another.",
                mark.name
            );
        }
        let paths = view.paths.longest(view.path_limit).0.into_iter().map(|at| &view.paths.0[at]);
        let mut lines = view.rows.iter().map(Line::Row).chain(paths.map(Line::Path));
        if mark == Mark::SAMPLED && lines.any(|it| it.error(Basis::Stream) == Some(f64::INFINITY)) {
            text += " At ±?, too few calls were timed to tell.";
        }
        add(Some(mark.symbol), &text);
    }
    if view.rows.iter().flat_map(|row| &row.function.memory).any(|it| it.is_lower_bound()) {
        let text = "lower bound: the whole device's use, read only as spans start and end.";
        add(Some(units::LOWER_BOUND), text);
    }
    let is_over_peak = |row: &Row| {
        Figure::ShareOfPeakBandwidth.value(view, Line::Row(row)).is_some_and(|it| it.number() > 1.0)
    };
    if view.rows.iter().any(is_over_peak) {
        add(None, OVER_PEAK);
    }
    // A reason that has a note of its own is counted there.
    let reasons =
        view.untimed().into_iter().filter(|it| notes.iter().all(|note| note.kind != it.0));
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
