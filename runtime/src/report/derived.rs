//! What follows from the model's fields.

use super::accounts::{FailedAllocation, Gpu, MemoryLevel};
use super::{Function, Histogram, Kernel, Launched, Memory, Times, Untimed, Work};

/// One attribute or `span!` of one build.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub in_impl: Option<&'a str>,
}

impl Site<'_> {
    /// A row of this site with no label, device or calls.
    pub fn blank_row(self) -> Function {
        let [name, file] = [self.name, self.file].map(str::to_owned);
        let (line, in_impl) = (self.line, self.in_impl.map(str::to_owned));
        Function { name, file, line, in_impl, ..Function::default() }
    }
}

impl Function {
    pub(crate) fn site(&self) -> Site<'_> {
        let Self { name, file, line, in_impl, .. } = self;
        Site { name, file, line: *line, in_impl: in_impl.as_deref() }
    }

    /// The name with its `impl`'s whole header, as in `app::Dense<f32>::apply`.
    pub(crate) fn name_with_impl(&self) -> String {
        match (&self.in_impl, &Vec::from_iter(self.name.rsplitn(3, "::"))[..]) {
            (Some(header), [function, _, module]) => format!("{module}::{header}::{function}"),
            (Some(header), _) => format!("{} in {header}", self.name),
            (None, _) => self.name.clone(),
        }
    }

    /// For sorting, with labels that are numbers in their own order.
    pub(crate) fn name_and_label(&self) -> (&str, Option<(Option<i64>, &str)>) {
        (&self.name, self.label.as_deref().map(|label| (label.parse().ok(), label)))
    }

    /// Whether there is anything to show. A graph's replays add work to a row without a call.
    pub(crate) fn ran(&self) -> bool {
        self.calls > 0 || self.launched.is_some_and(|work| !work.is_empty())
    }

    /// Sets the means, the percentiles and the rates from the fields that add up.
    pub(crate) fn derive(&mut self) {
        self.gpu.iter_mut().chain(&mut self.host).for_each(Times::derive);
        for work in [&mut self.flops, &mut self.bytes] {
            work.take_if(|work| !work.amount.is_finite());
        }
        let rate = |launched: Option<f64>, timed: Option<Work>| {
            self.over_kernel_time(launched).or(timed)?.per_second()
        };
        (self.flops_per_s, self.bytes_per_s) =
            (rate(self.launched_flops, self.flops), rate(self.launched_bytes, self.bytes));
    }

    /// Copies and fills count too, so that a function that only copies has a rate.
    pub(crate) fn over_kernel_time(&self, amount: Option<f64>) -> Option<Work> {
        let ns = self.launched.map(|it| it.kernel_ns.saturating_add(it.transfer_ns()));
        Some(Work { amount: amount?, ns: ns? })
    }

    /// The calls that are neither open nor waiting for the GPU. Unlike `calls`, it never falls.
    pub(crate) fn finished_calls(&self) -> u64 {
        self.calls.saturating_sub(self.untimed_for(Untimed::Unfinished))
    }

    /// The calls that have no time on the clock that the row is judged by.
    pub(crate) fn untimed_on_its_clock(&self) -> u64 {
        let mut counts = self.gpu.iter().chain(&self.host).map(|times| times.count);
        self.calls.saturating_sub(counts.find(|&count| count > 0).unwrap_or(0))
    }

    pub(crate) fn untimed_for(&self, reason: Untimed) -> u64 {
        self.untimed.get(reason.key()).copied().unwrap_or(0)
    }
}

impl Times {
    /// The standard error of the mean.
    pub(crate) fn standard_error_ns(&self) -> f64 {
        let (mean, count) = (self.mean_ns as f64, self.count as f64);
        let squares = self.histogram.0.iter().map(|&(bucket, calls)| {
            let ns = Histogram::middle_of(bucket).max(self.min_ns).min(self.max_ns);
            (ns as f64 - mean).powi(2) * calls as f64
        });
        (squares.sum::<f64>() / (count - 1.0).max(1.0) / count).sqrt()
    }

    /// Sets the mean and the percentiles from the fields that add up.
    pub(crate) fn derive(&mut self) {
        self.mean_ns = self.sum_ns.checked_div(self.count).unwrap_or(0);
        let (min_ns, max_ns) = (self.min_ns, self.max_ns);
        let percentiles = |of: &Histogram, mean_ns: u64| {
            [50, 95, 99].map(|at| of.percentile(at).unwrap_or(mean_ns).max(min_ns).min(max_ns))
        };
        [self.p50_ns, self.p95_ns, self.p99_ns] = percentiles(&self.histogram, self.mean_ns);
        if let Some(it) = self.estimated.as_mut().filter(|estimated| estimated.count > 0) {
            it.mean_ns = it.sum_ns / it.count;
            [it.p50_ns, it.p95_ns, it.p99_ns] = percentiles(&it.histogram, it.mean_ns);
        }
    }
}

impl Kernel {
    /// Sets the percentiles. It has no tail unless all its runs are in the histogram.
    pub(crate) fn derive(&mut self) {
        self.max_ns.take_if(|_| self.histogram.calls() != self.count);
        let percentile = |at: u8| Some(self.histogram.percentile(at)?.min(self.max_ns?));
        [self.p50_ns, self.p95_ns] = [50, 95].map(percentile);
    }
}

impl Gpu {
    /// The four parts of the traced time: computing, communicating, copying, and idle or unused.
    pub(crate) fn parts(&self) -> [u64; 4] {
        let no_work_ns = self.idle_ns.saturating_add(self.unused_ns.unwrap_or(0));
        [self.compute_ns, self.exposed_communication_ns, self.exposed_copy_ns, no_work_ns]
    }
}

impl Work {
    pub fn per_second(self) -> Option<f64> {
        Some(self.amount * 1e9 / self.ns as f64).filter(|rate| rate.is_finite())
    }
}

impl Memory {
    /// Whether it is the whole device's use, read only as spans start and end.
    pub(crate) fn is_lower_bound(&self) -> bool {
        self.source == "device"
    }
}

impl FailedAllocation {
    pub(crate) fn level(&self) -> MemoryLevel {
        let &Self { in_use_bytes, reserved_bytes, device_bytes, graph_bytes, mapped_bytes, .. } =
            self;
        MemoryLevel { in_use_bytes, reserved_bytes, device_bytes, graph_bytes, mapped_bytes }
    }
}

impl Launched {
    /// The kernels, copies and fills.
    pub(crate) fn operations(&self) -> u64 {
        let transfers = [self.h2d_count, self.d2h_count, self.d2d_count, self.memset_count];
        transfers.into_iter().fold(self.kernels, u64::saturating_add)
    }

    /// The device's time in copies and fills.
    pub(crate) fn transfer_ns(&self) -> u64 {
        let copies = [self.h2d_ns, self.d2h_ns, self.d2d_ns];
        copies.into_iter().fold(self.memset_ns, u64::saturating_add)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
