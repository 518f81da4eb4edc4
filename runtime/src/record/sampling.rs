//! Where a call is counted, and whether it is measured.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use super::{
    budget::{
        self,
        sampler::{Lottery, Sampler},
    },
    paths::{self, Found, RowKey, Step},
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
}

struct KnownPath {
    step: Step,
    resets: u16,
    found: Found,
    lottery: Lottery,
}

/// What is decided about a call before it begins.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// The call's weight if it has one, or else why it is not measured.
    pub outcome: Result<Option<Weight>, Untimed>,
    pub has_events: bool,
    pub is_under_budget: bool,
    pub repeats_row: bool,
    /// When the budget was asked about it, or 0. It is the only start of a call that is left out.
    pub offered_ns: u64,
    pub known: usize,
}

impl Default for Planner {
    fn default() -> Self {
        let sampler = Sampler::new(RandomState::new().hash_one(std::process::id()));
        Self { known: Vec::new(), indices: FxHashMap::default(), hints: [0; 1 << 10], sampler }
    }
}

impl Planner {
    /// Moves a counted call's frame from its parent's path to its own, and draws the sample. A budget
    /// has nothing to save on a call without events.
    #[inline(always)]
    pub fn plan(
        &mut self,
        (outer, frame): (&Frame, &mut Frame),
        site: &'static Site,
        label: LabelId,
        options: &Options,
        has_events: bool,
    ) -> Plan {
        let (from, device) =
            (outer.path.node(), frame.target.context.map(|context| context.device as u16));
        let (known, resets) = self.find(outer, RowKey { site, label, device });
        let KnownPath { found, ref mut lottery, .. } = self.known[known];
        let Found { node, row, repeats_node, repeats_row } = found;
        frame.path = CallPath::new(node, repeats_node, resets, outer.path.measurement());
        frame.has_returned = false;
        let is_under_budget = device.is_some() && has_events && budget::share().is_some();
        let mut plan = Plan {
            outcome: Ok(None),
            has_events,
            is_under_budget,
            repeats_row,
            offered_ns: 0,
            known,
        };

        let every = options
            .every
            .or_else(|| (from == ROOT).then(|| config().every).filter(|&every| every > 1));
        let mut own_weight = Some(1.0);
        if site.turns.is_warmup(options.skip_first) {
            frame.own_skip = Some(Untimed::Warmup);
        } else if let Some(every @ 2..) = every.filter(|_| !repeats_row && frame.skip.is_none()) {
            // A recursion is timed whole or not at all, as a step is.
            own_weight = site.turns.pick(every);
            frame.own_skip = own_weight.is_none().then_some(Untimed::SampledOut);
        }
        if ![frame.skip, frame.own_skip].contains(&Some(Untimed::Warmup)) {
            frame.owner = node;
        }
        frame.skip = frame.skip.or(frame.own_skip);
        let own_weight = match (frame.skip, own_weight) {
            (None, Some(weight)) => weight,
            (why, _) => return Plan { outcome: Err(why.unwrap_or(Untimed::SampledOut)), ..plan },
        };
        if is_under_budget && every.is_none() && frame.path.measurement() == 0 {
            plan.offered_ns = clock::now();
            let weight = self.sampler.offer(
                (site.id(), row),
                lottery,
                &mut frame.nest,
                plan.offered_ns,
                budget::terms,
            );
            plan.outcome = weight.map(Some).ok_or(Untimed::SampledOut);
        } else if is_under_budget || own_weight * frame.nest.every > 1.0 {
            plan.outcome = Ok(Some(self.weigh_picked(frame, row, own_weight, is_under_budget)));
        }
        plan
    }

    /// For a call that is measured whatever the budget, which is still charged for it.
    #[inline(never)]
    fn weigh_picked(
        &mut self,
        frame: &mut Frame,
        row: u32,
        own_weight: f32,
        is_under_budget: bool,
    ) -> Weight {
        let now_ns = clock::now();
        if is_under_budget {
            let (mut allowance, prices) = budget::terms();
            allowance.pay(1.0, 0.0, prices, now_ns);
        }
        self.sampler.weigh_picked(row, own_weight, &mut frame.nest, now_ns)
    }

    /// The sum of the chances of all calls so far.
    pub fn chances(&self) -> f64 {
        self.sampler.chances
    }

    /// Tells a path's lottery how crowded one of its timed calls was.
    #[cold]
    pub fn learn(&mut self, (known, chances_before): (usize, f64), path: CallPath, host_ns: u64) {
        if let Some(known) = self.known.get_mut(known).filter(|it| it.found.node == path.node()) {
            known.lottery.learn(host_ns, self.sampler.chances - chances_before, budget::prices());
        }
    }

    /// Gives the index of the path of `row` inside a frame's, and the number of resets.
    #[inline(always)]
    fn find(&mut self, frame: &Frame, row: RowKey) -> (usize, u16) {
        let (step, resets) =
            (row.step_from(frame.path.node(), frame.has_returned), paths::resets());
        let hint = self.hints[step.hash_of_bits(10)] as usize;
        let is_it = |known: &KnownPath| known.step == step && known.resets == resets;
        (
            if self.known.get(hint).is_some_and(is_it) {
                hint
            } else {
                self.search(frame, row, resets)
            },
            resets,
        )
    }

    #[cold]
    fn search(&mut self, frame: &Frame, row: RowKey, resets: u16) -> usize {
        // Steps that leave the shown tree are not bounded by its size.
        if self.known.len() == 4 * MAX_SHOWN {
            (self.known, self.indices) = Default::default();
        }
        let step = row.step_from(frame.path.node(), frame.has_returned);
        let index = *self.indices.entry(step).or_insert_with(|| {
            let found = paths::descend(frame.path.node(), row, frame.has_returned);
            self.known.push(KnownPath { step, resets, found, lottery: Lottery::default() });
            self.known.len() - 1
        });
        self.hints[step.hash_of_bits(10)] = index as u32;
        let known = &mut self.known[index];
        if std::mem::replace(&mut known.resets, resets) != resets {
            known.lottery = Lottery::default();
        }
        index
    }
}
