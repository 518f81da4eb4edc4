//! Each device's two accounts: its memory to the byte, and the bounds that its streams set to its time.

use std::collections::BTreeMap;

use gpu_timed::Report;
use gpu_timed_tests::{MIB, Rows, simulator};

use super::{
    DEVICES, STREAMS,
    kernels::{Row, row_of, rows_of},
    reference::Call,
};

/// A device, the row that allocated, and the bytes.
type Allocation = (usize, Row, u64);

#[derive(Default)]
pub struct Accounts {
    pub stream_us: [u64; STREAMS],
    pub live: Vec<Allocation>,
    /// What is never freed, and how much of that is mapped on each device.
    lasting: Vec<Allocation>,
    mapped: [u64; DEVICES],
    at_peak: [Vec<Allocation>; DEVICES],
    /// The times of the latest report, by device and part.
    times: BTreeMap<(u32, String), u64>,
}

fn bytes(all: &[Allocation], is_wanted: impl Fn(&Allocation) -> bool) -> u64 {
    all.iter().filter(|it| is_wanted(it)).map(|it| it.2).sum()
}

impl Accounts {
    pub fn allocate(&mut self, open: &[Call], device: usize, mib: u64) {
        self.live.push((device, rows_of(open).pop().flatten(), mib * MIB));
        self.note_peak(device);
    }

    pub fn allocate_for_good(&mut self, open: &[Call], device: usize, mib: u64, is_mapped: bool) {
        self.lasting.push((device, rows_of(open).pop().flatten(), mib * MIB));
        self.mapped[device] += if is_mapped { mib * MIB } else { 0 };
        self.note_peak(device);
    }

    fn held(&self) -> Vec<Allocation> {
        [&self.live[..], &self.lasting].concat()
    }

    fn note_peak(&mut self, device: usize) {
        let held = Vec::from_iter(self.held().into_iter().filter(|it| it.0 == device));
        if bytes(&held, |_| true) > bytes(&self.at_peak[device], |_| true) {
            self.at_peak[device] = held;
        }
    }

    /// The parts of each device's time add up, and none is less than in an earlier report.
    pub fn compare_times(&mut self, report: &Report) {
        let mut times = BTreeMap::new();
        for gpu in &report.gpus {
            let without_work_ns = gpu.idle_ns + gpu.unused_ns.unwrap();
            let during_ns: u64 = gpu.idle_during.iter().map(|it| it.ns).sum();
            assert_eq!(during_ns + gpu.idle_outside_ns + gpu.queued_ns.unwrap(), without_work_ns);
            assert_eq!(gpu.compute_ns + gpu.exposed_copy_ns + gpu.idle_ns, gpu.window_ns);
            let parts = [
                ("compute", gpu.compute_ns),
                ("idle", gpu.idle_ns),
                ("idle or unused", without_work_ns),
                ("queued", gpu.queued_ns.unwrap()),
                ("outside", gpu.idle_outside_ns),
            ];
            times.extend(parts.map(|(part, ns)| ((gpu.device, part.to_owned()), ns)));
            for cause in &gpu.idle_during {
                let row = &report.functions[cause.function];
                times.insert(
                    (gpu.device, format!("{:?}", (&row.name, &row.label, row.device))),
                    cause.ns,
                );
            }
        }
        for (part, ns) in std::mem::replace(&mut self.times, times) {
            assert!(self.times.get(&part).copied().unwrap_or(0) >= ns, "{part:?} fell from {ns}");
        }
    }

    pub fn compare(&mut self, report: &Report) {
        report.assert_balanced();
        self.compare_times(report);
        let live = self.held();
        for device in 0..DEVICES {
            let streams =
                || self.stream_us.iter().skip(device).step_by(DEVICES).map(|us| us * 1_000);
            let gpu = report.gpus.iter().find(|gpu| gpu.device == device as u32);
            let gpu = gpu.cloned().unwrap_or_default();
            assert!((streams().max().unwrap()..=streams().sum()).contains(&gpu.compute_ns));
        }

        let (json, at_peak) = (serde_json::to_value(report).unwrap(), self.at_peak.concat());
        let mut listed: BTreeMap<(usize, Row), [u64; 2]> = BTreeMap::new();
        for memory in json["memory"].as_array().into_iter().flatten() {
            let device = memory["device"].as_u64().unwrap() as usize;
            let figures = [&live, &at_peak].map(|all| bytes(all, |it| it.0 == device));
            assert_eq!(
                ["in_use_bytes", "peak_bytes"].map(|key| memory[key].as_u64().unwrap_or(0)),
                figures
            );
            let truth = simulator::device_memory(device);
            let figure = |key: &str| memory[key].as_u64().unwrap();
            assert_eq!(
                [figure("mapped_bytes"), figure("graph_bytes")],
                [self.mapped[device], truth.graphs]
            );
            // What is left after the parts that have a name is the contexts' own.
            let other = figure("device_bytes") - figure("reserved_bytes") - figure("graph_bytes");
            assert_eq!(
                [figure("device_bytes"), other],
                [truth.total(), truth.contexts + truth.direct_padding]
            );
            for holder in memory["holders"].as_array().into_iter().flatten() {
                let row = holder["function"]
                    .as_u64()
                    .and_then(|at| row_of(&report.functions[at as usize]));
                let held =
                    ["held_bytes", "held_at_peak_bytes"].map(|key| holder[key].as_u64().unwrap());
                listed.insert((device, row), held);
            }
        }
        let held = |is_wanted: &dyn Fn(&Allocation) -> bool| {
            [&live, &at_peak].map(|all| bytes(all, is_wanted))
        };
        let holders = live.iter().chain(&at_peak).map(|it| (it.0, it.1));
        assert_eq!(listed, holders.map(|key| (key, held(&|it| (it.0, it.1) == key))).collect());
        for row in report.functions.iter().filter(|row| row_of(row).is_some()) {
            let found = [row.held_bytes, row.held_at_peak_bytes].map(|bytes| bytes.unwrap_or(0));
            assert_eq!(found, held(&|it| it.1 == row_of(row)));
        }
    }
}
