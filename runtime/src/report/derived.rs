//! The figures that follow from a row's sums.

use super::model::Part;
use super::{Estimated, EstimatedSums, Function, Times, Untimed, Waits, Work};

/// One attribute or `span!` of one build.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub in_impl: Option<&'a str>,
}

impl Function {
    pub(crate) fn site(&self) -> Site<'_> {
        Site {
            name: &self.name,
            file: &self.file,
            line: self.line,
            in_impl: self.in_impl.as_deref(),
        }
    }

    /// The name with its `impl`'s whole header, as in `app::Dense<f32>::apply`.
    pub(crate) fn name_with_impl(&self) -> String {
        match (&self.in_impl, &Vec::from_iter(self.name.rsplitn(3, "::"))[..]) {
            (Some(header), [function, _, module]) => format!("{module}::{header}::{function}"),
            (Some(header), _) => format!("{} in {header}", self.name),
            (None, _) => self.name.clone(),
        }
    }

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
        if let Some(it) = self.estimated.as_mut().filter(|estimated| estimated.count > 0) {
            it.mean_ns = it.sum_ns / it.count;
            [it.p50_ns, it.p95_ns, it.p99_ns] = [50, 95, 99].map(|percent| {
                let estimate = it.histogram.percentile(percent).unwrap_or(it.mean_ns);
                estimate.max(self.min_ns).min(self.max_ns)
            });
        }
    }
}

impl Estimated {
    pub(crate) fn sums(&self) -> EstimatedSums {
        EstimatedSums { total_ns: self.total_ns, self_ns: self.self_ns }
    }
}

impl EstimatedSums {
    pub fn alone(self) -> Estimated {
        Estimated { total_ns: self.total_ns, self_ns: self.self_ns, ..Estimated::default() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            total_ns: self.total_ns.saturating_add(other.total_ns),
            self_ns: self.self_ns.saturating_add(other.self_ns),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            total_ns: self.total_ns.saturating_sub(other.total_ns),
            self_ns: self.self_ns.saturating_sub(other.self_ns),
        }
    }
}

impl Work {
    pub fn per_second(self) -> Option<f64> {
        Some(self.amount * 1e9 / self.ns as f64).filter(|rate| rate.is_finite())
    }
}

impl Waits {
    /// Combines each sum with the same one of `other`.
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            gpu_ns: combine(self.gpu_ns, other.gpu_ns),
            idle_bound_ns: combine(self.idle_bound_ns, other.idle_bound_ns),
            host_ns: combine(self.host_ns, other.host_ns),
            host_waited_ns: combine(self.host_waited_ns, other.host_waited_ns),
        }
    }
}

impl Part {
    /// Adds another row's figures of the same process.
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.gpu_ns = add_known(self.gpu_ns, other.gpu_ns);
        self.host_ns = add_known(self.host_ns, other.host_ns);
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
    }
}

/// A sum that is absent only if both figures are.
pub(crate) fn add_known(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}
