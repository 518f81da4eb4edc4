//! What a comparison must know of a row: how far sampling may have put its figures off, how much of
//! it was traced, and the memory that it piles up.

use super::{Basis, Function, Histogram, Untimed};

impl Basis {
    /// The standard error, as a share. It is 0 for an exact figure, and `None` if too few calls were
    /// timed to tell.
    pub fn error_of_total(self, row: &Function) -> Option<f64> {
        Some(self.error(row).unwrap_or(0.0) / 1.96).filter(|error| error.is_finite())
    }

    /// A budget's total also errs by how many calls chance picked, which leaves the mean as it is.
    pub fn error_of_mean(self, row: &Function) -> Option<f64> {
        let all = self.all_calls(row)?;
        let spread =
            all.standard_error_ns() * (all.count as f64).sqrt() / all.mean_ns.max(1) as f64;
        let part = self.times(row)?.exported_estimate().map_or(1.0, |_| spread / spread.hypot(1.0));
        Some(self.error_of_total(row)? * part)
    }

    /// From the durations at the ranks between which the true percentile lies.
    pub fn error_of_percentile(self, row: &Function, share: f64) -> Option<f64> {
        if self.error_of_total(row)? == 0.0 {
            return Some(0.0);
        }
        let doubt = 2.0 * (share * (1.0 - share) / self.times(row)?.count as f64).sqrt();
        let histogram = self.all_calls(row)?.histogram;
        let ns_at = |share: f64| {
            let mut calls_left = share * histogram.calls() as f64;
            let &(bucket, _) = histogram.0.iter().find(|&&(_, calls)| {
                calls_left -= calls as f64;
                calls_left <= 0.0
            })?;
            Some(Histogram::middle_of(bucket).max(1) as f64)
        };
        Some((ns_at(share + doubt)? / ns_at(share - doubt)?).ln() / 2.0)
    }
}

impl Function {
    /// The part of the calls that `launched` covers.
    pub(crate) fn traced_share(&self) -> f64 {
        self.traced.map_or(1.0, |traced| traced.calls as f64 / self.calls as f64)
    }

    /// How often the work in `launched` ran: a captured call does as often as its graph is replayed.
    /// An older report has no such count.
    pub(crate) fn traced_runs(&self) -> Option<f64> {
        let replays = self.replays.or((self.untimed_for(Untimed::Captured) == 0).then_some(0))?;
        Some(self.traced()?.calls as f64 + replays as f64)
    }

    /// Those that a merged row was summed from.
    pub(crate) fn processes(&self) -> f64 {
        self.by_process.len().max(1) as f64
    }

    /// What a step leaves in use in one process. With events alone, that is what a call retained, as
    /// far as the use rose from the first call to the last.
    pub(crate) fn piled_up_bytes(&self, is_traced: bool) -> Option<f64> {
        let memory = self.memory.as_ref()?;
        if is_traced {
            return Some(self.growing_bytes.unwrap_or(0) as f64 / self.processes());
        }
        let rise = memory.drift_bytes? as f64 / (self.calls as f64 - self.processes()).max(1.0);
        Some(rise.min(memory.retained_bytes as f64 / memory.count.max(1) as f64).max(0.0))
    }
}
