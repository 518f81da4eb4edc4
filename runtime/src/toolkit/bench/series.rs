//! One closure's warm-up, block size and samples.

use std::{hint::black_box, time::Instant};

use super::{Bench, TryRunError, progress::Progress, statistics::Sorted, stopwatch::Stopwatch};

/// Two events and the first launch's latency come to about 10 µs, or 0.5% of this.
const BLOCK_NS: f64 = 2e6;
/// A block grows by steps, since the first short ones measure mostly the clock.
const MOST_GROWTH: u64 = 10;
const MOST_CALLS: u64 = 1 << 24;

/// One call's time in nanoseconds, from one block.
#[derive(Clone, Copy)]
pub(super) enum Sample {
    Measured(f64),
    /// The clock did not move, so the call took less than its share of one step.
    Under(f64),
}

impl Sample {
    /// This time over `other`. Of the ratios that an unmeasured time allows, it is the nearest to 1.
    pub fn over(self, other: Self) -> f64 {
        match (self, other) {
            (Self::Measured(ns), Self::Measured(other)) => ns / other,
            (Self::Measured(ns), Self::Under(other)) => (ns / other).max(1.0),
            (Self::Under(ns), Self::Measured(other)) => (ns / other).min(1.0),
            (Self::Under(_), Self::Under(_)) => 1.0,
        }
    }
}

/// Makes that many calls. The loop is inside, so that only a block pays for the indirection.
type Block<'w, E> = Box<dyn FnMut(u64) -> Result<(), E> + 'w>;

pub(super) struct Series<'w, E> {
    block: Block<'w, E>,
    pub stopwatch: &'w Stopwatch<'w>,
    pub calls_per_sample: u64,
    /// Each sample's time for one call.
    pub times_ns: Sorted,
    pub host_bound_samples: usize,
    /// The samples that were shorter than the clock's step.
    pub unmeasured_samples: usize,
}

impl<'w, E> Series<'w, E> {
    /// Runs the closure until it is warm and its blocks are long enough.
    pub fn warm_up<T>(
        bench: &Bench,
        mut work: impl FnMut() -> Result<T, E> + 'w,
        stopwatch: &'w Stopwatch,
        progress: &mut Progress,
    ) -> Result<Self, TryRunError<E>> {
        let mut block: Block<E> = Box::new(move |calls: u64| {
            (0..calls).try_for_each(|_| work().map(|output| drop(black_box(output))))
        });
        // A second call would find the cache warm.
        let most_calls = if bench.cold_cache { 1 } else { MOST_CALLS };
        // The first call may compile or load. It says nothing of the others, and warms no GPU.
        stopwatch.time(|| block(1))?;
        let start = Instant::now();
        let (mut calls, mut quickest_ns): (u64, f64) = (1, f64::INFINITY);
        loop {
            progress.show(|| "warming up".to_owned());
            let reading = stopwatch.time(|| block(calls))?;
            let block_ns = reading.time.max(reading.host).as_nanos() as f64;
            quickest_ns = quickest_ns.min(block_ns / calls as f64);
            let wanted = ((BLOCK_NS / quickest_ns).ceil() as u64).clamp(1, most_calls);
            let is_sized = wanted <= 2 * calls;
            calls = wanted.min(calls * MOST_GROWTH);
            if is_sized && start.elapsed() >= bench.warm_up {
                return Ok(Self {
                    block,
                    stopwatch,
                    calls_per_sample: calls,
                    times_ns: Sorted::default(),
                    host_bound_samples: 0,
                    unmeasured_samples: 0,
                });
            }
        }
    }

    /// Takes one more sample, and gives its time for one call.
    pub fn sample(&mut self) -> Result<Sample, TryRunError<E>> {
        let reading = self.stopwatch.time(|| (self.block)(self.calls_per_sample))?;
        let ns = reading.time.as_nanos() as f64 / self.calls_per_sample as f64;
        self.times_ns.add(ns);
        self.host_bound_samples += usize::from(reading.is_host_bound);
        let step_ns = self.stopwatch.step_ns() / self.calls_per_sample as f64;
        // Half, since rounding can leave a reading of one step just under it.
        let is_measured = ns >= step_ns / 2.0;
        self.unmeasured_samples += usize::from(!is_measured);
        Ok(if is_measured { Sample::Measured(ns) } else { Sample::Under(step_ns) })
    }
}

#[cfg(test)]
mod tests {
    use super::Sample::{Measured, Under};

    #[test]
    fn an_unmeasured_time_claims_no_more_than_the_clock_shows() {
        let under = Under(500.0);
        assert_eq!(Measured(2000.0).over(under), 4.0);
        assert_eq!(under.over(Measured(2000.0)), 0.25);
        // A block of many calls can measure a time that a single call cannot.
        assert_eq!([Measured(5.0).over(under), under.over(Measured(5.0))], [1.0; 2]);
        assert_eq!(under.over(Under(1.0)), 1.0);
    }
}
