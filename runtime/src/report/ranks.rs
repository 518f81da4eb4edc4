//! The processes, devices and labels that stand out among their like.

use std::cmp::Reverse;

use super::model::{Member, Part, Straggler};
use super::{Basis, Function, Gpu, Report, arithmetic::total};

/// A process stands out from this ratio to the median, either way.
const STANDS_OUT: f64 = 1.2;

/// A time and its error.
pub(crate) type Uncertain = (u64, u64);

/// The median of the times, and that of their errors.
pub(crate) fn typical(figures: impl Iterator<Item = Uncertain> + Clone) -> Uncertain {
    (median(figures.clone().map(|it| it.0)), median(figures.map(|it| it.1)))
}

/// Whether one is more than `ratio` times the other, and the difference is beyond both their errors.
pub(crate) fn differ(
    (a_ns, a_error_ns): Uncertain,
    (b_ns, b_error_ns): Uncertain,
    ratio: f64,
) -> bool {
    a_ns.max(b_ns) as f64 > a_ns.min(b_ns) as f64 * ratio
        && a_ns.abs_diff(b_ns) > a_error_ns.saturating_add(b_error_ns)
}

/// One process's time in a row, beside the others'.
#[derive(Clone, Copy)]
pub(crate) struct Outlier<'a> {
    pub member: &'a Member,
    pub process: usize,
    pub basis: Basis,
    pub is_self_time: bool,
    pub ns: u64,
    pub median_ns: u64,
    pub stands_out: bool,
    /// The processes that have such a time.
    pub among: usize,
}

impl<'a> Outlier<'a> {
    /// Each process that has such a time, the highest first. It is empty unless there are two.
    pub fn all(report: &'a Report, row: &Function, basis: Basis, is_self_time: bool) -> Vec<Self> {
        let time = |part: &Part| Some((part.figure(basis, is_self_time)?, part.process));
        let mut times = Vec::from_iter(row.by_process.iter().filter_map(time));
        times.sort_by_key(|&((ns, _), process)| (Reverse(ns), process));
        let (typical @ (median_ns, _), among) = (typical(times.iter().map(|it| it.0)), times.len());
        let beside_the_others = |(figure @ (ns, _), process): (Uncertain, usize)| {
            let member = report.processes.get(process).filter(|_| among > 1)?;
            let stands_out = differ(figure, typical, STANDS_OUT);
            Some(Self { member, process, basis, is_self_time, ns, median_ns, stands_out, among })
        };
        times.into_iter().filter_map(beside_the_others).collect()
    }

    /// The process with the highest total on the row's clock.
    pub fn slowest(report: &'a Report, row: &Function) -> Option<Self> {
        Self::all(report, row, Basis::clock_of(row), false).first().copied()
    }

    /// The processes that stand out in a row, each once: by a total that is high or low, or by a high
    /// self time. A late process is low in its collectives, and high in what made it late.
    pub fn standing_out(report: &'a Report, row: &Function, basis: Basis) -> Vec<Self> {
        // A self time from which callees' estimates were taken has their errors, which a row lacks.
        let has_error = |&clock: &Basis| {
            let own =
                clock.times(row).and_then(|times| Some((times.self_ns, times.estimated.as_ref()?)));
            own.is_none_or(|(timed_ns, it)| it.self_ns == timed_ns || it.self_ns == it.total_ns)
        };
        let totals = Self::all(report, row, basis, false);
        let selves = [basis, Basis::Host].into_iter().filter(has_error);
        let selves =
            selves.filter_map(|clock| Self::all(report, row, clock, true).first().copied());
        let mut found: Vec<Self> = Vec::new();
        for it in totals.first().into_iter().chain(totals.last()).copied().chain(selves) {
            if it.stands_out && found.iter().all(|other| other.process != it.process) {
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
    fn figure(&self, basis: Basis, is_self_time: bool) -> Option<Uncertain> {
        let (total_ns, self_ns, error_ns) = match basis {
            Basis::Kernel => (self.kernel_ns, None, 0),
            Basis::Stream => (self.gpu_ns, self.gpu_self_ns, self.gpu_error_ns),
            Basis::Host => (self.host_ns, self.host_self_ns, self.host_error_ns),
        };
        Some((if is_self_time { self_ns } else { total_ns }?, error_ns))
    }
}

pub(crate) fn process_name(member: &Member) -> String {
    member.rank.map_or_else(|| format!("pid {}", member.pid), |rank| format!("rank {rank}"))
}

fn median(figures: impl IntoIterator<Item = u64>) -> u64 {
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
