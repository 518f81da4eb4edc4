//! Where a call is counted, and whether it is measured.

use rustc_hash::FxHashMap;

use super::{
    budget::{self, Schedules},
    open::{OpenCalls, Skips},
    target::{CallKey, Target},
};
use crate::{
    call::Options,
    config::config,
    registry::{GOLDEN, Site},
    report::Untimed,
    stats::{CallPath, MAX_NODES, RowKey, StandsFor, Step, TimedCall, Workload, store},
};

/// A path's first timed calls are all in the sample that tells who waited for whom. Then it thins
/// out, to one call in this many.
const WAITS_SAMPLE: u32 = 64;

/// What one recorder keeps about the call paths that it has met, so that a call takes no shared lock.
#[derive(Default)]
pub(super) struct Sampler {
    paths: KnownPaths,
    schedules: Schedules,
}

#[derive(Default)]
struct KnownPaths {
    all: Vec<KnownPath>,
    indices: FxHashMap<Step, usize>,
    /// The index that each hash had last, which is right nearly always and saves a search.
    hints: [[u32; 32]; 32],
}

struct KnownPath {
    step: Step,
    path: CallPath,
    timed_calls: u32,
    /// The values of `timed_calls` at the last and the next call of the waits' sample.
    last_in_sample: u32,
    next_in_sample: u32,
}

/// What is to become of a counted call.
pub(super) struct Plan {
    pub path: CallPath,
    /// Why the calls inside it are not measured.
    pub skips: Skips,
    /// Why it is not measured itself. A budget leaves the calls inside their own chance.
    pub why_skipped: Option<Untimed>,
    stands_for: Option<StandsFor>,
    waits_weight: u32,
}

impl Plan {
    /// For a call that is not counted, which passes on what its parent does.
    #[inline]
    pub fn inherited(open: &OpenCalls, parent: Option<CallKey>) -> Self {
        let parent = open.get(parent);
        Self {
            path: parent.map_or(CallPath::ROOT, |parent| parent.path),
            skips: Skips { inherited: parent.and_then(|parent| parent.skips.reason()), own: None },
            why_skipped: None,
            stands_for: None,
            waits_weight: 0,
        }
    }

    #[inline]
    pub fn timed_call(&self, options: &Options) -> TimedCall {
        let Self { stands_for, waits_weight, .. } = *self;
        let workload = Workload { flops: options.flops, bytes: options.bytes };
        TimedCall { workload, stands_for, waits_weight, ..TimedCall::default() }
    }
}

impl Sampler {
    /// Plans a call of `row` inside the open call `parent`.
    #[inline(always)]
    pub fn plan(
        &mut self,
        open: &mut OpenCalls,
        parent: Option<CallKey>,
        row: RowKey,
        target: &Target,
        options: &Options,
    ) -> Plan {
        let mut plan = Plan::inherited(open, parent);
        let outer = plan.path;
        let known = self.paths.find(outer.node, row);
        plan.path = known.below(open, parent, outer);

        let default_every = || Some(config().every).filter(|&every| every > 1);
        let is_outermost = outer.node == CallPath::ROOT.node;
        let every = if is_outermost { options.every.or_else(default_every) } else { options.every };
        if every.is_some() || options.skip_first > 0 {
            plan.skips.own = own_skip(row.site, options.skip_first, every, &plan);
        }
        plan.why_skipped = plan.skips.reason();
        if plan.why_skipped.is_some() || target.context.is_none() {
            return plan;
        }
        if budget::share().is_some() {
            if every.is_some() || outer.measurement.is_some() {
                budget::charge();
            } else if let Some(calls) = self.schedules.offer(open, parent, row.site, plan.path) {
                plan.stands_for =
                    Some(StandsFor { calls, outer_node: node_on_stream(open, parent, target) });
            } else {
                plan.why_skipped = Some(Untimed::SampledOut);
                return plan;
            }
        }
        let calls = plan.stands_for.map_or(1, |stands_for| stands_for.calls);
        plan.waits_weight = known.sample_waits().saturating_mul(calls);
        plan
    }

    /// Gives the path of a call of `row` inside the open call `parent`.
    pub fn path(&mut self, open: &OpenCalls, parent: Option<CallKey>, row: RowKey) -> CallPath {
        let outer = Plan::inherited(open, parent).path;
        self.paths.find(outer.node, row).below(open, parent, outer)
    }
}

impl KnownPaths {
    #[inline(always)]
    fn find(&mut self, node: u16, row: RowKey) -> &mut KnownPath {
        let step = row.step_from(node);
        let hint = step.hash_of_bits(10);
        let mut index = self.hints.as_flattened()[hint] as usize;
        if self.all.get(index).is_none_or(|known| known.step != step) {
            index = self.search(node, row);
            self.hints.as_flattened_mut()[hint] = index as u32;
        }
        &mut self.all[index]
    }

    #[inline(never)]
    fn search(&mut self, node: u16, row: RowKey) -> usize {
        // Steps that leave the tree are not bounded by its size.
        if self.all.len() == 4 * MAX_NODES {
            *self = Self::default();
        }
        let step = row.step_from(node);
        *self.indices.entry(step).or_insert_with(|| {
            let path = CallPath::below(node, row);
            self.all.push(KnownPath {
                step,
                path,
                timed_calls: 0,
                last_in_sample: 0,
                next_in_sample: 1,
            });
            self.all.len() - 1
        })
    }
}

impl KnownPath {
    /// Completes the path with what depends on the open calls around it.
    #[inline]
    fn below(&self, open: &OpenCalls, parent: Option<CallKey>, outer: CallPath) -> CallPath {
        let mut path =
            CallPath { resets: store::resets(), measurement: outer.measurement, ..self.path };
        if path.node == CallPath::OFF_TREE {
            path.repeats_row = open.outwards(parent).any(|(_, outer)| outer.path.row == path.row);
        }
        path
    }

    /// Counts a timed call. If it is in the waits' sample, gives the calls that it stands for.
    #[inline]
    fn sample_waits(&mut self) -> u32 {
        self.timed_calls = self.timed_calls.wrapping_add(1);
        if self.timed_calls != self.next_in_sample {
            return 0;
        }
        let stride = (self.timed_calls / 16).min(2 * WAITS_SAMPLE);
        // A fixed stride could keep step with a periodic program.
        let fraction = u64::from(self.timed_calls).wrapping_mul(GOLDEN) >> 32;
        self.next_in_sample =
            self.timed_calls.wrapping_add(1 + ((fraction * u64::from(stride)) >> 32) as u32);
        self.timed_calls.wrapping_sub(std::mem::replace(&mut self.last_in_sample, self.timed_calls))
    }
}

/// Whether the call's own options make it warm-up, or leave it out of the sample.
#[inline]
fn own_skip(site: &Site, skip_first: u64, every: Option<u64>, plan: &Plan) -> Option<Untimed> {
    if site.turns.is_warmup(skip_first) {
        return Some(Untimed::Warmup);
    }
    // A step is timed whole or not at all, and so is a recursion.
    let every = every.filter(|_| plan.skips.inherited.is_none() && !plan.path.repeats_row)?;
    (!site.turns.is_sampled(every)).then_some(Untimed::SampledOut)
}

/// The node of the nearest call from `innermost` outwards that has the target's stream.
fn node_on_stream(open: &OpenCalls, innermost: Option<CallKey>, target: &Target) -> u16 {
    let mut calls = open.outwards(innermost).map(|(_, call)| call);
    calls
        .find(|call| call.target.stream == target.stream)
        .map_or(CallPath::ROOT.node, |call| call.path.node)
}
