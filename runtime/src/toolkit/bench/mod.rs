//! Benchmarks of a closure, on a stream or on the host, and their results. Start at [`Bench`].

mod comparison;
mod failure;
mod measurement;
mod progress;
mod series;
mod statistics;
mod stopwatch;
mod table;

use std::{
    fmt,
    time::{Duration, Instant},
};

pub use comparison::{Comparison, Verdict};
pub use failure::TryRunError;
pub use measurement::{Measurement, Warning};
use progress::Progress;
use series::Series;
use statistics::Sorted;
use stopwatch::Stopwatch;
pub use table::Table;

use super::{AsStream, Error, figures};
use crate::call::{Held, probe::Amount};

const WARM_UP: Duration = Duration::from_millis(100);
const TIME_LIMIT: Duration = Duration::from_secs(2);
const LEAST_SAMPLES: usize = 10;
/// Bounds the memory of a benchmark that never settles and has no time limit to speak of.
const MOST_SAMPLES: usize = 100_000;

/// Finds how long one call of a closure takes.
///
/// It warms up, puts enough calls in a block that the cost of timing is negligible, and then times
/// blocks until the median has settled. After half a second it shows progress, if stderr is a
/// terminal.
///
/// ```
/// # use std::time::Duration;
/// # let stream: Option<gpu_timed::Stream> = None;
/// # let (n, gemm) = (64_u64, || std::hint::black_box(1));
/// let bench = gpu_timed::Bench::new("gemm").on(&stream).flops(2 * n * n * n).bytes(12 * n * n);
/// let bench = bench.warm_up(Duration::from_millis(20)).time_limit(Duration::from_secs(1));
/// println!("{}", bench.run(|| gemm())?);
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a benchmark does nothing until it is run"]
pub struct Bench<'a> {
    name: String,
    stream: Option<Held<'a>>,
    flops: Option<f64>,
    bytes: Option<f64>,
    cold_cache: bool,
    warm_up: Duration,
    time_limit: Duration,
}

impl<'a> Bench<'a> {
    /// A benchmark on the host's clock, which does not see GPU work that is only queued.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            stream: None,
            flops: None,
            bytes: None,
            cold_cache: false,
            warm_up: WARM_UP,
            time_limit: TIME_LIMIT,
        }
    }

    /// Times what the closure queues on `stream`. The closure need not wait for it, and should not.
    pub fn on(self, stream: impl AsStream<'a>) -> Self {
        Self { stream: stream.__named().held(), ..self }
    }

    /// The floating-point operations in one call, as any primitive number. The table adds TFLOP/s.
    pub fn flops(self, per_call: impl Amount) -> Self {
        Self { flops: Some(per_call.amount()), ..self }
    }

    /// The bytes that one call reads and writes, as any primitive number. The table adds GB/s, and
    /// its share of the device's peak bandwidth.
    pub fn bytes(self, per_call: impl Amount) -> Self {
        Self { bytes: Some(per_call.amount()), ..self }
    }

    /// Overwrites a buffer of twice the L2 cache's size before each call, outside the timed part.
    /// Each sample is then one call. Without a stream, running it is an error.
    pub fn cold_cache(self) -> Self {
        Self { cold_cache: true, ..self }
    }

    /// Sets how long to warm up after the first call, which is never measured. The default is 100 ms.
    pub fn warm_up(self, time: Duration) -> Self {
        Self { warm_up: time, ..self }
    }

    /// Sets how long to go on sampling while the median has not settled. The default is 2 s. Ten
    /// samples are taken however long they take.
    pub fn time_limit(self, time: Duration) -> Self {
        Self { time_limit: time, ..self }
    }

    /// Measures `work`. What it returns is kept from the optimiser, and dropped inside the timed
    /// part. If that is a `Result`, use [`try_run`](Self::try_run), or a failure is what gets timed.
    ///
    /// It fails during a graph capture, in a forked child and on a driver error.
    pub fn run<T>(&self, mut work: impl FnMut() -> T) -> Result<Measurement, Error> {
        self.try_run(|| Ok(work())).map_err(TryRunError::into_timing)
    }

    /// As [`run`](Self::run), but stops at the closure's first error.
    ///
    /// ```
    /// let m = gpu_timed::Bench::new("parse").try_run(|| "0.25".parse::<f32>())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_run<T, E>(
        &self,
        work: impl FnMut() -> Result<T, E>,
    ) -> Result<Measurement, TryRunError<E>> {
        let (stopwatch, mut progress) = (Stopwatch::new(self)?, Progress::new(&self.name));
        let mut series = Series::warm_up(self, work, &stopwatch, &mut progress)?;
        let start = Instant::now();
        while self.wants_more(series.times_ns.len(), start, || series.times_ns.has_settled()) {
            series.sample()?;
            progress.show(|| {
                let (count, median) = (series.times_ns.len(), series.times_ns.median());
                format!("{count} samples, median {}", figures::time(median, None))
            });
        }
        Ok(Measurement::of(&self.name, self, &series))
    }

    /// Finds whether a named candidate is quicker than a named baseline. Their samples alternate, so
    /// that a drifting clock or a busy neighbour affects both alike. [`Comparison`] has an example.
    pub fn compare<A, B>(
        &self,
        mut baseline: (&str, impl FnMut() -> A),
        mut candidate: (&str, impl FnMut() -> B),
    ) -> Result<Comparison, Error> {
        self.try_compare((baseline.0, || Ok(baseline.1())), (candidate.0, || Ok(candidate.1())))
            .map_err(TryRunError::into_timing)
    }

    /// As [`compare`](Self::compare), but stops at either closure's first error.
    pub fn try_compare<A, B, E>(
        &self,
        baseline: (&str, impl FnMut() -> Result<A, E>),
        candidate: (&str, impl FnMut() -> Result<B, E>),
    ) -> Result<Comparison, TryRunError<E>> {
        let (stopwatch, mut progress) = (Stopwatch::new(self)?, Progress::new(&self.name));
        let mut both = [
            Series::warm_up(self, baseline.1, &stopwatch, &mut progress)?,
            Series::warm_up(self, candidate.1, &stopwatch, &mut progress)?,
        ];
        let (mut speedups, start) = (Sorted::default(), Instant::now());
        while self.wants_more(speedups.len(), start, || {
            both.iter().all(|series| series.times_ns.has_settled()) && Verdict::is_clear(&speedups)
        }) {
            // They take turns to go first, since one may leave the cache warm for the other.
            let [baseline, candidate] = &mut both;
            speedups.add(if speedups.len() % 2 == 0 {
                baseline.sample()?.over(candidate.sample()?)
            } else {
                let first = candidate.sample()?;
                baseline.sample()?.over(first)
            });
            let median = || figures::number(speedups.median(), None);
            progress.show(|| format!("{} pairs, speed-up {}", speedups.len(), median()));
        }
        let measurements = [(baseline.0, &both[0]), (candidate.0, &both[1])]
            .map(|(name, series)| Measurement::of(name, self, series));
        Ok(Comparison::of(&self.name, measurements, &speedups))
    }

    fn wants_more(&self, samples: usize, start: Instant, has_settled: impl Fn() -> bool) -> bool {
        match samples {
            ..LEAST_SAMPLES => true,
            MOST_SAMPLES.. => false,
            _ => !has_settled() && start.elapsed() < self.time_limit,
        }
    }
}

impl fmt::Debug for Bench<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bench").field("name", &self.name).finish_non_exhaustive()
    }
}
