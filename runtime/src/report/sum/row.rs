//! The sum of the rows of one site.

use std::collections::BTreeMap;

use super::times::TimesSum;
use crate::report::derived::add_known;
use crate::report::view::Clock;
use crate::report::{Function, Launched, Memory, Work};

pub(crate) struct RowSum<'a> {
    /// The row whose file and line come first.
    pub site: &'a Function,
    /// Holds the figures that need nothing else in order to be added up.
    sum: Function,
    /// The lowest and the highest device.
    devices: Option<(u32, u32)>,
    untimed: BTreeMap<&'a str, u64>,
    gpu: TimesSum,
    host: TimesSum,
    /// Wide, since a signed sum that saturates depends on its order.
    retained_bytes: i128,
    flops: Vec<Work>,
    bytes: Vec<Work>,
    argument_types: &'a [String],
    other_stream: Option<&'a String>,
}

impl<'a> RowSum<'a> {
    pub fn new(site: &'a Function) -> Self {
        Self {
            site,
            sum: Function::default(),
            devices: None,
            untimed: BTreeMap::new(),
            gpu: TimesSum::default(),
            host: TimesSum::default(),
            retained_bytes: 0,
            flops: Vec::new(),
            bytes: Vec::new(),
            argument_types: &[],
            other_stream: None,
        }
    }

    pub fn add(&mut self, row: &'a Function) {
        self.site = std::cmp::min_by_key(self.site, row, |it| it.site());
        if let Some(device) = row.device {
            let (lowest, highest) = self.devices.unwrap_or((device, device));
            self.devices = Some((lowest.min(device), highest.max(device)));
        }
        self.sum.merged_labels = self.sum.merged_labels.max(row.merged_labels);
        self.sum.stream = self.sum.stream.max(row.stream);
        self.sum.calls = self.sum.calls.saturating_add(row.calls);
        for (reason, &calls) in &row.untimed {
            let sum = self.untimed.entry(reason).or_default();
            *sum = sum.saturating_add(calls);
        }
        for (clock, sum) in [(Clock::Gpu, &mut self.gpu), (Clock::Host, &mut self.host)] {
            if let Some((times, estimate)) = clock.times(row).zip(clock.estimate(row)) {
                sum.add(times, estimate);
            }
        }
        row.memory.iter().for_each(|memory| self.add_memory(memory));
        self.sum.launched = Launched::sum_known(self.sum.launched, row.launched);
        self.sum.self_launched = Launched::sum_known(self.sum.self_launched, row.self_launched);
        self.sum.busy_ns = add_known(self.sum.busy_ns, row.busy_ns);
        let waits = self.sum.waits.into_iter().chain(row.waits);
        self.sum.waits = waits.reduce(|sum, waits| sum.zip(waits, u64::saturating_add));
        self.argument_types = self.argument_types.max(&row.argument_types);
        self.other_stream = self.other_stream.max(row.other_stream.as_ref());

        let from_rate = |rate: Option<f64>| {
            let ns = row.gpu.as_ref()?.total_ns;
            Some(Work { amount: rate? * ns as f64 / 1e9, ns })
        };
        self.flops.extend(row.flops.or_else(|| from_rate(row.flops_per_s)));
        self.bytes.extend(row.bytes.or_else(|| from_rate(row.bytes_per_s)));
    }

    fn add_memory(&mut self, memory: &Memory) {
        let sum = self
            .sum
            .memory
            .get_or_insert_with(|| Memory { source: memory.source.clone(), ..Memory::default() });
        // One lower bound makes the merged peak a lower bound.
        if (memory.source == "device", &memory.source) > (sum.source == "device", &sum.source) {
            sum.source.clone_from(&memory.source);
        }
        sum.count = sum.count.saturating_add(memory.count);
        sum.peak_bytes = sum.peak_bytes.max(memory.peak_bytes);
        sum.growth_bytes = sum.growth_bytes.max(memory.growth_bytes);
        sum.overlapped |= memory.overlapped;
        self.retained_bytes += i128::from(memory.retained_bytes);
    }

    pub fn finish(self) -> Function {
        let retained_bytes = self.retained_bytes.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let (flops, bytes) = (total_work(self.flops), total_work(self.bytes));
        Function {
            name: self.site.name.clone(),
            label: self.site.label.clone(),
            file: self.site.file.clone(),
            line: self.site.line,
            in_impl: self.site.in_impl.clone(),
            device: self.devices.filter(|(lowest, highest)| lowest == highest).map(|it| it.0),
            untimed: self.untimed.into_iter().map(|(why, calls)| (why.to_owned(), calls)).collect(),
            gpu: self.gpu.finish(),
            host: self.host.finish(),
            memory: self.sum.memory.map(|memory| Memory { retained_bytes, ..memory }),
            flops_per_s: flops.and_then(Work::per_second),
            bytes_per_s: bytes.and_then(Work::per_second),
            flops,
            bytes,
            argument_types: self.argument_types.to_vec(),
            other_stream: self.other_stream.cloned(),
            ..self.sum
        }
    }
}

/// Sorts first, since a sum of floats depends on its order.
fn total_work(mut parts: Vec<Work>) -> Option<Work> {
    parts.sort_unstable_by(|a, b| a.amount.total_cmp(&b.amount));
    let add =
        |a: Work, b: Work| Work { amount: a.amount + b.amount, ns: a.ns.saturating_add(b.ns) };
    parts.into_iter().reduce(add).filter(|sum| sum.amount.is_finite())
}
