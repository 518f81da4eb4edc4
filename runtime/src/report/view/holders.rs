//! Which functions left the memory allocated, with each byte counted once along a call path.
//!
//! What a call leaves allocated, its caller leaves too, unless it frees it. And what a function
//! returns is often freed soon after, so that its sum over many calls can dwarf the device. So bytes
//! are handed down from the top: the peak is shared among the outermost calls, and each one's bytes
//! among its callees, the largest first. A callee that claims more than there is to share was
//! returning temporaries. It gets nothing, and its own callees try in its place.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::{Clock, Path, Paths};
use crate::report::derived::Site;
use crate::report::{Function, Report};

/// A claim may exceed what there is by a part in this many, as when a function grows a cache and
/// also returns something small.
const TOLERANCE: u64 = 4;

/// A site, with all its labels.
pub(crate) struct Holder<'a> {
    pub function: &'a Function,
    pub bytes: u64,
    /// Whether `bytes` is scaled up for calls that were sampled out.
    pub is_estimate: bool,
}

/// The holders on the device of the path at `peak`, the largest first.
pub(crate) fn holders<'a>(report: &Report, paths: &Paths<'a>, peak: usize) -> Vec<Holder<'a>> {
    let claims = claims(report, paths, peak);
    let mut callees: HashMap<Option<usize>, Vec<usize>> = HashMap::new();
    for (index, path) in paths.0.iter().enumerate() {
        callees.entry(path.parent).or_default().push(index);
    }
    let claims_below = |caller: Option<usize>| {
        callees.get(&caller).into_iter().flatten().map(|&at| (claims[at].bytes, Reverse(at)))
    };

    let processes = report.processes.len().max(1) as u64;
    let whole = paths.0[peak].node.peak_bytes.unwrap_or(0).saturating_mul(processes);
    let mut shares: Vec<(Option<usize>, u64)> = vec![(None, whole)];
    let mut sites: HashMap<Site, Holder> = HashMap::new();
    while let Some((caller, share)) = shares.pop() {
        let mut left = share;
        let mut waiting = BinaryHeap::from_iter(claims_below(caller));
        while let Some((bytes, Reverse(index))) = waiting.pop() {
            match bytes {
                0 => {}
                _ if bytes != Claim::UNKNOWN && bytes <= left.saturating_add(left / TOLERANCE) => {
                    shares.push((Some(index), bytes.min(left)));
                    left -= bytes.min(left);
                }
                _ => waiting.extend(claims_below(Some(index))),
            }
        }
        if let Some(index) = caller {
            let Path { function, node, .. } = paths.0[index];
            let holder = Holder { function, bytes: 0, is_estimate: false };
            let holder = sites.entry(function.site()).or_insert(holder);
            holder.bytes += claims[index].retained.min(share).saturating_sub(share - left);
            holder.is_estimate |= node.sampled_out > 0;
        }
    }
    let mut holders = Vec::from_iter(sites.into_values().filter(|holder| holder.bytes > 0));
    holders.sort_by_key(|holder| (Reverse(holder.bytes), holder.function.site()));
    holders
}

struct Claim {
    /// What the path's calls left allocated.
    retained: u64,
    /// The same or, for a call that was open at the peak or at a panic, what it had added by then.
    /// An outermost call often owns the weights, and frees them as it ends.
    bytes: u64,
}

impl Claim {
    /// Sorts first, so that the callees of a call without figures compete with its siblings.
    const UNKNOWN: u64 = u64::MAX;
}

fn claims(report: &Report, paths: &Paths, peak: usize) -> Vec<Claim> {
    let mut was_open = Vec::from_iter(paths.0.iter().map(|path| path.node.panicked.is_some()));
    // The callees of a repeated call have sums over all its calls, of which the peak saw one.
    paths.outward(peak).for_each(|index| was_open[index] |= paths.0[index].node.calls == 1);
    let device = paths.0[peak].function.device.filter(|_| report.processes.len() < 2);
    let claim = |(path, was_open): (&Path, bool)| {
        let memory = path.function.memory.as_ref();
        let memory = memory.filter(|_| device.is_none() || path.function.device == device)?;
        // An older report has the figure only for a row, which will do if it has just this path.
        let is_only_path = path.node.calls == path.function.calls;
        let measured = path.node.retained_bytes.or(is_only_path.then_some(memory.retained_bytes))?;
        let scale = Clock::Gpu.estimate_path(path.node).map_or(1.0, |estimate| estimate.scale);
        let retained = (measured as f64 * scale) as u64;
        Some(Claim {
            retained,
            bytes: retained.max(if was_open { memory.growth_bytes } else { 0 }),
        })
    };
    let claims = paths.0.iter().zip(was_open).map(claim);
    claims.map(|claim| claim.unwrap_or(Claim { retained: 0, bytes: Claim::UNKNOWN })).collect()
}
