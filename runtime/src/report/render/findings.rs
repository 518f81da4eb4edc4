//! What the report concludes, in a sentence each, above the tables and beneath them. All that these
//! return is printable.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::escape::printable;
use super::words::{self, Finding};
use super::{account, coverage, growth, memory, units};
use crate::report::paths::Paths;
use crate::report::ranks::process_name;
use crate::report::sums::total;
use crate::report::view::View;
use crate::report::view::guesses::{self, Fix};
use crate::report::{Basis, OpenCall, Times};

const MOST_PANICS: usize = 2;

/// That guessed streams carry the table, and what to do.
pub(super) fn warning(view: &View) -> Option<String> {
    let (fix, row) = guesses::fix(view)?;
    let function = &row.name;
    let last = |path: &str| path.rsplit("::").next().unwrap_or_default().to_owned();
    let advice = match fix {
        Fix::StreamSource(path) => format!(
            "{function} takes a `{path}`. If that holds the stream, write \
             `impl gpu_timed::StreamSource for {}`, with a `gpu_stream` that returns it.",
            last(path)
        ),
        Fix::StreamOf(path) => format!(
            "{function} takes a `{}` from a version of {} that gpu-timed was not built with. Write \
             `#[gpu_timed(stream = gpu_timed::stream_of!(x))]`, where `x` is that argument.",
            last(path),
            if path.starts_with("cudarc") { "cudarc" } else { "candle" },
        ),
        Fix::Graph => format!(
            "{function} takes a `CudaGraph`, which does not tell its stream. Write \
             `#[gpu_timed(stream = …)]` with the stream that the graph was captured on."
        ),
        Fix::KernelsMode => {
            "No argument can name the stream. Run with GPU_TIMED_KERNELS=1, which finds each \
             function's work on any stream."
                .to_owned()
        }
    };
    Some(printable(&format!(
        "Most of this GPU time was measured on a guessed stream. If the work went to another, the table is \
         backwards: a function that launches looks free, and one that waits gets the time. {advice}"
    )))
}

/// What went wrong, where the time went, and what the tables leave out.
pub(super) fn above(view: &View) -> Vec<Finding> {
    let accounts = account::findings(view);
    let time = if accounts.is_empty() { coverage::findings(view) } else { accounts };
    let lines = memory::refusals(view).into_iter().chain(traced_part(view)).chain(time);
    lines.chain(startup(view)).chain(overhead(view)).collect()
}

fn traced_part(view: &View) -> Option<Finding> {
    let (traced_ns, wall_ns) = (view.report.traced_ns(), view.report.process.wall_ns);
    let [traced, wall] = [traced_ns, wall_ns].map(units::time);
    let text = format!(
        "{traced} of the {wall}. The accounts, kernel time, launches and busy are of that part; calls, \
         stream time and host time are of the whole."
    );
    view.is_partly_traced().then(|| Finding::new("Traced", text))
}

fn startup(view: &View) -> Option<Finding> {
    // A caller holds its callees' start-up too, and the callee is the one to name.
    let own = left_out(view, |times| (times.startup_ns, times.self_startup_ns));
    let list = own.or_else(|| left_out(view, |times| (times.startup_ns, times.startup_ns)))?;
    Some(Finding::new("Start-up", format!("first calls took longer, which is left out: {list}")))
}

fn overhead(view: &View) -> Option<Finding> {
    let list = left_out(view, |times| (times.overhead_ns, times.overhead_ns))?;
    let text = format!(
        "the events of the spans inside are left out: {list}. A call keeps its own two, so callees can \
         add up to more than their caller."
    );
    Some(Finding::new("Our own cost", text))
}

/// The rows of which more than 5% is left out. `figures` gives that time, and the time to list.
fn left_out(view: &View, figures: fn(&Times) -> (u64, u64)) -> Option<String> {
    let mut rows = Vec::from_iter(view.rows.iter().filter_map(|row| {
        let listed_ns = Basis::CLOCKS.into_iter().find_map(|clock| {
            let (ns, listed_ns) = figures(clock.times(row.function)?);
            (ns > row.estimate(clock)?.total_ns / 20 && listed_ns > 0).then_some(listed_ns)
        });
        Some((listed_ns?, row.function))
    }));
    rows.sort_by_key(|&(ns, _)| Reverse(ns));
    let entry = |&(ns, row): &_| format!("{} {}", words::brief(view, row), units::time(ns));
    (!rows.is_empty()).then(|| words::first_few(&rows, entry))
}

/// Memory, panics and the calls that are still open. The page has every device's memory account.
pub(super) fn beneath(view: &View, with_every_account: bool) -> Vec<Finding> {
    let paths = Paths::new(view.original);
    let panics = paths.panics().into_iter().take(MOST_PANICS).map(|(index, calls)| {
        Finding::new("A panic unwound", words::path(paths.leading_to(index)) + &units::times(calls))
    });
    let memory = memory::findings(view, with_every_account).into_iter();
    memory.chain(growth::findings(view, &paths)).chain(panics).chain(still_open(view)).collect()
}

/// Each path once, with its oldest call.
fn still_open(view: &View) -> Vec<Finding> {
    let members = view.original.members();
    let mut paths: BTreeMap<&[usize], (u64, (u64, String))> = BTreeMap::new();
    for member in &members {
        let all = &member.accounts.open_calls;
        // An older report lists the calls around the innermost too.
        let encloses = |outer: &OpenCall, it: &OpenCall| {
            it.thread == outer.thread && it.path != outer.path && it.path.starts_with(&outer.path)
        };
        for call in all.iter().filter(|it| it.count > 0 || !all.iter().any(|of| encloses(it, of))) {
            let (calls, oldest) = paths.entry(&call.path).or_default();
            *calls = calls.saturating_add(call.count.max(1));
            *oldest = std::mem::take(oldest).max((call.age_ns, process_name(member)));
        }
    }
    let mut paths = Vec::from_iter(paths);
    paths.sort_by_key(|&(_, (_, (age_ns, _)))| Reverse(age_ns));
    let shown = paths.iter().take(view.detail_limit.max(words::FEW));
    let mut texts = Vec::from_iter(shown.map(|(path, (calls, (age_ns, process)))| {
        let mut text = format!("{}, {}", words::rows(view, path), units::time(*age_ns));
        text.extend((members.len() > 1).then(|| format!(", in {process}")));
        text.extend((*calls > 1).then(|| format!(" (the oldest of {})", units::count(*calls))));
        text
    }));
    let calls = total(paths.iter().map(|(_, (calls, _))| *calls));
    if paths.len() > 1 && calls > texts.len() as u64 {
        texts.push(format!("{} in all, on {} paths", units::count(calls), paths.len()));
    }
    texts.into_iter().map(|text| Finding::new("Still open", text)).collect()
}
