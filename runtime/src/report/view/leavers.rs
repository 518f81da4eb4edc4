//! What calls leave allocated, as far as the readings at their entries and exits prove it.
//!
//! A function that leaks and one that returns a temporary of the same size read alike. So an
//! outermost call gets the bytes, and every function inside it that may have allocated them is named.

use std::collections::BTreeMap;

use crate::report::Function;
use crate::report::derived::Site;
use crate::report::paths::{Path, Paths};

pub(crate) struct Leaver<'a> {
    pub function: &'a Function,
    pub bytes: u64,
    /// The calls that `bytes` is spread over, if it is more than any one of them added.
    pub calls: Option<u64>,
    /// The sites, this one's among them, whose own code allocated more than it freed.
    pub suspects: Vec<&'a Function>,
}

/// Those that left at least `least` bytes, the most first. More than `most` cannot be in use at once,
/// so that sum is of temporaries which were freed between the calls.
pub(crate) fn leavers<'a>(paths: &Paths<'a>, least: u64, most: u64) -> Vec<Leaver<'a>> {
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
        let bytes = retained(path).map(|bytes| bytes.max(0) as u64);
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
