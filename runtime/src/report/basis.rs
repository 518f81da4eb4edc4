//! The three kinds of time, and the figures that are shown, sorted and gated on each: as they would
//! be had no call been sampled out, and without start-up and overhead.
//!
//! [`Basis::estimate`] and [`Basis::estimate_path`] give the totals, and [`Basis::all_calls`] the mean
//! and the percentiles. [`Basis::times`] gives the plain readings.

use super::arithmetic::{Sum, total};
use super::{Estimated, EstimatedSums, Function, Histogram, LeftOut, Times, TreeNode, Untimed};

/// A kind of time. A report is about the first of these that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Basis {
    /// The lengths of the kernels that the calls launched.
    Kernel,
    /// The time that the stream took to get through the calls.
    Stream,
    Host,
}

/// The totals that are shown for a row or a call path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub total_ns: u64,
    pub self_ns: Option<u64>,
    /// Half the width of a 95% interval, as a share of the total. It is `None` if the total is exact,
    /// and infinite if too few calls were timed to tell.
    pub error: Option<f64>,
}

/// What a row or a call path holds on one clock.
#[derive(Clone, Copy)]
pub(crate) struct Readings {
    pub count: u64,
    pub total_ns: u64,
    pub self_ns: Option<u64>,
    pub estimated: Option<EstimatedSums>,
    pub left_out: LeftOut,
}

/// With fewer timed calls, a sample's own spread says little of the calls that it missed.
const FEWEST_TIMED: u64 = 10;

impl Basis {
    pub const ALL: [Self; 3] = [Self::Kernel, Self::Stream, Self::Host];
    /// Those that time each call by itself, and so have means and percentiles.
    pub const CLOCKS: [Self; 2] = [Self::Stream, Self::Host];

    /// The clock that a row's calls are judged by.
    pub fn clock_of(function: &Function) -> Self {
        if Self::Stream.times(function).is_some() { Self::Stream } else { Self::Host }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Stream => "GPU",
            Self::Host => "host",
        }
    }

    pub fn times(self, function: &Function) -> Option<&Times> {
        let times = match self {
            Self::Kernel => &None,
            Self::Stream => &function.gpu,
            Self::Host => &function.host,
        };
        times.as_ref().filter(|times| times.count > 0)
    }

    pub fn times_mut(self, function: &mut Function) -> Option<&mut Times> {
        if self == Self::Stream { function.gpu.as_mut() } else { function.host.as_mut() }
    }

    /// `None` for kernel time, which is never sampled and has nothing to leave out.
    pub fn readings(self, node: &TreeNode) -> Option<Readings> {
        let (count, total_ns, self_ns) = match self {
            Self::Kernel => return None,
            Self::Stream => (node.gpu_count, node.gpu_total_ns?, node.gpu_self_ns),
            Self::Host => (node.host_count, node.host_total_ns?, node.host_self_ns),
        };
        let (estimated, left_out) = match self {
            Self::Stream => (node.gpu_estimated, node.gpu_left_out),
            _ => (node.host_estimated, node.host_left_out),
        };
        let readings = Readings { count, total_ns, self_ns, estimated, left_out };
        (total_ns > 0 || count > 0).then_some(readings)
    }

    pub fn all_calls(self, function: &Function) -> Option<Times> {
        Some(self.times(function)?.of_all_calls().without_left_out())
    }

    /// `None` if the row's total is exact.
    pub fn error(self, function: &Function) -> Option<f64> {
        self.estimate(function)?.error
    }

    pub fn estimate(self, function: &Function) -> Option<Estimate> {
        if self == Self::Kernel {
            let self_ns = function.self_launched.map(|work| work.kernel_ns);
            return Some(Estimate { total_ns: function.launched?.kernel_ns, self_ns, error: None });
        }
        let times = self.times(function)?;
        let mut shown = times.readings().shown(function.untimed_for(Untimed::SampledOut));
        // An older report's estimate has no error.
        if times.estimated.as_ref().is_some_and(|it| it.count == 0) {
            shown.error = shown.error.and(Some(f64::INFINITY));
        }
        Some(shown)
    }

    pub fn estimate_path(self, node: &TreeNode) -> Option<Estimate> {
        if self == Self::Kernel {
            let self_ns = node.self_kernel_ns;
            return Some(Estimate { total_ns: node.kernel_ns?, self_ns, error: None });
        }
        Some(self.readings(node)?.shown(node.sampled_out))
    }
}

impl Readings {
    /// The estimate, which is the readings themselves if no call was sampled out.
    pub fn sums(self) -> EstimatedSums {
        let (total_ns, self_ns) = (self.total_ns, self.self_ns.unwrap_or(0));
        self.estimated.unwrap_or(EstimatedSums { total_ns, self_ns, error_ns: 0 })
    }

    fn shown(self, sampled_out: u64) -> Estimate {
        let (sums, it) = (self.sums(), self.left_out);
        let total_ns = sums.total_ns.minus(&it.startup_ns).minus(&it.overhead_ns);
        let self_ns = sums.self_ns.minus(&it.self_startup_ns).minus(&it.self_overhead_ns);
        let error = sums.error_ns as f64 / total_ns.max(1) as f64;
        let error = if self.count < FEWEST_TIMED { f64::INFINITY } else { error };
        Estimate {
            total_ns,
            self_ns: self.self_ns.and(Some(self_ns)),
            // A call that chance picked stands for others, so there can be an error with none left out.
            error: (sampled_out > 0 || sums.error_ns > 0).then_some(error),
        }
    }
}

impl Estimated {
    pub(crate) fn sums(&self) -> EstimatedSums {
        EstimatedSums { total_ns: self.total_ns, self_ns: self.self_ns, error_ns: self.error_ns }
    }
}

impl Times {
    pub(crate) fn readings(&self) -> Readings {
        let &Self { count, total_ns, startup_ns, overhead_ns, .. } = self;
        let &Self { self_ns, self_startup_ns, self_overhead_ns, .. } = self;
        let left_out = LeftOut { startup_ns, overhead_ns, self_startup_ns, self_overhead_ns };
        let estimated = self.estimated.as_ref().map(|it| it.sums());
        Readings { count, total_ns, self_ns: Some(self_ns), estimated, left_out }
    }

    /// The estimate that CSV and Prometheus give. Under `every` they have the timed calls alone.
    pub(crate) fn exported_estimate(&self) -> Option<&Estimated> {
        self.estimated.as_ref().filter(|it| !it.can_fall)
    }

    /// The figures for CSV and Prometheus. They keep start-up and overhead, and so never fall.
    pub(crate) fn exported(&self) -> Self {
        self.exported_estimate().map_or_else(|| self.clone(), |_| self.of_all_calls())
    }

    /// With the estimates, if there are any, in the place of the timed calls' figures.
    fn of_all_calls(&self) -> Self {
        let mut all = self.clone();
        if let Some(it) = all.estimated.take().filter(|estimated| estimated.count > 0) {
            [all.total_ns, all.self_ns, all.sum_ns] = [it.total_ns, it.self_ns, it.sum_ns];
            [all.p50_ns, all.p95_ns, all.p99_ns] = [it.p50_ns, it.p95_ns, it.p99_ns];
            (all.count, all.mean_ns, all.histogram) = (it.count, it.mean_ns, it.histogram);
        }
        all
    }

    fn without_left_out(mut self) -> Self {
        let left_out_ns = total([self.startup_ns, self.overhead_ns]);
        if left_out_ns == 0 {
            return self;
        }
        let steady = self.histogram.clone().minus(&self.startup_histogram);
        if steady.0.last() != self.histogram.0.last() {
            self.max_ns = steady.longest_ns().unwrap_or(0).min(self.max_ns);
        }
        // A call loses the mean overhead. A short one may hold fewer spans, so it loses only its share.
        let sum_ns = self.sum_ns.max(self.total_ns);
        let share = self.overhead_ns as f64 / sum_ns.minus(&self.startup_ns).max(1) as f64;
        let each_ns = self.overhead_ns / self.count.max(1);
        let less = |ns: u64| ns.minus(&each_ns.min((ns as f64 * share) as u64));
        let moved = steady.0.iter().map(|&(bucket, calls)| {
            (Histogram::bucket_of(less(Histogram::middle_of(bucket))) as u16, calls)
        });
        let (shown, sum_ns) = (self.readings().shown(0), sum_ns.minus(&left_out_ns));
        let mean_ns = sum_ns / self.count.max(1);
        let mut times = Self {
            count: self.count,
            total_ns: shown.total_ns,
            self_ns: shown.self_ns.unwrap_or(0),
            min_ns: less(self.min_ns).min(mean_ns),
            max_ns: less(self.max_ns).max(mean_ns),
            sum_ns,
            histogram: Histogram::default().plus(&Histogram(moved.collect())),
            ..Self::default()
        };
        times.derive();
        times
    }
}
