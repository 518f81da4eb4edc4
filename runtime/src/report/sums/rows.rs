//! The sums of rows.

use std::borrow::Cow;

use super::{Op, Sum, by_rules, sum_by_rules};
use crate::report::model::Part;
use crate::report::{Basis, Function, Memory, Times, Waits, Work};

sum_by_rules!(Waits { sum: gpu_ns idle_bound_ns host_ns host_waited_ns; });
sum_by_rules!(Work { sum: amount ns; });
// Two rows' parts of one process.
sum_by_rules!(Part {
    sum: calls gpu_ns host_ns gpu_self_ns host_self_ns kernel_ns;
    errors: gpu_error_ns host_error_ns;
    highest: process peak_bytes;
});

/// What follows from the sums is left to [`Function::derive`].
impl Sum for Function {
    fn combine(self, op: Op, other: &Self) -> Self {
        let mut row = by_rules! { self, op, other;
            own: name label file line in_impl device;
            sum: calls untimed shared_calls gpu host memory flops bytes waits
                launched self_launched launched_flops launched_bytes busy_ns replays traced;
            highest: merged_labels stream concurrent argument_types other_stream;
            level: held_bytes held_at_peak_bytes growing_bytes;
            blank: slowest_label flops_per_s bytes_per_s by_process slowest;
        };
        if op == Op::Minus {
            row.gpu.take_if(|times| times.count == 0);
            row.host.take_if(|times| times.count == 0);
            row.memory.take_if(|memory| memory.count == 0);
            row.flops.take_if(|work| work.ns == 0);
            row.bytes.take_if(|work| work.ns == 0);
        }
        row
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
        let (_, source) = op.highest(weakness(&self), &weakness(other));
        by_rules! { self, op, other;
            sum: count retained_bytes drift_bytes;
            highest: peak_bytes growth_bytes overlapped;
            .. source
        }
    }
}

impl Function {
    /// One row for all of `rows`. Its site is the first of theirs in the source.
    pub(crate) fn sum(rows: &[&Self]) -> Self {
        // A sum of floats depends on its order.
        let mut parts = rows.to_vec();
        parts.sort_by_key(|row| {
            let [flops, bytes] = row.whole_work().map(|it| Some(it?.amount));
            [flops, bytes, row.launched_flops, row.launched_bytes].map(|it| it.map(f64::to_bits))
        });

        let Some(first) = rows.iter().min_by_key(|row| row.site()) else { return Self::default() };
        let mut devices = rows.iter().filter_map(|row| row.device);
        let device = devices.next().filter(|&first| devices.all(|device| device == first));
        let blank = Self { label: first.label.clone(), device, ..first.site().blank_row() };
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
