//! The processes, devices and labels that stand out among their like.

use std::cmp::Reverse;

use super::model::{Member, Part, Straggler};
use super::{Basis, Function, Gpu, Report, arithmetic::total, basis::Estimate};

/// A process stands out from this ratio to the median, either way.
const STANDS_OUT: f64 = 1.2;

/// A time, and half the width of its 95% interval.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uncertain {
    pub ns: u64,
    pub error_ns: u64,
}

impl Uncertain {
    /// An error that is not known is taken to be as large as the total.
    pub fn of(Estimate { total_ns: ns, error, .. }: Estimate) -> Self {
        let share = error.map_or(0.0, |share| if share.is_finite() { share } else { 1.0 });
        Self { ns, error_ns: (ns as f64 * share) as u64 }
    }

    pub fn median(all: impl Iterator<Item = Self> + Clone) -> Self {
        Self {
            ns: median(all.clone().map(|it| it.ns)),
            error_ns: median(all.map(|it| it.error_ns)),
        }
    }

    /// Whether one is more than `ratio` times the other, and the difference is beyond both errors.
    pub fn differs_from(self, other: Self, ratio: f64) -> bool {
        self.ns.max(other.ns) as f64 > self.ns.min(other.ns) as f64 * ratio
            && self.ns.abs_diff(other.ns) > self.error_ns.saturating_add(other.error_ns)
    }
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
        let time = |part: &Part| {
            let (total_ns, self_ns, error_ns) = match basis {
                Basis::Kernel => (part.kernel_ns, None, 0),
                Basis::Stream => (part.gpu_ns, part.gpu_self_ns, part.gpu_error_ns),
                Basis::Host => (part.host_ns, part.host_self_ns, part.host_error_ns),
            };
            let ns = if is_self_time { self_ns } else { total_ns }?;
            Some((Uncertain { ns, error_ns }, part.process))
        };
        let mut times = Vec::from_iter(row.by_process.iter().filter_map(time));
        times.sort_by_key(|&(time, process)| (Reverse(time.ns), process));
        let (median, among) = (Uncertain::median(times.iter().map(|it| it.0)), times.len());
        let beside_the_others = |(time, process): (Uncertain, usize)| {
            let member = report.processes.get(process).filter(|_| among > 1)?;
            let (ns, median_ns, stands_out) =
                (time.ns, median.ns, time.differs_from(median, STANDS_OUT));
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
        // An estimated self time also holds its callees' errors, which the row does not give.
        let is_error_known = |&clock: &Basis| {
            let own =
                clock.times(row).and_then(|times| Some((times.self_ns, times.estimated.as_ref()?)));
            own.is_none_or(|(timed_ns, it)| it.self_ns == timed_ns || it.self_ns == it.total_ns)
        };
        let totals = Self::all(report, row, basis, false);
        let selves = [basis, Basis::Host].into_iter().filter(is_error_known);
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

    pub fn ratio(&self) -> Option<f64> {
        (self.median_ns > 0).then(|| self.ns as f64 / self.median_ns as f64)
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

    /// A party is a process or a device, given by its devices' accounts.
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
    /// Sets each row's `slowest` from its `by_process`.
    pub(crate) fn find_slowest(&mut self) {
        for row in 0..self.functions.len() {
            self.functions[row].slowest = Outlier::slowest(self, &self.functions[row]).map(|it| {
                Straggler { rank: it.member.rank, pid: it.member.pid, ratio: it.ratio() }
            });
        }
    }

    /// Drops what only a merged report has.
    pub(crate) fn make_one_process(&mut self) {
        (self.processes, self.late_process) = (Vec::new(), None);
        self.functions.iter_mut().for_each(|it| (it.by_process, it.slowest) = (Vec::new(), None));
        self.find_late_device();
    }

    /// Sets `late_device` from `gpus`.
    pub(crate) fn find_late_device(&mut self) {
        let late = Late::device(&self.gpus).filter(|_| !self.lacks_records(false));
        self.late_device = late.map(|late| self.gpus[late.index].device);
    }
}
