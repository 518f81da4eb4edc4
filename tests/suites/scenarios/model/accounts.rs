//! Each device's two accounts: its memory to the byte, and the bounds that its streams set to its time.

use std::collections::BTreeMap;

use gpu_timed::Report;
use gpu_timed_tests::{MIB, Rows};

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
    at_peak: [Vec<Allocation>; DEVICES],
}

fn bytes(all: &[Allocation], is_wanted: impl Fn(&Allocation) -> bool) -> u64 {
    all.iter().filter(|it| is_wanted(it)).map(|it| it.2).sum()
}

impl Accounts {
    pub fn allocate(&mut self, open: &[Call], device: usize, mib: u64) {
        self.live.push((device, rows_of(open).pop().flatten(), mib * MIB));
        if bytes(&self.live, |it| it.0 == device) > bytes(&self.at_peak[device], |_| true) {
            self.at_peak[device] = self.live.iter().filter(|it| it.0 == device).copied().collect();
        }
    }

    pub fn compare(&self, report: &Report) {
        report.assert_balanced();
        for device in 0..DEVICES {
            let streams =
                || self.stream_us.iter().skip(device).step_by(DEVICES).map(|us| us * 1_000);
            let gpu = report.gpus.iter().find(|gpu| gpu.device == device as u32);
            let gpu = gpu.cloned().unwrap_or_default();
            assert!((streams().max().unwrap()..=streams().sum()).contains(&gpu.compute_ns));
            let during_ns: u64 = gpu.idle_during.iter().map(|it| it.ns).sum();
            assert!(during_ns + gpu.idle_outside_ns >= gpu.idle_ns, "{gpu:?}");
        }

        let (json, at_peak) = (serde_json::to_value(report).unwrap(), self.at_peak.concat());
        let mut listed: BTreeMap<(usize, Row), [u64; 2]> = BTreeMap::new();
        for memory in json["memory"].as_array().into_iter().flatten() {
            let device = memory["device"].as_u64().unwrap() as usize;
            let figures = [&self.live, &at_peak].map(|all| bytes(all, |it| it.0 == device));
            assert_eq!(
                ["in_use_bytes", "peak_bytes"].map(|key| memory[key].as_u64().unwrap_or(0)),
                figures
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
            [&self.live, &at_peak].map(|all| bytes(all, is_wanted))
        };
        let holders = self.live.iter().chain(&at_peak).map(|it| (it.0, it.1));
        assert_eq!(listed, holders.map(|key| (key, held(&|it| (it.0, it.1) == key))).collect());
        for row in report.functions.iter().filter(|row| row_of(row).is_some()) {
            let found = [row.held_bytes, row.held_at_peak_bytes].map(|bytes| bytes.unwrap_or(0));
            assert_eq!(found, held(&|it| it.1 == row_of(row)));
        }
    }
}
