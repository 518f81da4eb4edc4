//! The model of noise, which says whether a figure has moved by more than chance moves it.
//!
//! The logarithm of a figure in one run is its true value, plus a shift that the whole run shares,
//! plus the row's own noise. Both are normal, with a standard deviation that is not known. So each has
//! a [`Belief`] about it, which comes from its own runs and, for a row, from the other rows too.

use std::{array::from_fn, f64::consts::TAU};

/// The chance that the runs' shift is taken for a rise, and again that any row's own noise is.
const RISK: f64 = 0.008;
/// How far the noise may be from the assumed, as the standard deviation of its logarithm: where runs
/// will correct it, and where there are none to.
const DOUBTS: [f64; 2] = [1.2, 0.3];
/// Enough for the rows' beliefs to settle.
const ROUNDS: usize = 12;

/// The chance of each [`level`] of noise.
type Belief = [f64; 40];

/// From 0.05% to 300%.
fn level(at: usize) -> f64 {
    0.0005 * 1.25_f64.powi(at as i32)
}

/// One figure of one row.
pub(super) struct Series {
    /// Its logarithm in each run of the two sides, where the run has it.
    pub logs: [Vec<Option<f64>>; 2],
    /// The variance that one run is known to have, as from sampling.
    pub variance: f64,
}

/// For each series, whether its change is beyond chance, and the change that this takes. `assumed` is
/// the usual noise, and `figures` counts all that the gate judges.
pub(super) fn judge(all: &[&Series], assumed: f64, figures: usize) -> Vec<(bool, f64)> {
    let [of_both, of_base] = [2, 1].map(|sides| margins(all, sides, assumed, figures));
    let judge = |((series, of_both), of_base): ((&Series, f64), f64)| {
        // Runs that are all slower need not agree: the least of them is held to the base's noise.
        let [base, new] = series.logs.each_ref().map(|side| side.iter().flatten().copied());
        let gap = new.fold(f64::MAX, f64::min) - base.fold(f64::MIN, f64::max);
        (series.change().abs() > of_both || gap > of_base, of_both)
    };
    all.iter().copied().zip(of_both).zip(of_base).map(judge).collect()
}

/// The most that noise moves each series, going by the scatter of the first `sides`.
fn margins(all: &[&Series], sides: usize, assumed: f64, figures: usize) -> Vec<f64> {
    let shifts = [0, 1].map(|side| {
        let rows = Vec::from_iter(all.iter().map(|series| deviations(&series.logs[side])));
        let runs = 0..rows.first().map_or(0, Vec::len);
        Vec::from_iter(runs.map(|at| middle(rows.iter().filter_map(|row| row[at]).collect())))
    });
    let own = Vec::from_iter(all.iter().map(|series| series.without(&shifts)));
    let shifts = [Series { logs: shifts, variance: 0.0 }];
    let belief = shifts[0].fit(sides).map(|_| beliefs(&shifts, sides, assumed)[0]);
    let most_shift = belief.map_or(0.0, |it| shifts[0].margin(&it, RISK));
    // Where most rows stayed as they were, the runs have not shifted. Otherwise they may have.
    let shift =
        middle(all.iter().map(|it| it.change()).collect()).map_or(0.0, f64::abs).min(most_shift);
    let rows = own.iter().zip(beliefs(&own, sides, assumed));
    let margins = rows.map(|(row, belief)| shift + row.margin(&belief, RISK / figures as f64));
    // Real rows follow the shift unequally, so none is taken to be steadier than its own runs are.
    margins.zip(all).map(|(margin, row)| margin.max(3.0 * row.standard_error(sides))).collect()
}

/// Each series expects the noise that the others seem to have, and the assumed noise as if one more
/// had it. Its own runs then correct that.
fn beliefs(all: &[Series], sides: usize, assumed: f64) -> Vec<Belief> {
    let [broad, narrow] =
        DOUBTS.map(|it| from_logs(|at| -0.5 * ((level(at) / assumed).ln() / it).powi(2)));
    let fits = Vec::from_iter(all.iter().map(|series| series.fit(sides)));
    let (mut beliefs, mut sum): (Vec<Belief>, Belief) = (vec![[0.0; 40]; all.len()], [0.0; 40]);
    for _ in 0..ROUNDS {
        for (own, fit) in beliefs.iter_mut().zip(&fits).filter_map(|(own, it)| Some((own, (*it)?)))
        {
            let others: Belief = from_fn(|at| f64::max(sum[at] - own[at], 0.0));
            *own = from_logs(|at| (broad[at] + others[at]).ln() + fit[at]);
            sum = from_fn(|at| others[at] + own[at]);
        }
    }
    beliefs.into_iter().zip(fits).map(|(belief, fit)| fit.map_or(narrow, |_| belief)).collect()
}

fn from_logs(log_weight: impl FnMut(usize) -> f64) -> Belief {
    let logs: Belief = from_fn(log_weight);
    let most = logs.into_iter().fold(f64::MIN, f64::max);
    let sum: f64 = logs.iter().map(|log| (log - most).exp()).sum();
    logs.map(|log| (log - most).exp() / sum)
}

impl Series {
    fn change(&self) -> f64 {
        mean(&self.logs[1]).zip(mean(&self.logs[0])).map_or(0.0, |(new, base)| new - base)
    }

    /// Whether neither the runs nor what is known of them show any noise.
    pub fn is_steady(&self) -> bool {
        self.variance == 0.0 && self.squares(2) < 1e-12
    }

    fn squares(&self, sides: usize) -> f64 {
        self.logs[..sides].iter().flat_map(|it| deviations(it)).flatten().map(|it| it * it).sum()
    }

    fn freedom(&self, sides: usize) -> f64 {
        self.logs[..sides].iter().flatten().flatten().count() as f64 - sides as f64
    }

    fn standard_error(&self, sides: usize) -> f64 {
        self.error_of_change(self.squares(sides) / self.freedom(sides).max(1.0))
    }

    fn error_of_change(&self, variance: f64) -> f64 {
        self.logs.iter().map(|it| variance / it.iter().flatten().count() as f64).sum::<f64>().sqrt()
    }

    fn without(&self, shifts: &[Vec<Option<f64>>; 2]) -> Self {
        let less = |(log, shift): (&Option<f64>, &Option<f64>)| Some((*log)? - (*shift)?);
        Self {
            logs: from_fn(|at| self.logs[at].iter().zip(&shifts[at]).map(less).collect()),
            ..*self
        }
    }

    /// The log-likelihood of the runs' scatter at each level of noise. `None` with one run a side.
    fn fit(&self, sides: usize) -> Option<Belief> {
        let (freedom, squares) = (self.freedom(sides), self.squares(sides));
        (freedom > 0.0)
            .then(|| self.variances().map(|it| -0.5 * (freedom * it.ln() + squares / it)))
    }

    fn variances(&self) -> Belief {
        from_fn(|at| level(at).powi(2) + self.variance)
    }

    /// The change that noise exceeds with the chance `risk`, found by bisection.
    fn margin(&self, belief: &Belief, risk: f64) -> f64 {
        let errors = self.variances().map(|it| self.error_of_change(it));
        let chance = |change: f64| {
            belief.iter().zip(errors).map(|(p, it)| p * tail(change / it)).sum::<f64>()
        };
        let steps = (0..16).map(|halvings| 16.0 / f64::from(1 << halvings));
        steps.fold(0.0, |low, step| if chance(low + step) > risk { low + step } else { low })
    }
}

/// The chance that a standard normal variable exceeds `z`, within 0.3% (Börjesson and Sundberg).
fn tail(z: f64) -> f64 {
    (-0.5 * z * z).exp() / TAU.sqrt() / (0.661 * z + 0.339 * (z * z + 5.51).sqrt())
}

pub(super) fn mean(values: &[Option<f64>]) -> Option<f64> {
    let count = values.iter().flatten().count();
    (count > 0).then(|| values.iter().flatten().sum::<f64>() / count as f64)
}

fn deviations(logs: &[Option<f64>]) -> Vec<Option<f64>> {
    logs.iter().map(|log| Some((*log)? - mean(logs)?)).collect()
}

/// The mean of the middle half, which a few wild rows do not move.
pub(super) fn middle(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let half = &values[values.len() / 4..values.len() - values.len() / 4];
    (!half.is_empty()).then(|| half.iter().sum::<f64>() / half.len() as f64)
}
