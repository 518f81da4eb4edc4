//! Where a call is counted, and whether it is measured.

use rustc_hash::FxHashMap;

use super::{
    budget::{self, Schedules},
    open::{OpenCall, OpenCalls},
    random::Random,
};
use crate::{
    call::Options,
    config::config,
    registry::{LabelId, Site},
    report::Untimed,
    stats::{CallKey, CallPath, MAX_NODES, RowKey, StandsFor, Step, Weights, store},
};

/// A path's first timed calls are all in the sample that tells who waited for whom. Then it thins
/// out, to one call in this many.
const WAITS_SAMPLE: u32 = 64;

/// What one recorder keeps about the call paths that it has met, so that a call takes no shared lock.
#[derive(Default)]
pub(super) struct Sampler {
    known: Vec<KnownPath>,
    indices: FxHashMap<Step, usize>,
    /// The index that each hash had last, which is right nearly always and saves a search.
    hints: [[u32; 32]; 32],
    schedules: Schedules,
    random: Random,
}

struct KnownPath {
    step: Step,
    path: CallPath,
    timed_calls: u32,
    /// The values of `timed_calls` at the last and the next call of the waits' sample.
    last_in_sample: u32,
    next_in_sample: u32,
}

impl Sampler {
    /// Gives a counted call its path, and then its weights, or the reason why it is not measured.
    #[inline]
    pub fn plan(
        &mut self,
        call: &mut OpenCall,
        open: &mut OpenCalls,
        site: &'static Site,
        label: LabelId,
        options: &Options,
    ) -> Result<Weights, Untimed> {
        let is_outermost = call.path.node == CallPath::ROOT.node;
        let device = call.target.context.map(|context| context.device);
        let known = self.descend(call, open, RowKey { site, label, device });

        if site.turns.is_warmup(options.skip_first) {
            return Err(call.skip_for(Untimed::Warmup));
        }
        if let Some(why) = call.skip {
            return Err(why);
        }
        let every = options.every.unwrap_or_else(|| if is_outermost { config().every } else { 1 });
        // A recursion is timed whole or not at all, as a step is.
        if every > 1 && !call.path.repeats_row && !site.turns.is_sampled(every) {
            return Err(call.skip_for(Untimed::SampledOut));
        }
        if call.target.context.is_none() {
            return Ok(Weights::default());
        }

        let mut stands_for: Option<StandsFor> = None;
        if budget::share().is_some() {
            if options.every.is_some() || every > 1 || call.path.measurement.is_some() {
                budget::charge();
            } else {
                // Unlike `every`, a budget leaves the calls inside their own chance.
                stands_for =
                    Some(self.schedules.offer(call, open, site).ok_or(Untimed::SampledOut)?);
            }
        }
        let calls = stands_for.map_or(1, |stands_for| stands_for.calls);
        let in_waits = self.known[known].sample_waits(&mut self.random).saturating_mul(calls);
        Ok(Weights { stands_for, in_waits })
    }

    /// Changes a call's path from its parent's to that of `row` inside it. Gives its index in `known`.
    #[inline]
    pub fn descend(&mut self, call: &mut OpenCall, open: &mut OpenCalls, row: RowKey) -> usize {
        let path = &mut call.path;
        let step = row.step_from(path.node);
        let hint = self.hints.as_flattened()[step.hash_of_bits(10)] as usize;
        let (index, known) = match self.known.get(hint) {
            Some(known) if known.step == step => (hint, known),
            _ => self.search(path.node, row),
        };
        let measurement = path.measurement;
        *path = known.path;
        path.resets = store::resets();
        path.measurement = measurement;
        if path.node == CallPath::OFF_TREE {
            path.repeats_row = is_inside_row(open, call.parent, path.row);
        }
        index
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
            let path = CallPath::below(node, row);
            let new =
                KnownPath { step, path, timed_calls: 0, last_in_sample: 0, next_in_sample: 1 };
            self.known.push(new);
            self.known.len() - 1
        });
        self.hints.as_flattened_mut()[step.hash_of_bits(10)] = index as u32;
        (index, &self.known[index])
    }
}

/// Whether any call from `innermost` outwards has this row. In the tree, the path knows that itself.
#[cold]
fn is_inside_row(open: &mut OpenCalls, innermost: CallKey, row: u32) -> bool {
    open.search(innermost, |outer| (outer.path.row == row).then_some(())).is_some()
}

impl KnownPath {
    /// Counts a timed call. If it is in the waits' sample, gives the calls that it stands for.
    #[inline]
    fn sample_waits(&mut self, random: &mut Random) -> u32 {
        self.timed_calls = self.timed_calls.wrapping_add(1);
        if self.timed_calls != self.next_in_sample {
            return 0;
        }
        let stride = 1 + random.below((self.timed_calls / 16).min(2 * WAITS_SAMPLE));
        self.next_in_sample = self.timed_calls.wrapping_add(stride);
        self.timed_calls.wrapping_sub(std::mem::replace(&mut self.last_in_sample, self.timed_calls))
    }
}
