//! What the report concludes, in a sentence each, above the tables and beneath them. All that these
//! return is printable.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::escape::printable;
use super::words::{self, Finding};
use super::{account, memory, units};
use crate::report::paths::Paths;
use crate::report::ranks::process_name;
use crate::report::view::View;
use crate::report::view::guesses::{self, Fix};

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

/// Where the time went, and what went wrong.
pub(super) fn above(view: &View, with_each_device: bool) -> Vec<Finding> {
    memory::refusals(view).into_iter().chain(account::findings(view, with_each_device)).collect()
}

/// Memory, panics and the calls that are still open.
pub(super) fn beneath(view: &View) -> Vec<Finding> {
    let paths = Paths::new(view.original);
    let panics = paths.panics().into_iter().take(MOST_PANICS).map(|(index, calls)| {
        Finding::new("A panic unwound", words::path(paths.leading_to(index)) + &units::times(calls))
    });
    memory::findings(view).into_iter().chain(panics).chain(still_open(view)).collect()
}

/// Each path once, with its oldest call. Those with no open call inside them come first.
fn still_open(view: &View) -> Vec<Finding> {
    let members = view.original.members();
    let mut paths: BTreeMap<&[usize], Vec<(bool, u64, String)>> = BTreeMap::new();
    for member in &members {
        for call in &member.accounts.open_calls {
            let calls = member.accounts.open_calls.iter().filter(|it| it.thread == call.thread);
            let inner = calls
                .filter(|it| it.path.len() > call.path.len() && it.path.starts_with(&call.path));
            let inner_ns = inner.map(|it| it.age_ns).max();
            // A call that has been in one callee for most of its time is on that one's line.
            if inner_ns.is_none_or(|ns| ns < call.age_ns / 2) {
                paths.entry(&call.path).or_default().push((
                    inner_ns.is_none(),
                    call.age_ns,
                    process_name(member),
                ));
            }
        }
    }
    let oldest = paths
        .into_iter()
        .filter_map(|(path, calls)| Some((calls.len(), calls.into_iter().max()?, path)));
    let mut oldest = Vec::from_iter(oldest);
    oldest.sort_by_key(|&(_, (is_innermost, age_ns, _), _)| Reverse((is_innermost, age_ns)));
    let lines =
        oldest.into_iter().take(view.detail_limit).map(|(calls, (_, age_ns, process), path)| {
            let rows = path.iter().filter_map(|&row| view.original.functions.get(row));
            let mut text = format!("{}, {}", words::path(rows), units::time(age_ns));
            text.extend((members.len() > 1).then(|| format!(", in {process}")));
            text.extend((calls > 1).then(|| format!(" (the oldest of {calls})")));
            Finding::new("Still open", text)
        });
    lines.collect()
}
