//! Which functions left the memory allocated, with each byte counted once along a call path.
//!
//! What a call leaves allocated, its caller leaves too, unless it frees it. And what a function
//! returns is often freed soon after, so that its sum over many calls can dwarf the device. So bytes
//! are handed down from the top: the peak is shared among the outermost calls, and each one's bytes
//! among its callees, the closest fit first. A callee that claims more than there is to share was
//! returning temporaries. It gets nothing, and its own callees try in its place.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::report::Basis;
use crate::report::derived::Site;
use crate::report::paths::Paths;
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
    let (claims, outermost) = claims(report, paths, peak);
    let processes = report.processes.len().max(1) as u64;
    let whole = paths.0[peak].node.peak_bytes.unwrap_or(0).saturating_mul(processes);
    let mut shares = share_out(whole, &outermost, &claims);
    let mut sites: BTreeMap<Site, Holder> = BTreeMap::new();
    while let Some((index, share)) = shares.pop() {
        let Claim { function, retained, is_estimate, ref callees, .. } = claims[index];
        let handed_down = share_out(share, callees, &claims);
        let kept =
            (retained as u64).min(share).saturating_sub(handed_down.iter().map(|it| it.1).sum());
        shares.extend(handed_down);
        let holder = Holder { function, bytes: 0, is_estimate: false };
        let holder = sites.entry(function.site()).or_insert(holder);
        holder.bytes += kept;
        holder.is_estimate |= is_estimate;
    }
    let mut holders = Vec::from_iter(sites.into_values().filter(|holder| holder.bytes > 0));
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    holders
}

/// Shares `whole` among the claims at these indices, and gives each one's part.
fn share_out(whole: u64, indices: &[usize], claims: &[Claim]) -> Vec<(usize, u64)> {
    let fitting = |index: usize, left: u64| {
        claims[index].bytes().filter(|&bytes| bytes <= left.saturating_add(left / TOLERANCE))
    };
    // A claim that cannot fit comes first, so that its callees compete with its siblings.
    let entry =
        |&index: &usize| Reverse((fitting(index, whole).map(|it| it.abs_diff(whole)), index));
    let mut waiting = BinaryHeap::from_iter(indices.iter().map(entry));
    let mut shares: Vec<(usize, u64)> = Vec::new();
    let mut left = whole;
    while let Some(Reverse((_, index))) = waiting.pop() {
        match fitting(index, left).map(|bytes| bytes.min(left)) {
            Some(0) => {}
            Some(bytes) => {
                shares.push((index, bytes));
                left -= bytes;
            }
            None => waiting.extend(claims[index].callees.iter().map(entry)),
        }
    }
    shares
}

/// The calls of one site, with any label, from one caller's site.
struct Claim<'a> {
    function: &'a Function,
    callees: Vec<usize>,
    is_measured: bool,
    is_estimate: bool,
    /// What the calls left allocated.
    retained: f64,
    /// What a call that was open at the peak, or at a panic, had added by then. An outermost call
    /// often owns the weights, and frees them as it ends.
    added_while_open: u64,
}

impl Claim<'_> {
    fn bytes(&self) -> Option<u64> {
        self.is_measured.then_some(self.added_while_open.max(self.retained as u64))
    }
}

/// All claims, and the indices of the outermost.
fn claims<'a>(report: &Report, paths: &Paths<'a>, peak: usize) -> (Vec<Claim<'a>>, Vec<usize>) {
    let mut was_open = Vec::from_iter(paths.0.iter().map(|path| path.node.panicked.is_some()));
    // The callees of a repeated call have sums over all its calls, of which the peak saw one.
    paths.outward(peak).for_each(|index| was_open[index] |= paths.0[index].node.calls == 1);
    let device = paths.0[peak].function.device.filter(|_| report.processes.len() < 2);

    let mut claims: Vec<Claim> = Vec::new();
    let mut outermost: Vec<usize> = Vec::new();
    let mut by_caller_and_site: BTreeMap<(Option<usize>, Site), usize> = BTreeMap::new();
    let mut claim_of_path: Vec<usize> = Vec::with_capacity(paths.0.len());
    for (path, was_open) in paths.0.iter().zip(was_open) {
        let (function, node) = (path.function, path.node);
        let caller = path.parent.map(|parent| claim_of_path[parent]);
        let index = *by_caller_and_site.entry((caller, function.site())).or_insert_with(|| {
            let index = claims.len();
            caller.map_or(&mut outermost, |caller| &mut claims[caller].callees).push(index);
            claims.push(Claim {
                function,
                callees: Vec::new(),
                is_measured: false,
                is_estimate: false,
                retained: 0.0,
                added_while_open: 0,
            });
            index
        });
        claim_of_path.push(index);

        let is_on_device = device.is_none() || function.device == device;
        // An older report has the figure only for a row, which will do if it has just this path.
        if let Some(memory) = function.memory.as_ref().filter(|_| is_on_device)
            && let Some(bytes) = node
                .retained_bytes
                .or((node.calls == function.calls).then_some(memory.retained_bytes))
        {
            let claim = &mut claims[index];
            claim.is_measured = true;
            claim.is_estimate |= node.sampled_out > 0;
            claim.retained +=
                bytes as f64 * Basis::Stream.estimate_path(node).map_or(1.0, |it| it.scale);
            if was_open {
                claim.added_while_open = claim.added_while_open.max(memory.growth_bytes);
            }
        }
    }
    (claims, outermost)
}
