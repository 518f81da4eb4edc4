//! Where a call is counted, and whether it is measured.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use super::{
    budget::{
        self,
        sampler::{Lottery, Nest, Random, Sampler},
    },
    open::{OpenCall, OpenCalls},
    tally::Tally,
};
use crate::{
    call::Options,
    config::config,
    registry::{LabelId, Site},
    report::Untimed,
    source::clock,
    stats::{CallKey, CallPath, MAX_NODES, RowKey, Step, Weights, store},
};

/// A path's first timed calls are all in the sample that tells who waited for whom. Then it thins
/// out, to one call in this many.
const WAITS_SAMPLE: u32 = 64;

/// What one thread keeps about the call paths that it has met, so that a call takes no shared lock.
#[derive(Default)]
pub(super) struct Planner {
    pub known: Vec<KnownPath>,
    indices: FxHashMap<Step, usize>,
    /// The index that each hash had last, which is right nearly always and saves a search.
    hints: [[u32; 32]; 32],
    sampler: Option<Sampler>,
    for_waits: Random,
}

pub(super) struct KnownPath {
    step: Step,
    pub path: CallPath,
    lottery: Lottery,
    pub tally: Option<Tally>,
    waits: WaitsSample,
}

/// The `every` that decides about a call inside `from`, in place of the budget.
#[inline]
fn every_of(options: &Options, from: &CallPath) -> Option<u64> {
    let is_outermost = from.node == CallPath::ROOT.node;
    options.every.or_else(|| is_outermost.then(|| config().every).filter(|&every| every > 1))
}

impl Planner {
    /// Gives a counted call its path, and then its weights, or else the reason why it is not measured.
    #[inline]
    pub fn plan(
        &mut self,
        call: &mut OpenCall,
        open: &mut OpenCalls,
        site: &'static Site,
        label: LabelId,
        options: &Options,
    ) -> Result<(), Untimed> {
        let every = every_of(options, &call.path);
        let device = call.target.context.map(|context| context.device);
        let (known, &KnownPath { path, .. }) =
            self.find(call.path.node, RowKey { site, label, device });
        descend(call, path, open);

        if site.turns.is_warmup(options.skip_first) {
            return Err(call.skip_for(Untimed::Warmup));
        }
        if let Some(why) = call.skip {
            return Err(why);
        }
        // A recursion is timed whole or not at all, as a step is.
        let mut own_weight: f32 = 1.0;
        if let Some(every @ 2..) = every.filter(|_| !call.path.repeats_row) {
            own_weight =
                site.turns.pick(every).ok_or_else(|| call.skip_for(Untimed::SampledOut))?;
        }
        let is_under_budget = device.is_some() && budget::share().is_some();
        call.weights = Weights::NONE;
        if is_under_budget || own_weight * call.nest.every > 1.0 {
            call.weights.is_under_budget = is_under_budget;
            let has_own_rule = every.is_some() || call.path.measurement.is_some();
            let picked = (has_own_rule || !is_under_budget).then_some(own_weight);
            self.weigh(call, site, known, picked).ok_or(Untimed::SampledOut)?;
        }
        if device.is_some()
            && let Some(calls) = self.known[known].waits.next(&mut self.for_waits)
        {
            call.weights.in_waits = calls as f32 * call.weights.in_rates();
        }
        Ok(())
    }

    /// Asks the budget for a call's weight, unless it is `picked` already, with that weight of its own.
    #[inline(never)]
    fn weigh(
        &mut self,
        call: &mut OpenCall,
        site: &'static Site,
        known: usize,
        picked: Option<f32>,
    ) -> Option<()> {
        let seed = || RandomState::new().hash_one(std::process::id());
        let sampler = self.sampler.get_or_insert_with(|| Sampler::new(seed()));
        let (row, nest, now_ns) = (call.path.row, &mut call.nest, clock::now());
        let lottery = &mut self.known[known].lottery;
        call.offered_ns = now_ns;
        let weight = match picked {
            None => sampler.offer((site.id(), row), lottery, nest, now_ns, budget::terms)?,
            Some(own) => sampler.weigh_picked(row, own, nest, now_ns),
        };
        if picked.is_some() && call.weights.is_under_budget {
            let (mut allowance, prices) = budget::terms();
            allowance.pay(1.0, 0.0, prices, now_ns);
        }
        (call.weights.weight, call.weights.is_weighed) = (weight, true);
        (call.known_path, call.chances_before) = (known, sampler.chances);
        Some(())
    }

    /// Tells the lottery of a call that has a weight how crowded the call was.
    #[cold]
    pub fn learn(&mut self, call: &OpenCall, host_ns: u64) {
        let known = self.known.get_mut(call.known_path).filter(|it| it.path.row == call.path.row);
        if let Some((known, sampler)) = known.zip(self.sampler.as_ref()) {
            known.lottery.learn(host_ns, sampler.chances - call.chances_before, budget::prices());
        }
    }

    /// Does as [`plan`](Self::plan) would for a call on a `known` path, if it is sure to be sampled
    /// out, and gives its `own_skip` and `offered_ns`. It leaves any other call as it was.
    #[inline(always)]
    pub fn passes_over(
        &mut self,
        known: usize,
        row: RowKey,
        options: &Options,
        from: &CallPath,
        nest: &mut Nest,
    ) -> Option<(Option<Untimed>, u64)> {
        let KnownPath { path, lottery, .. } = &mut self.known[known];
        if let Some(every) = every_of(options, from) {
            let is_left_out = every > 1 && !path.repeats_row && row.site.turns.passes_over(every);
            return is_left_out.then_some((Some(Untimed::SampledOut), 0));
        }
        let (sampler, _, _) = (self.sampler.as_mut()?, row.device?, budget::share()?);
        let now_ns = clock::now();
        sampler.passes_over(lottery, nest, now_ns).then_some((None, now_ns))
    }

    /// Gives the path of `row` inside `node`, and its index in `known`.
    #[inline]
    pub fn find(&mut self, node: u16, row: RowKey) -> (usize, &KnownPath) {
        let step = row.step_from(node);
        let hint = self.hints.as_flattened()[step.hash_of_bits(10)] as usize;
        let is_it = |known: &KnownPath| known.step == step && known.path.resets == store::resets();
        if self.known.get(hint).is_some_and(is_it) {
            (hint, &self.known[hint])
        } else {
            self.search(node, row)
        }
    }

    #[cold]
    fn search(&mut self, node: u16, row: RowKey) -> (usize, &KnownPath) {
        // Steps that leave the tree are not bounded by its size.
        if self.known.len() == 4 * MAX_NODES {
            self.known = Vec::new();
            self.indices = FxHashMap::default();
        }
        let step = row.step_from(node);
        let index = *self.indices.entry(step).or_insert_with(|| {
            let (path, lottery) = (CallPath::below(node, row), Lottery::default());
            self.known.push(KnownPath {
                step,
                path,
                lottery,
                tally: None,
                waits: WaitsSample::default(),
            });
            self.known.len() - 1
        });
        self.hints.as_flattened_mut()[step.hash_of_bits(10)] = index as u32;
        let (known, resets) = (&mut self.known[index], store::resets());
        if known.path.resets != resets {
            (known.path.resets, known.lottery, known.tally) = (resets, Lottery::default(), None);
        }
        (index, known)
    }
}

/// Changes a call's path from its parent's to one inside that.
#[inline]
pub(super) fn descend(call: &mut OpenCall, path: CallPath, open: &mut OpenCalls) {
    call.path = CallPath { measurement: call.path.measurement, ..path };
    if path.node == CallPath::OFF_TREE {
        call.path.repeats_row = is_inside_row(open, call.parent, path.row);
    }
}

/// Whether any call from `innermost` outwards has this row. In the tree, the path knows that itself.
#[cold]
fn is_inside_row(open: &mut OpenCalls, innermost: CallKey, row: u32) -> bool {
    open.search(innermost, |outer| (outer.path.row == row).then_some(())).is_some()
}

/// The timed calls in all, since the last that was in the sample, and until the next.
#[derive(Default)]
struct WaitsSample([u32; 3]);

impl WaitsSample {
    /// Counts a timed call. If it is in the sample, gives the calls that it stands for.
    #[inline]
    fn next(&mut self, random: &mut Random) -> Option<u32> {
        let [timed, since, stride] = &mut self.0;
        *since += 1;
        (since >= stride).then(|| {
            *timed = timed.saturating_add(*since);
            *stride = 1 + random.below((*timed / 16).min(2 * WAITS_SAMPLE));
            std::mem::take(since)
        })
    }
}
