//! Whether guessed streams carry the table, and the one change to the program that would name them.

use super::View;
use crate::report::{Basis, Function, StreamChoice};

/// What to do, for an argument's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fix<'a> {
    /// The program's own type, which may hold a stream.
    StreamSource(&'a str),
    /// A type of cudarc or candle that would name a stream, were it of the version that we know.
    StreamOf(&'a str),
    /// A graph, which does not give its stream away.
    Graph,
    /// No argument can name a stream.
    KernelsMode,
}

/// The fix that fits most guessed rows, and the longest of those, if guessed rows have at least half
/// of the GPU time.
pub(crate) fn fix<'a>(view: &View<'a>) -> Option<(Fix<'a>, &'a Function)> {
    let estimates =
        view.report.functions.iter().filter_map(|it| Some((it, Basis::Stream.estimate(it)?)));
    let (mut guessed, named): (Vec<_>, Vec<_>) =
        estimates.partition(|(row, _)| row.stream == Some(StreamChoice::Guessed));
    let [guessed_ns, named_ns] = [&guessed, &named]
        .map(|rows| rows.iter().filter_map(|(_, it)| it.self_ns).fold(0, u64::saturating_add));
    // The kernels mode ranks rows by their own work, whatever stream it went to.
    if guessed_ns < named_ns || view.basis == Basis::Kernel {
        return None;
    }
    guessed.sort_by_key(|(_, estimate)| std::cmp::Reverse(estimate.total_ns));
    let mut votes: Vec<(Fix, &Function, usize)> = Vec::new();
    for &(row, _) in &guessed {
        for fix in fixes(row) {
            match votes.iter_mut().find(|(known, ..)| *known == fix) {
                Some((.., rows)) => *rows += 1,
                None => votes.push((fix, row, 1)),
            }
        }
    }
    // Of equal maxima the last is taken, so reversing prefers the first argument, which may be `self`.
    let best = votes.into_iter().rev().max_by_key(|&(.., rows)| rows);
    best.map(|(fix, row, _)| (fix, row)).or(Some((Fix::KernelsMode, guessed.first()?.0)))
}

/// An argument that is known to have a stream beats those that only may.
fn fixes(row: &Function) -> Vec<Fix<'_>> {
    let fixes = Vec::from_iter(row.argument_types.iter().filter_map(|name| fix_for(name)));
    let is_sure = |fix: &&Fix| !matches!(fix, Fix::StreamSource(_));
    fixes.iter().find(is_sure).map_or(fixes.clone(), |&fix| vec![fix])
}

/// `name` is as `std::any::type_name` gives it.
fn fix_for(mut name: &str) -> Option<Fix<'_>> {
    /// A `StreamSource` is found through these.
    const POINTERS: &str =
        "Arc Box Cow MutexGuard Option Pin Rc Ref RefMut RwLockReadGuard RwLockWriteGuard";
    loop {
        name = name.trim_start_matches('&').trim_start_matches("mut ").trim_start_matches("'_, ");
        let (path, inside) = name.split_once('<').unwrap_or((name, ""));
        let path = path.split([',', '>']).next()?;
        let (first, last) = (path.split_once("::")?.0, path.rsplit_once("::")?.1);
        return match (first, last) {
            ("std" | "core" | "alloc", _) if POINTERS.split(' ').any(|it| it == last) => {
                name = inside;
                continue;
            }
            ("cudarc", "CudaGraph") => Some(Fix::Graph),
            ("cudarc", "CudaStream" | "CudaSlice") => Some(Fix::StreamOf(path)),
            ("candle_core", "Tensor" | "Device" | "CudaDevice") => Some(Fix::StreamOf(path)),
            ("std" | "core" | "alloc" | "cudarc" | "candle_core" | "half", _) => None,
            // Not a tuple, a slice, a closure or a `dyn Trait`.
            _ if path
                .replace("{{closure}}::", "")
                .chars()
                .all(|it| it.is_alphanumeric() || "_:".contains(it)) =>
            {
                Some(Fix::StreamSource(path))
            }
            _ => None,
        };
    }
}
