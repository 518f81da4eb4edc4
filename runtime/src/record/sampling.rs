//! Where a call is counted, and whether it is measured.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use super::{
    budget::{
        self,
        sampler::{Lottery, Sampler},
    },
    paths::{self, Found, RowKey, Step},
    reading,
    slots::State,
    stack::Frame,
};
use crate::{
    call::Options,
    config::config,
    registry::{LabelId, Site},
    report::Untimed,
    source::clock,
    stats::{CallPath, MAX_SHOWN, ROOT, Weight},
};

/// What one thread keeps about the call paths that it has met, so that a call takes no shared lock.
pub(super) struct Planner {
    known: Vec<KnownPath>,
    indices: FxHashMap<Step, usize>,
    /// The index that each hash had last, which is right nearly always and saves a search.
    hints: [u32; 1 << 10],
    sampler: Sampler,
    /// Of the latest call. Its weight is set only if it is measured.
    pub latest: Plan,
}

pub(super) struct KnownPath {
    step: Step,
    /// With the number of resets as its lottery began, and with no measurement.
    path: CallPath,
    row: u32,
    repeats_row: bool,
    /// `GPU_TIMED_EVERY`, for an outermost call.
    every: Option<u64>,
    lottery: Lottery,
}

/// What is decided about a call before it begins.
#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    pub weight: Option<Weight>,
    pub is_under_budget: bool,
    pub known: usize,
}

impl Default for Planner {
    fn default() -> Self {
        let sampler = Sampler::new(RandomState::new().hash_one(std::process::id()));
        let (known, indices, latest) = Default::default();
        Self { known, indices, hints: [0; 1 << 10], sampler, latest }
    }
}

impl Planner {
    /// Moves a counted call's frame from its parent's path to its own, and draws the sample. It also
    /// gives the time at which the budget was asked, or 0: the only start of a call that is left out.
    #[inline(always)]
    pub fn plan(
        &mut self,
        frame: &mut Frame,
        (site, label): (&'static Site, LabelId),
        options: &Options,
    ) -> (State, u64) {
        let index =
            self.find_again(frame, site, label).unwrap_or_else(|| self.search(frame, site, label));
        let Self { known, sampler, latest, .. } = self;
        let known = &mut known[index];
        known.descend(frame);
        // A budget has nothing to save on a call without events.
        let is_under_budget =
            frame.target.context.is_some() && budget::share().is_some() && reading::uses_events();
        (latest.known, latest.is_under_budget) = (index, is_under_budget);

        let every = options.every.or(known.every);
        if site.turns.is_warmup(options.skip_first) {
            frame.own_skip = Some(Untimed::Warmup);
            return (State::LeftOut(*frame.skip.get_or_insert(Untimed::Warmup)), 0);
        } else if let Some(why) = frame.skip {
            frame.owner = if why == Untimed::Warmup { frame.owner } else { known.path.node() };
            return (State::LeftOut(why), 0);
        }
        frame.owner = known.path.node();
        if is_under_budget && every.is_none() && frame.path.measurement() == 0 {
            let now_ns = clock::now();
            let row = (site.id(), known.row);
            let Some(weight) =
                sampler.offer(row, &mut known.lottery, &mut frame.nest, now_ns, budget::terms)
            else {
                return (State::LeftOut(Untimed::SampledOut), now_ns);
            };
            latest.weight = Some(weight);
            return (State::Measured, now_ns);
        }
        // A recursion is timed whole or not at all, as a step is.
        let every = every.filter(|&every| every > 1 && !known.repeats_row);
        let Some(own_weight) = every.map_or(Some(1.0), |every| site.turns.pick(every)) else {
            [frame.skip, frame.own_skip] = [Some(Untimed::SampledOut); 2];
            return (State::LeftOut(Untimed::SampledOut), 0);
        };
        let has_weight = is_under_budget || own_weight * frame.nest.every > 1.0;
        self.latest.weight = has_weight.then(|| self.weigh_picked(frame, own_weight));
        (State::Measured, 0)
    }

    /// The path of a call without a label, if the thread has had it lately.
    #[inline(always)]
    pub fn at_hand(
        &mut self,
        frame: &Frame,
        site: &'static Site,
    ) -> Option<(&mut KnownPath, &mut Sampler)> {
        let index = self.find_again(frame, site, LabelId::NONE)?;
        Some((&mut self.known[index], &mut self.sampler))
    }

    /// For a call that is measured whatever the budget, which is still charged for it.
    #[inline(never)]
    fn weigh_picked(&mut self, frame: &mut Frame, own_weight: f32) -> Weight {
        let now_ns = clock::now();
        if self.latest.is_under_budget {
            let (mut allowance, prices) = budget::terms();
            allowance.pay(1.0, 0.0, prices, now_ns);
        }
        self.sampler.weigh_picked(
            self.known[self.latest.known].row,
            own_weight,
            &mut frame.nest,
            now_ns,
        )
    }

    /// Whether the latest call is inside another of its row.
    pub fn repeats_row(&self) -> bool {
        self.known[self.latest.known].repeats_row
    }

    /// The sum of the chances of all calls so far.
    pub fn chances(&self) -> f64 {
        self.sampler.chances
    }

    /// Tells a path's lottery how crowded one of its timed calls was.
    #[cold]
    pub fn learn(&mut self, (known, chances_before): (usize, f64), path: CallPath, host_ns: u64) {
        if let Some(known) = self.known.get_mut(known).filter(|it| it.path.node() == path.node()) {
            known.lottery.learn(host_ns, self.sampler.chances - chances_before, budget::prices());
        }
    }

    /// Gives the index of a recent path, for a call whose frame still has its parent's.
    #[inline(always)]
    fn find_again(&self, frame: &Frame, site: &'static Site, label: LabelId) -> Option<usize> {
        let step = frame.row(site, label).step_from(frame.path.node(), frame.has_returned);
        let hint = self.hints[step.hash_of_bits(10)] as usize;
        let known = self.known.get(hint)?;
        (known.step == step && known.path.resets() == paths::resets()).then_some(hint)
    }

    #[cold]
    fn search(&mut self, frame: &Frame, site: &'static Site, label: LabelId) -> usize {
        // Steps that leave the shown tree are not bounded by its size.
        if self.known.len() == 4 * MAX_SHOWN {
            (self.known, self.indices) = Default::default();
        }
        let (key, from, resets) = (frame.row(site, label), frame.path.node(), paths::resets());
        let step = key.step_from(from, frame.has_returned);
        let index = *self.indices.entry(step).or_insert_with(|| {
            let Found { node, row, repeats_node, repeats_row } =
                paths::descend(from, key, frame.has_returned);
            let (path, lottery) =
                (CallPath::new(node, repeats_node, resets, 0), Lottery::default());
            let every = Some(config().every).filter(|&every| from == ROOT && every > 1);
            self.known.push(KnownPath { step, path, row, repeats_row, every, lottery });
            self.known.len() - 1
        });
        self.hints[step.hash_of_bits(10)] = index as u32;
        let KnownPath { path, lottery, .. } = &mut self.known[index];
        if path.resets() != resets {
            *path = CallPath::new(path.node(), path.repeats_node(), resets, 0);
            *lottery = Lottery::default();
        }
        index
    }
}

impl KnownPath {
    /// Moves a frame from its parent's path to this one, and gives that.
    #[inline(always)]
    pub fn descend(&self, frame: &mut Frame) -> CallPath {
        (frame.path, frame.has_returned) =
            (self.path.in_measurement(frame.path.measurement()), false);
        frame.path
    }

    /// Does as [`Planner::plan`] would, but only for a call that is sure to be sampled out. `budget` has
    /// the time now, if there is one.
    #[inline(always)]
    pub fn pass_over(
        &mut self,
        frame: &mut Frame,
        site: &Site,
        options: &Options,
        budget: Option<(&mut Sampler, u64)>,
    ) -> Option<u64> {
        site.turns.is_warm(options.skip_first).then_some(())?;
        frame.owner = self.path.node();
        match (frame.skip, options.every.or(self.every)) {
            (Some(why), _) => (why == Untimed::SampledOut).then_some(0),
            (None, Some(every)) => {
                [frame.skip, frame.own_skip] = [Some(Untimed::SampledOut); 2];
                (every > 1 && !self.repeats_row && site.turns.pass_over(every)).then_some(0)
            }
            (None, None) => {
                let (sampler, now_ns) = budget.filter(|_| frame.path.measurement() == 0)?;
                sampler.pass_over(&mut self.lottery, &mut frame.nest, now_ns).then_some(now_ns)
            }
        }
    }
}

impl Frame {
    #[inline(always)]
    fn row(&self, site: &'static Site, label: LabelId) -> RowKey {
        RowKey { site, label, device: self.target.context.map(|context| context.device as u16) }
    }
}
