//! What a benchmark found for one closure.

use std::{fmt, time::Duration};

use super::{Bench, Table, series::Series};
use crate::driver::device::peak_bytes_per_s;

/// An interquartile range above this share of the median gets a warning.
const NOISY: f64 = 0.1;

/// The time of one call, from [`Bench::run`]. It displays as a table with its warnings, and
/// serialises with times in nanoseconds.
///
/// Each sample is a block of calls, and the figures are over the samples' times for one call.
///
/// ```
/// let m = gpu_timed::Bench::new("sum").run(|| (0..1000_u64).map(std::hint::black_box).sum::<u64>())?;
/// assert!(m.min() <= m.median() && m.min() <= m.mean() && m.samples() >= 10);
/// println!("{}: {:?} ± {:?} on {:?}", m.name(), m.median(), m.iqr(), m.device());
/// println!("{m:.2} has {} warnings", m.warnings().len());
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Measurement {
    pub(super) name: String,
    pub(super) device: Option<u32>,
    pub(super) cold_cache: bool,
    pub(super) samples: usize,
    pub(super) calls_per_sample: u64,
    pub(super) median_ns: f64,
    pub(super) mean_ns: f64,
    pub(super) min_ns: f64,
    pub(super) iqr_ns: f64,
    pub(super) flops_per_s: Option<f64>,
    pub(super) bytes_per_s: Option<f64>,
    /// The device's peak bandwidth, if the benchmark gives its bytes.
    pub(super) peak_bytes_per_s: Option<u64>,
    pub(super) warnings: Vec<Warning>,
}

/// A reason to doubt a [`Measurement`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Warning {
    /// The interquartile range is more than 10% of the median.
    Noisy,
    /// The stream's time merely follows the host's, so the kernels may be quicker than shown.
    HostBound,
    /// Half or more of the samples were shorter than the clock's step, so a ratio to this time is
    /// only a bound.
    BelowClockStep,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Noisy => {
                "the interquartile range is more than 10% of the median: the work varies, or \
                 something else is using the machine"
            }
            Self::HostBound => {
                "the GPU time follows the host's, so the kernels may be quicker than shown: \
                 launching takes longer than running, or the closure waits, or its work goes to \
                 another stream"
            }
            Self::BelowClockStep => {
                "the samples are shorter than the clock's step: the closure does next to nothing, \
                 or its work goes to another stream"
            }
        })
    }
}

impl Measurement {
    pub(super) fn of<E>(name: &str, bench: &Bench, series: &Series<E>) -> Self {
        let (times, device) = (&series.times_ns, series.stopwatch.device());
        let (median_ns, iqr_ns) = (times.median(), times.interquartile_range());
        let is_unmeasured = 2 * series.unmeasured_samples >= times.len();
        let rate = |work: Option<f64>| {
            Some(work? / median_ns * 1e9)
                .filter(|rate| rate.is_finite() && *rate >= 0.0 && !is_unmeasured)
        };
        let warnings = [
            (iqr_ns > NOISY * median_ns).then_some(Warning::Noisy),
            (2 * series.host_bound_samples > times.len()).then_some(Warning::HostBound),
            is_unmeasured.then_some(Warning::BelowClockStep),
        ];
        Self {
            name: name.to_owned(),
            device,
            cold_cache: bench.cold_cache,
            samples: times.len(),
            calls_per_sample: series.calls_per_sample,
            median_ns,
            mean_ns: times.mean(),
            min_ns: times.quantile(0.0),
            iqr_ns,
            flops_per_s: rate(bench.flops),
            bytes_per_s: rate(bench.bytes),
            peak_bytes_per_s: bench.bytes.and(device).and_then(peak_bytes_per_s),
            warnings: warnings.into_iter().flatten().collect(),
        }
    }

    /// The benchmark's name, or in a comparison the closure's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device whose clock was used, or `None` for the host's.
    pub fn device(&self) -> Option<usize> {
        self.device.map(|device| device as usize)
    }

    /// The median: the figure to quote.
    pub fn median(&self) -> Duration {
        duration(self.median_ns)
    }

    /// The mean, which disturbed samples raise.
    pub fn mean(&self) -> Duration {
        duration(self.mean_ns)
    }

    /// The quickest sample.
    pub fn min(&self) -> Duration {
        duration(self.min_ns)
    }

    /// The interquartile range: the width of the middle half of the samples.
    pub fn iqr(&self) -> Duration {
        duration(self.iqr_ns)
    }

    /// The number of samples, which is at least 10.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The number of calls in each sample.
    pub fn calls_per_sample(&self) -> u64 {
        self.calls_per_sample
    }

    /// [`Bench::flops`] over the median.
    pub fn flops_per_s(&self) -> Option<f64> {
        self.flops_per_s
    }

    /// [`Bench::bytes`] over the median.
    pub fn bytes_per_s(&self) -> Option<f64> {
        self.bytes_per_s
    }

    pub(super) fn share_of_peak(&self) -> Option<f64> {
        Some(self.bytes_per_s? / self.peak_bytes_per_s? as f64)
    }

    /// The reasons to doubt the figures.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

fn duration(ns: f64) -> Duration {
    Duration::from_nanos(ns.round() as u64)
}

/// A [`Table`] of one row.
impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Table::from_iter([self.clone()]).fmt(f)
    }
}
