//! The figures that follow from a row's sums.

use super::{Function, Times, Untimed, Work};

impl Function {
    /// The calls that are neither open nor waiting for the GPU. Unlike `calls`, it never falls.
    pub(crate) fn finished_calls(&self) -> u64 {
        self.calls.saturating_sub(self.untimed_for(Untimed::Unfinished))
    }

    pub(crate) fn untimed_for(&self, reason: Untimed) -> u64 {
        self.untimed.get(reason.key()).copied().unwrap_or(0)
    }
}

impl Times {
    /// Sets the mean and the percentiles from the fields that add up.
    pub(crate) fn derive(&mut self) {
        self.mean_ns = self.sum_ns.checked_div(self.count).unwrap_or(0);
        [self.p50_ns, self.p95_ns, self.p99_ns] = [50, 95, 99].map(|percent| {
            let estimate = self.histogram.percentile(percent).unwrap_or(self.mean_ns);
            estimate.max(self.min_ns).min(self.max_ns)
        });
    }
}

impl Work {
    pub fn per_second(self) -> Option<f64> {
        Some(self.amount * 1e9 / self.ns as f64).filter(|rate| rate.is_finite())
    }
}
