//! Which of two closures is quicker.

use std::fmt;

use super::{Measurement, Table, Warning, statistics::Sorted};
use crate::{report::render::escape::printable, toolkit::figures};

/// A smaller difference can come from where code and data happen to lie, however sure the test is.
const MARGIN: f64 = 1.02;

/// What [`Bench::compare`](crate::Bench::compare) found. It displays as a table and a verdict, and
/// serialises.
///
/// ```
/// use gpu_timed::{Bench, bench::Verdict};
/// # let count = |to: u64| (0..to).map(std::hint::black_box).sum::<u64>();
///
/// let found = Bench::new("count").compare(("far", || count(10_000)), ("near", || count(100)))?;
/// if found.verdict() == Verdict::Faster {
///     println!("{} is {:.1} times as fast", found.candidate().name(), found.speedup());
/// }
/// println!("{:?}\n{}", found.baseline().median(), found.table().to_markdown());
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Comparison {
    name: String,
    baseline: Measurement,
    candidate: Measurement,
    speedup: f64,
    verdict: Verdict,
}

/// How the candidate of a [`Comparison`] stands to its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It is quicker by more than 2%, with 99% confidence.
    Faster,
    /// It is slower by more than 2%, with 99% confidence.
    Slower,
    /// The difference is smaller than that, or is lost in the noise.
    TooClose,
}

impl Verdict {
    /// `speedups` has the baseline's time over the candidate's, for each pair of samples.
    fn of(speedups: &Sorted) -> Self {
        match speedups.median_interval() {
            (least, _) if least > MARGIN => Self::Faster,
            (_, most) if most < 1.0 / MARGIN => Self::Slower,
            _ => Self::TooClose,
        }
    }

    /// Whether more samples would be unlikely to change it. Among few, one outlier hides any difference.
    pub(super) fn is_clear(speedups: &Sorted) -> bool {
        let (least, most) = speedups.median_interval();
        Self::of(speedups) != Self::TooClose || (1.0 / MARGIN <= least && most <= MARGIN)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::TooClose => "too close to call",
        })
    }
}

impl Comparison {
    pub(super) fn of(name: &str, both: [Measurement; 2], speedups: &Sorted) -> Self {
        let [baseline, candidate] = both;
        let (speedup, verdict) = (speedups.median(), Verdict::of(speedups));
        Self { name: name.to_owned(), baseline, candidate, speedup, verdict }
    }

    /// The first closure's figures.
    pub fn baseline(&self) -> &Measurement {
        &self.baseline
    }

    /// The second closure's figures.
    pub fn candidate(&self) -> &Measurement {
        &self.candidate
    }

    /// The baseline's time over the candidate's: the median over pairs of neighbouring samples.
    ///
    /// If either has [`Warning::BelowClockStep`], the true ratio is at least this far from 1.
    pub fn speedup(&self) -> f64 {
        self.speedup
    }

    /// How the candidate stands to the baseline.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Both rows and the verdict, for Markdown or a chosen precision.
    pub fn table(&self) -> Table {
        let [name, baseline, candidate] =
            [&self.name, &self.baseline.name, &self.candidate.name].map(|name| printable(name));
        let factor = figures::number(self.speedup.max(self.speedup.recip()), None);
        let is_unmeasured = |side: &Measurement| side.warnings.contains(&Warning::BelowClockStep);
        let is_bound = is_unmeasured(&self.baseline) || is_unmeasured(&self.candidate);
        let factor = if is_bound { format!("at least {factor}") } else { factor };
        let verdict = match self.verdict {
            Verdict::TooClose => {
                format!("{name}: {candidate} and {baseline} are too close to call")
            }
            verdict => format!("{name}: {candidate} is {factor}× {verdict} than {baseline}"),
        };
        let mut table = Table::from_iter([self.baseline.clone(), self.candidate.clone()]);
        table.conclusion = Some(verdict);
        table
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_needs_a_difference_that_is_both_sure_and_large() {
        let verdict = |middle: f64, noise: f64| {
            Verdict::of(&(-5..=5).map(|step| middle + noise * f64::from(step) / 5.0).collect())
        };
        assert_eq!(verdict(1.05, 0.01), Verdict::Faster);
        assert_eq!(verdict(0.95, 0.01), Verdict::Slower);
        for (middle, noise) in [(1.01, 0.0), (0.99, 0.0), (1.05, 0.2), (0.95, 0.2)] {
            assert_eq!(verdict(middle, noise), Verdict::TooClose, "{middle} ± {noise}");
        }
    }

    #[test]
    fn one_outlier_asks_for_more_samples() {
        let disturbed = |pairs: usize| vec![3.0; pairs].into_iter().chain([0.5]).collect();
        assert!(!Verdict::is_clear(&disturbed(9)) && Verdict::is_clear(&disturbed(14)));
        assert!(Verdict::is_clear(&Sorted::from_iter([1.01; 10])));
    }
}
