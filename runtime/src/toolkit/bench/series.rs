//! One closure's warm-up, block size and samples.

use std::time::{Duration, Instant};

use super::{
    TryRunError,
    progress::Progress,
    statistics::Sorted,
    stopwatch::{Block, Stopwatch},
};

/// Two events and the first launch's latency come to about 10 µs, or 0.5% of this.
const BLOCK_NS: f64 = 2e6;
/// A block grows by steps, since the first short ones measure mostly the clock.
const MOST_GROWTH: u64 = 10;
pub(super) const MOST_CALLS: u64 = 1 << 24;

pub(super) struct Series<'w, E> {
    block: Block<'w, E>,
    pub calls_per_sample: u64,
    /// Each sample's time for one call.
    pub times_ns: Sorted,
    pub host_bound_samples: usize,
}

impl<'w, E> Series<'w, E> {
    /// Runs the closure until it is warm and a block of up to `most_calls` is long enough.
    pub fn warm_up(
        block: Block<'w, E>,
        stopwatch: &Stopwatch,
        (duration, most_calls): (Duration, u64),
        progress: &mut Progress,
    ) -> Result<Self, TryRunError<E>> {
        // The first call may compile or load. It says nothing of the others, and warms no GPU.
        stopwatch.time(block, 1)?;
        let start = Instant::now();
        let (mut calls, mut quickest_ns): (u64, f64) = (1, f64::INFINITY);
        loop {
            progress.show(|| "warming up".to_owned());
            let reading = stopwatch.time(block, calls)?;
            let block_ns = reading.time.max(reading.host).as_nanos() as f64;
            quickest_ns = quickest_ns.min(block_ns / calls as f64);
            let wanted = ((BLOCK_NS / quickest_ns).ceil() as u64).clamp(1, most_calls);
            let is_sized = wanted <= 2 * calls;
            calls = wanted.min(calls * MOST_GROWTH);
            if is_sized && start.elapsed() >= duration {
                let times_ns = Sorted::default();
                return Ok(Self {
                    block,
                    calls_per_sample: calls,
                    times_ns,
                    host_bound_samples: 0,
                });
            }
        }
    }

    /// Takes one more sample, and gives its time for one call.
    pub fn sample(&mut self, stopwatch: &Stopwatch) -> Result<f64, TryRunError<E>> {
        let reading = stopwatch.time(self.block, self.calls_per_sample)?;
        let ns = reading.time.as_nanos() as f64 / self.calls_per_sample as f64;
        self.times_ns.add(ns);
        self.host_bound_samples += usize::from(reading.is_host_bound);
        Ok(ns)
    }
}
