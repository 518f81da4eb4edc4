//! The processes of a merged report that stand out in a function.

use std::cmp::Reverse;

use super::model::{Member, Part, Straggler};
use super::{Basis, Function, Gpu, Report, sums::total};

/// A process stands out from this ratio to the median, either way.
pub(crate) const STANDS_OUT: f64 = 1.2;

/// One process's time in a row, beside the others'.
pub(crate) struct Outlier<'a> {
    pub member: &'a Member,
    pub basis: Basis,
    pub is_self_time: bool,
    pub ns: u64,
    pub median_ns: u64,
    /// The processes that have such a time.
    pub among: usize,
}

impl<'a> Outlier<'a> {
    /// The process with the highest total on the row's clock.
    pub fn slowest(report: &'a Report, function: &Function) -> Option<Self> {
        Self::extremes(report, function, Basis::clock_of(function), false)
            .map(|[highest, _]| highest)
    }

    /// The highest and the lowest. `None` unless at least two processes have a time to compare.
    fn extremes(
        report: &'a Report,
        row: &Function,
        basis: Basis,
        is_self_time: bool,
    ) -> Option<[Self; 2]> {
        let time = |part: &Part| Some((part.ns(basis, is_self_time)?, Reverse(part.process)));
        let mut times = Vec::from_iter(row.by_process.iter().filter_map(time));
        times.sort_unstable();
        let &[lowest, .., highest] = times.as_slice() else { return None };
        let (median_ns, among) = (median(times.iter().map(|it| it.0)), times.len());
        let at = |(ns, Reverse(process)): (u64, Reverse<usize>)| {
            let member = report.processes.get(process)?;
            Some(Self { member, basis, is_self_time, ns, median_ns, among })
        };
        Some([at(highest)?, at(lowest)?])
    }

    /// The processes that stand out in a row, each once: by a total that is high or low, or by a high
    /// self time. A late process is low in its collectives, and high in what made it late.
    pub fn standing_out(report: &'a Report, row: &Function, basis: Basis) -> Vec<Self> {
        let totals = Self::extremes(report, row, basis, false).into_iter().flatten();
        let selves = [basis, Basis::Host].map(|it| Self::extremes(report, row, it, true));
        let mut found: Vec<Self> = Vec::new();
        for it in totals.chain(selves.into_iter().flatten().map(|[highest, _]| highest)) {
            let [less, more] =
                [it.ns.min(it.median_ns), it.ns.max(it.median_ns)].map(|ns| ns as f64);
            if more > less * STANDS_OUT
                && found.iter().all(|other| !std::ptr::eq(other.member, it.member))
            {
                found.push(it);
            }
        }
        found
    }

    /// As a merged report holds it.
    pub fn straggler(self) -> Straggler {
        Straggler { rank: self.member.rank, pid: self.member.pid, ratio: self.ratio() }
    }

    pub fn ratio(&self) -> Option<f64> {
        (self.median_ns > 0).then(|| self.ns as f64 / self.median_ns as f64)
    }
}

impl Part {
    pub fn ns(&self, basis: Basis, is_self_time: bool) -> Option<u64> {
        match (basis, is_self_time) {
            (Basis::Kernel, _) => self.kernel_ns.filter(|_| !is_self_time),
            (Basis::Stream, false) => self.gpu_ns,
            (Basis::Stream, true) => self.gpu_self_ns,
            (Basis::Host, false) => self.host_ns,
            (Basis::Host, true) => self.host_self_ns,
        }
    }
}

pub(crate) fn process_name(member: &Member) -> String {
    member.rank.map_or_else(|| format!("pid {}", member.pid), |rank| format!("rank {rank}"))
}

pub(crate) fn median(figures: impl IntoIterator<Item = u64>) -> u64 {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_unstable();
    let at = |index: usize| sorted.get(index).copied().unwrap_or(0);
    at(sorted.len().saturating_sub(1) / 2).midpoint(at(sorted.len() / 2))
}

/// The process or device that the others waited for in their collectives.
pub(crate) struct Late {
    pub index: usize,
    /// How much longer the median of the others spent in collectives, and that as a share of its time.
    pub waited_ns: u64,
    pub share: f64,
}

impl Late {
    /// Less than this is within what equal ranks differ by.
    const LEAST_SHARE: f64 = 0.05;

    /// Each party is the accounts of its devices.
    fn among<'a>(parties: impl Iterator<Item = &'a [Gpu]>) -> Option<Self> {
        let sums = parties.enumerate().map(|(index, gpus)| {
            let sum = |figure: fn(&Gpu) -> u64| total(gpus.iter().map(figure));
            (sum(|gpu| gpu.communication_ns), sum(|gpu| gpu.window_ns), index)
        });
        let mut sums = Vec::from_iter(sums.filter(|&(communication_ns, ..)| communication_ns > 0));
        sums.sort_unstable();
        let (&(least_ns, _, index), others) = sums.split_first()?;
        let waited_ns = median(others.iter().map(|it| it.0)).saturating_sub(least_ns);
        let share = waited_ns as f64 / median(others.iter().map(|it| it.1)).max(1) as f64;
        (share >= Self::LEAST_SHARE).then_some(Self { index, waited_ns, share })
    }

    pub fn process(members: &[Member]) -> Option<Self> {
        // A process whose time is unknown may have been the late one.
        Self::among(members.iter().map(|member| &member.accounts.gpus[..]))
            .filter(|_| !members.iter().any(|member| member.lacks_records))
    }

    pub fn device(gpus: &[Gpu]) -> Option<Self> {
        Self::among(gpus.chunks(1))
    }
}

impl Report {
    /// Sets `late_device` from `gpus`.
    pub(crate) fn find_late_device(&mut self) {
        let late = Late::device(&self.gpus).filter(|_| !self.lacks_records(false));
        self.late_device = late.map(|late| self.gpus[late.index].device);
    }
}
