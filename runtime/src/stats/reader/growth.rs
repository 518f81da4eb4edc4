//! Finds memory that keeps rising from step to step.
//!
//! A step is a call at the outermost depth of the tree that repeats. The levels are sampled as steps
//! end, ever more rarely, so what the program frees after its last step hides no leak.

use rustc_hash::FxHashMap;

use crate::stats::{NodeId, ROOT};

/// Steps are looked for this deep, as in `main`, `train`, `epoch`, `step`.
const DEPTHS: usize = 6;
const FEWEST_SAMPLES: usize = 8;
const MOST_SAMPLES: usize = 32;
/// A sample waits this many calls for the function that the one before was taken at.
const PATIENCE: u64 = 16;
/// A rise in bytes must be this many times what the ups and downs between samples give by chance.
const BEYOND_CHANCE: f64 = 5.0;

/// Some memory whose level is followed.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Subject {
    pub device: u16,
    /// The row that allocated it. `None` for a whole device, or what no span allocated.
    pub row: Option<u32>,
    /// The step that it is allocated in, or the root if it is in none.
    pub step: NodeId,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    pub bytes: u64,
    /// The number of allocations, which batches of varying size do not blur.
    pub blocks: u64,
    /// The calls of its step so far.
    pub calls: u64,
}

pub(super) type Levels = FxHashMap<Subject, Level>;

struct Sample {
    /// The calls that had ended at its depth, and the node of the last.
    ends: u64,
    node: NodeId,
    at_ns: u64,
    levels: Levels,
}

#[derive(Default)]
struct Series {
    ends: u64,
    due: u64,
    /// How often the samples have been thinned out by half.
    halvings: u32,
    samples: Vec<Sample>,
}

#[derive(Default)]
pub(super) struct Trends([Series; DEPTHS]);

impl Trends {
    /// Counts the end of a call on this node, and takes a sample if one is due.
    #[inline]
    pub fn call_ended(
        &mut self,
        node: NodeId,
        depth: u8,
        at_ns: u64,
        levels: impl FnOnce() -> Levels,
    ) {
        let Some(series) = self.0.get_mut(usize::from(depth) - 1) else { return };
        series.ends += 1;
        let is_in_phase = || series.samples.last().is_none_or(|last| last.node == node);
        if series.ends >= series.due && (is_in_phase() || series.ends >= series.due + PATIENCE) {
            series.add(Sample { ends: series.ends, node, at_ns, levels: levels() });
        }
    }

    /// What rose throughout the later half of the run, with its step and its bytes for each call of that.
    pub fn rising(&self) -> Vec<(Subject, NodeId, u64)> {
        let time_at = |depth: usize, eighths: usize| {
            let samples = &self.0.get(depth)?.samples;
            (samples.len() >= FEWEST_SAMPLES)
                .then(|| samples[(samples.len() - 1) * eighths / 8].at_ns)
        };
        // Calls that were nearly over before half of the deeper ones were made only prepared the run.
        let is_run =
            |&depth: &usize| time_at(depth, 7).is_some_and(|ns| time_at(depth + 1, 4) <= Some(ns));
        (0..DEPTHS).find(is_run).map_or(Vec::new(), |depth| self.0[depth].rising())
    }
}

impl Series {
    #[cold]
    fn add(&mut self, sample: Sample) {
        if self.samples.len() == MOST_SAMPLES {
            self.samples = self.samples.drain(..).step_by(2).collect();
            self.halvings += 1;
        }
        // Uneven strides keep memory that is freed every so many steps from looking like a rise.
        let stride = 1_u64 << self.halvings;
        let jitter = (self.ends.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % stride;
        self.due = self.ends + stride.div_ceil(2) + jitter;
        self.samples.push(sample);
    }

    fn rising(&self) -> Vec<(Subject, NodeId, u64)> {
        let Some(last) = self.samples.last() else { return Vec::new() };
        let half = self.samples.partition_point(|sample| sample.ends < last.ends / 2);
        let later = &self.samples[half.min(self.samples.len() + 1 - FEWEST_SAMPLES)..];
        let gap = (last.ends / 8).max(1);
        let pairs = || {
            let after = move |old: &'_ Sample| old.ends + gap;
            later.iter().flat_map(move |old| {
                later.iter().filter(move |new| new.ends >= after(old)).map(move |new| (old, new))
            })
        };
        let rate = |subject: &Subject| {
            let (mut bytes_rise, mut blocks_rise, mut bytes, mut calls) =
                (true, true, 0_i128, 0_i128);
            for (old, new) in pairs() {
                let (before, after) = (old.levels.get(subject)?, new.levels.get(subject)?);
                bytes_rise &= after.bytes > before.bytes;
                blocks_rise &= after.blocks > before.blocks;
                if subject.step != ROOT || [old.node, new.node] == [last.node; 2] {
                    bytes += i128::from(after.bytes) - i128::from(before.bytes);
                    calls += i128::from(after.calls) - i128::from(before.calls);
                }
            }
            let each = u64::try_from(bytes.checked_div(calls)?).ok().filter(|&each| each > 0)?;
            let step = if subject.step == ROOT { last.node } else { subject.step };
            (blocks_rise || bytes_rise && is_beyond_chance(later, subject))
                .then_some((*subject, step, each))
        };
        let mut rising = Vec::from_iter(last.levels.keys().filter_map(rate));
        rising.sort();
        rising
    }
}

/// The level of a full cache wanders, if its entries vary in size, and can go up for a while.
fn is_beyond_chance(samples: &[Sample], subject: &Subject) -> bool {
    let change = |old: &Sample, new: &Sample| {
        let [before, after] = [old, new].map(|it| it.levels.get(subject).map_or(0, |it| it.bytes));
        (after as f64 - before as f64, (new.ends - old.ends) as f64)
    };
    let (rise, steps) = change(&samples[0], &samples[samples.len() - 1]);
    let changes = samples.windows(2).map(|pair| change(&pair[0], &pair[1]));
    let chance =
        changes.map(|(bytes, apart)| (bytes - apart * rise / steps).powi(2)).sum::<f64>().sqrt();
    rise > BEYOND_CHANCE * chance
}
