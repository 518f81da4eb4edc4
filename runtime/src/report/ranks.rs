//! Which process of a merged report spent longest in a function.

use std::cmp::Reverse;

use super::model::{Member, Part, Straggler};
use super::{Basis, Function, Report};

pub(crate) struct Slowest<'a> {
    pub member: &'a Member,
    pub clock: Basis,
    pub total_ns: u64,
    /// The median of the processes' totals.
    pub median_ns: u64,
    /// The processes that have a time on this clock.
    pub among: usize,
}

impl<'a> Slowest<'a> {
    /// `None` unless at least two processes have a time to compare.
    pub fn of(report: &'a Report, function: &Function) -> Option<Self> {
        let clock = Basis::clock_of(function);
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

impl Basis {
    pub fn part_ns(self, part: &Part) -> Option<u64> {
        match self {
            Self::Kernel => None,
            Self::Stream => part.gpu_ns,
            Self::Host => part.host_ns,
        }
    }
}

pub(crate) fn process_name(member: &Member) -> String {
    member.rank.map_or_else(|| format!("pid {}", member.pid), |rank| format!("rank {rank}"))
}

impl Report {
    /// The processes behind it: one, unless it was merged.
    #[cfg(feature = "cli")]
    pub(crate) fn members(&self) -> Vec<Member> {
        if !self.processes.is_empty() {
            return self.processes.clone();
        }
        let super::Process { pid, rank, program, wall_ns, .. } = self.process.clone();
        vec![Member { rank, host: self.machine.host.clone(), pid, program, wall_ns }]
    }
}
