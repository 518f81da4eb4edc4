//! The three kinds of time, and each one's totals as they would be had no call been sampled out.

use super::{EstimatedSums, Function, Histogram, Times, TreeNode, Untimed};

/// A kind of time. A report is about the first of these that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Basis {
    /// The lengths of the kernels that the calls launched.
    Kernel,
    /// The time between the calls' events.
    Stream,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub total_ns: u64,
    pub self_ns: Option<u64>,
    /// The total before scaling.
    pub measured_ns: u64,
    /// The calls that each measured call stands for.
    pub scale: f64,
    /// Whether the recorder made it, under a budget. Its self time then needs no correction.
    pub is_recorded: bool,
}

/// The figures of all of a row's calls on one clock: the estimates if a budget has made them, and
/// otherwise those of the timed calls.
#[derive(Clone, Copy)]
pub(crate) struct AllCalls<'a> {
    pub count: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub mean_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub p50_ns: u64,
    pub p95_ns: u64,
    pub p99_ns: u64,
    pub sum_ns: u64,
    pub histogram: &'a Histogram,
}

/// How far a total may be from the truth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Error {
    /// Half the width of a 95% interval, as a share of the total.
    Share(f64),
    /// Too few calls were timed to tell.
    Unknown,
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

    pub fn all_calls(self, function: &Function) -> Option<AllCalls<'_>> {
        macro_rules! read {
            ($from:expr, $times:expr) => {
                read!($from, $times; count total_ns self_ns mean_ns p50_ns p95_ns p99_ns sum_ns)
            };
            ($from:expr, $times:expr; $($field:ident)*) => {{
                let (min_ns, max_ns) = ($times.min_ns, $times.max_ns);
                AllCalls { $($field: $from.$field,)* min_ns, max_ns, histogram: &$from.histogram }
            }};
        }
        let times = self.times(function)?;
        Some(match times.estimated.as_ref().filter(|estimated| estimated.count > 0) {
            Some(estimated) => read!(estimated, times),
            None => read!(times, times),
        })
    }

    /// The same, unless a file gave only their count and total.
    pub fn spread(self, function: &Function) -> Option<AllCalls<'_>> {
        self.all_calls(function).filter(|calls| calls.max_ns > 0 || calls.total_ns == 0)
    }

    /// `None` if the row's total is exact.
    pub fn error(self, function: &Function) -> Option<Error> {
        let (times, sampled_out) =
            (self.times(function)?, function.untimed_for(Untimed::SampledOut));
        Some(match &times.estimated {
            // A call that was timed by luck weighs more than one, though none was left out.
            Some(it) if sampled_out == 0 && it.error_ns == 0 => return None,
            None if sampled_out == 0 => return None,
            _ if times.count < FEWEST_TIMED => Error::Unknown,
            Some(it) if it.count == 0 => Error::Unknown,
            Some(it) => Error::Share(it.error_ns as f64 / it.total_ns.max(1) as f64),
            None => {
                Error::Share(times.sampling_error(1.0 + sampled_out as f64 / times.count as f64))
            }
        })
    }

    pub fn estimate(self, function: &Function) -> Option<Estimate> {
        if self == Self::Kernel {
            let self_ns = function.self_launched.map(|work| work.kernel_ns);
            return Some(Estimate::new(function.launched?.kernel_ns, self_ns, 1, 0));
        }
        let times = self.times(function)?;
        let sampled_out = function.untimed_for(Untimed::SampledOut);
        let scaled = Estimate::new(times.total_ns, Some(times.self_ns), times.count, sampled_out);
        Some(scaled.or_recorded(times.estimated.as_ref().map(|it| it.sums())))
    }

    pub fn estimate_path(self, node: &TreeNode) -> Option<Estimate> {
        let (total_ns, self_ns, count, recorded) = match self {
            Self::Kernel => return Some(Estimate::new(node.kernel_ns?, node.self_kernel_ns, 1, 0)),
            Self::Stream => {
                (node.gpu_total_ns, node.gpu_self_ns, node.gpu_count, node.gpu_estimated)
            }
            Self::Host => {
                (node.host_total_ns, node.host_self_ns, node.host_count, node.host_estimated)
            }
        };
        let total_ns = total_ns.filter(|&total_ns| total_ns > 0 || count > 0)?;
        Some(Estimate::new(total_ns, self_ns, count, node.sampled_out).or_recorded(recorded))
    }
}

impl Estimate {
    fn new(total_ns: u64, self_ns: Option<u64>, count: u64, sampled_out: u64) -> Self {
        let count = count.max(1);
        let scaled = |ns: u64| {
            let extra = u128::from(ns) * u128::from(sampled_out) / u128::from(count);
            ns.saturating_add(extra.try_into().unwrap_or(u64::MAX))
        };
        Self {
            total_ns: scaled(total_ns),
            self_ns: self_ns.map(scaled),
            measured_ns: total_ns,
            scale: 1.0 + sampled_out as f64 / count as f64,
            is_recorded: false,
        }
    }

    fn or_recorded(self, recorded: Option<EstimatedSums>) -> Self {
        let Some(EstimatedSums { total_ns, self_ns }) = recorded else { return self };
        Self { total_ns, self_ns: Some(self_ns), is_recorded: true, ..self }
    }

    pub fn sums(self) -> EstimatedSums {
        EstimatedSums { total_ns: self.total_ns, self_ns: self.self_ns.unwrap_or(0) }
    }

    /// Takes from the self time what belongs to children that were sampled out.
    pub fn without(self, unseen_ns: u64) -> Self {
        Self { self_ns: self.self_ns.map(|ns| ns.saturating_sub(unseen_ns)), ..self }
    }
}
