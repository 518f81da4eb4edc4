//! Which process of a merged report spent longest in a function.

use std::cmp::Reverse;

use super::Clock;
use crate::report::model::{Member, Part, Straggler};
use crate::report::{Function, Report};

pub(crate) struct Slowest<'a> {
    pub member: &'a Member,
    pub clock: Clock,
    pub total_ns: u64,
    /// The median of the processes' totals.
    pub median_ns: u64,
    /// The processes that have a time on this clock.
    pub among: usize,
}

impl<'a> Slowest<'a> {
    /// `None` unless at least two processes have a time to compare.
    pub fn of(report: &'a Report, function: &Function) -> Option<Self> {
        let clock = Clock::of(function);
        let total = |part: &Part| Some((clock.part_ns(part)?, Reverse(part.process)));
        let mut totals: Vec<(u64, Reverse<usize>)> =
            function.by_process.iter().filter_map(total).collect();
        totals.sort_unstable();
        let among = totals.len();
        let &[.., _, (total_ns, Reverse(process))] = totals.as_slice() else { return None };
        let median_ns = totals[(among - 1) / 2].0.midpoint(totals[among / 2].0);
        Some(Self { member: report.processes.get(process)?, clock, total_ns, median_ns, among })
    }

    /// As a merged report holds it.
    pub fn straggler(self) -> Straggler {
        Straggler { rank: self.member.rank, pid: self.member.pid, ratio: self.ratio() }
    }

    pub fn ratio(&self) -> Option<f64> {
        (self.median_ns > 0).then(|| self.total_ns as f64 / self.median_ns as f64)
    }
}

impl Clock {
    pub fn part_ns(self, part: &Part) -> Option<u64> {
        match self {
            Self::Gpu => part.gpu_ns,
            Self::Host => part.host_ns,
        }
    }
}

pub(crate) fn process_name(member: &Member) -> String {
    member.rank.map_or_else(|| format!("pid {}", member.pid), |rank| format!("rank {rank}"))
}
