//! The sums of rows.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Op, Sum, combine_entry, sum_of_fields};
use crate::report::model::Part;
use crate::report::{Basis, Function, Memory, Times, Waits, Work};

sum_of_fields!(Waits: gpu_ns idle_bound_ns host_ns host_waited_ns);
sum_of_fields!(Work: amount ns);

/// It stays the row that it was. What follows from the sums is left to [`Function::derive`].
impl Sum for Function {
    fn combine(self, op: Op, other: &Self) -> Self {
        let has_calls = |count: u64| op == Op::Plus || count > 0;
        Self {
            name: self.name,
            label: self.label,
            file: self.file,
            line: self.line,
            in_impl: self.in_impl,
            device: self.device,
            merged_labels: op.highest(self.merged_labels, &other.merged_labels),
            slowest_label: None,
            stream: op.highest(self.stream, &other.stream),
            calls: self.calls.combine(op, &other.calls),
            untimed: self.untimed.combine(op, &other.untimed),
            shared_calls: self.shared_calls.combine(op, &other.shared_calls),
            gpu: self.gpu.combine(op, &other.gpu).filter(|it| has_calls(it.count)),
            host: self.host.combine(op, &other.host).filter(|it| has_calls(it.count)),
            memory: self.memory.combine(op, &other.memory).filter(|it| has_calls(it.count)),
            launched: self.launched.combine(op, &other.launched),
            self_launched: self.self_launched.combine(op, &other.self_launched),
            busy_ns: self.busy_ns.combine(op, &other.busy_ns),
            concurrent: op.highest(self.concurrent, &other.concurrent),
            replays: self.replays.combine(op, &other.replays),
            held_bytes: op.level(self.held_bytes, &other.held_bytes),
            held_at_peak_bytes: op.level(self.held_at_peak_bytes, &other.held_at_peak_bytes),
            growing_bytes: op.level(self.growing_bytes, &other.growing_bytes),
            traced: self.traced.combine(op, &other.traced),
            flops: self.flops.combine(op, &other.flops).filter(|it| has_calls(it.ns)),
            bytes: self.bytes.combine(op, &other.bytes).filter(|it| has_calls(it.ns)),
            launched_flops: self.launched_flops.combine(op, &other.launched_flops),
            launched_bytes: self.launched_bytes.combine(op, &other.launched_bytes),
            waits: self.waits.combine(op, &other.waits),
            argument_types: op.highest(self.argument_types, &other.argument_types),
            other_stream: op.highest(self.other_stream, &other.other_stream),
            flops_per_s: None,
            bytes_per_s: None,
            by_process: Vec::new(),
            slowest: None,
        }
    }
}

impl Sum for Memory {
    fn combine(self, op: Op, other: &Self) -> Self {
        // A row's figures start afresh when their source changes.
        if op == Op::Minus && self.source != other.source {
            return self;
        }
        // One lower bound makes the merged peak a lower bound.
        let weakness = |memory: &Self| (memory.is_lower_bound(), memory.source.clone());
        Self {
            source: op.highest(weakness(&self), &weakness(other)).1,
            count: self.count.combine(op, &other.count),
            peak_bytes: op.highest(self.peak_bytes, &other.peak_bytes),
            growth_bytes: op.highest(self.growth_bytes, &other.growth_bytes),
            retained_bytes: self.retained_bytes.combine(op, &other.retained_bytes),
            drift_bytes: self.drift_bytes.combine(op, &other.drift_bytes),
            overlapped: op.highest(self.overlapped, &other.overlapped),
        }
    }
}

/// Two parts of one process.
impl Sum for Part {
    fn combine(self, op: Op, other: &Self) -> Self {
        Self {
            process: other.process,
            calls: self.calls.combine(op, &other.calls),
            gpu_ns: self.gpu_ns.combine(op, &other.gpu_ns),
            host_ns: self.host_ns.combine(op, &other.host_ns),
            gpu_self_ns: self.gpu_self_ns.combine(op, &other.gpu_self_ns),
            host_self_ns: self.host_self_ns.combine(op, &other.host_self_ns),
            kernel_ns: self.kernel_ns.combine(op, &other.kernel_ns),
            peak_bytes: op.highest(self.peak_bytes, &other.peak_bytes),
        }
    }
}

impl Part {
    /// One for each process, in order.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sums: BTreeMap<usize, Self> = BTreeMap::new();
        parts.into_iter().for_each(|part| combine_entry(&mut sums, Op::Plus, part.process, &part));
        sums.into_values().collect()
    }
}

impl Function {
    /// One row for all of `rows`, at the first of their places in the source.
    pub(crate) fn sum(rows: &[&Self]) -> Self {
        // A sum of floats depends on its order.
        let mut parts = rows.to_vec();
        parts.sort_by_key(|row| {
            let [flops, bytes] = row.whole_work().map(|it| Some(it?.amount));
            [flops, bytes, row.launched_flops, row.launched_bytes].map(|it| it.map(f64::to_bits))
        });

        let Some(first) = rows.iter().min_by_key(|row| row.site()) else { return Self::default() };
        let mut devices = rows.iter().filter_map(|row| row.device);
        let blank = Self {
            name: first.name.clone(),
            label: first.label.clone(),
            file: first.file.clone(),
            line: first.line,
            in_impl: first.in_impl.clone(),
            device: devices.next().filter(|&first| devices.all(|device| device == first)),
            ..Self::default()
        };
        // Each row is checked and added in one visit, as a thousand rows do not fit in the cache.
        let mut sum = parts.iter().fold(blank, |sum, row| sum.plus(&row.made_whole()));
        let is_mixed =
            rows.iter().any(|row| row.traced.is_some() || row.ran() && row.launched.is_none());
        sum.traced =
            rows.iter().filter(|_| is_mixed).fold(None, |sum, row| sum.plus(&row.traced()));
        sum.derive();
        sum
    }

    /// With all the fields that add up, which a file may lack.
    fn made_whole(&self) -> Cow<'_, Self> {
        let lacks_work = (self.flops.is_none() && self.flops_per_s.is_some())
            || (self.bytes.is_none() && self.bytes_per_s.is_some());
        let has_whole_times = self.gpu.iter().chain(&self.host).all(Times::is_whole);
        if has_whole_times && !lacks_work {
            return Cow::Borrowed(self);
        }
        let [gpu, host] = Basis::CLOCKS.map(|clock| clock.times(self).map(Times::made_whole));
        let [flops, bytes] = self.whole_work();
        Cow::Owned(Self { gpu, host, flops, bytes, ..self.clone() })
    }

    /// Its flops and its bytes, from their rates if a file has only those.
    fn whole_work(&self) -> [Option<Work>; 2] {
        let from_rate = |rate: Option<f64>| {
            let (rate, ns) = (rate?, self.gpu.as_ref()?.total_ns);
            Some(Work { amount: rate * ns as f64 / 1e9, ns })
        };
        [
            self.flops.or_else(|| from_rate(self.flops_per_s)),
            self.bytes.or_else(|| from_rate(self.bytes_per_s)),
        ]
    }
}
