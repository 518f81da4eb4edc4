//! What calls leave allocated, as far as the readings at their entries and exits prove it.
//!
//! A function that leaks and one that returns a temporary of the same size read alike. So an
//! outermost call gets the bytes, and every function inside it that may have allocated them is named.

use std::collections::BTreeMap;

use crate::report::derived::Site;
use crate::report::paths::{Path, Paths};
use crate::report::{Function, Memory};

/// Less than one part in this many of the peak is not named.
const SMALLEST_PART: u64 = 100;

pub(crate) struct Leaver<'a> {
    pub function: &'a Function,
    pub bytes: u64,
    /// The calls that `bytes` is spread over, if it is more than any one of them added.
    pub calls: Option<u64>,
    /// The sites, this one's among them, whose own code allocated more than it freed.
    pub suspects: Vec<&'a Function>,
}

/// The largest first. More than the peak cannot be in use at once, so such a sum is of temporaries.
pub(crate) fn leavers<'a>(paths: &Paths<'a>, peak_bytes: u64, processes: u64) -> Vec<Leaver<'a>> {
    let most = peak_bytes.saturating_mul(processes);
    let least = (most / SMALLEST_PART).max(1);
    let mut own = Vec::from_iter(paths.0.iter().map(|path| retained(path).unwrap_or(0)));
    for (index, path) in paths.0.iter().enumerate() {
        if let Some(caller) =
            paths.outward(index).skip(1).find(|&at| retained(&paths.0[at]).is_some())
        {
            own[caller] = own[caller].saturating_sub(retained(path).unwrap_or(0));
        }
    }

    let mut found: Vec<Leaver> = Vec::new();
    let mut index = 0;
    while let Some(path) = paths.0.get(index) {
        let bytes = retained(path).map(|bytes| bytes.min(piled_up(path, processes)).max(0) as u64);
        // A call that lasts the whole run often frees as it ends what its steps have left.
        if path.function.memory.is_none() || path.node.calls <= 1 && bytes < Some(least) {
            index += 1;
            continue;
        }
        let inside =
            paths.0[index + 1..].iter().take_while(|inner| inner.depth > path.depth).count();
        if let Some(bytes) = bytes.filter(|bytes| (least..=most).contains(bytes)) {
            let mut suspects: BTreeMap<Site, &Function> = BTreeMap::new();
            for (inner, &own) in paths.0.iter().zip(&own).skip(index).take(inside + 1) {
                // A sample does not clear a function.
                if own > 0 || inner.node.sampled_out > 0 {
                    suspects.insert(inner.function.site(), inner.function);
                }
            }
            let growth = path.function.memory.as_ref().map_or(0, |memory| memory.growth_bytes);
            let calls = Some(path.node.calls).filter(|&calls| calls > 1 && bytes > growth);
            found.push(Leaver {
                function: path.function,
                bytes,
                calls,
                suspects: suspects.into_values().collect(),
            });
        }
        index += inside + 1;
    }
    found.sort_by_key(|leaver| std::cmp::Reverse(leaver.bytes));
    found
}

/// `None` if the path has no readings, only a sample of them, or some that other threads had a part in.
fn retained(path: &Path) -> Option<i64> {
    let memory =
        path.function.memory.as_ref().filter(|it| !it.overlapped && path.node.sampled_out == 0)?;
    // An older report has the figure only for a row, which will do if it has just this path.
    path.node
        .retained_bytes
        .or((path.node.calls == path.function.calls).then_some(memory.retained_bytes))
}

/// The most that a row's calls left, going by the rise in use from its first call to its last. What
/// they return does not count if the caller frees it in between.
fn piled_up(path: &Path, processes: u64) -> i64 {
    let scaled = |memory: &Memory| {
        let gaps = i128::from(memory.count.saturating_sub(processes));
        let whole = i128::from(memory.drift_bytes?) * i128::from(memory.count);
        i64::try_from(whole.checked_div(gaps)?).ok()
    };
    path.function.memory.as_ref().and_then(scaled).unwrap_or(i64::MAX)
}
