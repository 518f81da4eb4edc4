//! The two clocks, and each one's totals as they would be had no call been sampled out.

use crate::report::{EstimatedSums, Function, Times, TreeNode, Untimed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Clock {
    Gpu,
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

impl Clock {
    pub const BOTH: [Self; 2] = [Self::Gpu, Self::Host];

    /// The clock that a row is judged by.
    pub fn of(function: &Function) -> Self {
        if Self::Gpu.times(function).is_some() { Self::Gpu } else { Self::Host }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Host => "host",
        }
    }

    pub fn times(self, function: &Function) -> Option<&Times> {
        let times = match self {
            Self::Gpu => &function.gpu,
            Self::Host => &function.host,
        };
        times.as_ref().filter(|times| times.count > 0)
    }

    /// The times, unless a file gave only their count and total.
    pub fn spread(self, function: &Function) -> Option<&Times> {
        self.times(function).filter(|times| times.max_ns > 0 || times.total_ns == 0)
    }

    pub fn estimate(self, function: &Function) -> Option<Estimate> {
        let times = self.times(function)?;
        let sampled_out = function.untimed_for(Untimed::SampledOut);
        let scaled = Estimate::new(times.total_ns, Some(times.self_ns), times.count, sampled_out);
        Some(scaled.or_recorded(times.estimated.as_ref().map(|it| it.sums())))
    }

    pub fn estimate_path(self, node: &TreeNode) -> Option<Estimate> {
        let (total_ns, self_ns, count, recorded) = match self {
            Self::Gpu => (node.gpu_total_ns, node.gpu_self_ns, node.gpu_count, node.gpu_estimated),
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
