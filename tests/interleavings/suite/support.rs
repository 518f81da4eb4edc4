//! What every race begins and ends with, and the checks that hold for any report.

use std::{env, model, time::Duration};

use gpu_timed::{Report, gpu_timed};
use gpu_timed_tests::{Gpu, Scenario, Setting, simulator};

/// A race, which is given a stream that it alone uses.
pub type Race = fn(&Gpu);

pub fn check(program: fn()) {
    check_with(&[], program);
}

/// So small that, once the first credit is spent, only a path's first calls and a few more are timed.
pub const BUDGET: (&str, &str) = ("GPU_TIMED_BUDGET", "0.0001%");
pub const KERNELS: (&str, &str) = ("GPU_TIMED_KERNELS", "1");

pub fn check_with(variables: &[(&str, &str)], program: fn()) {
    let mut scenario = Scenario::new(program).env("GPU_TIMED_OUTPUT", "none");
    for (name, value) in variables {
        scenario = scenario.env(name, value);
    }
    scenario.set(Setting::ReuseHandles(false)).limit(Duration::from_secs(3_600)).run();
}

/// Runs `race` in many orders, and checks after each that a shutdown leaves nothing alive.
pub fn explore(orders: usize, race: Race) {
    let factor: usize = env::var("INTERLEAVINGS").map_or(1, |text| text.parse().expect("a number"));
    let gpu: &Gpu = Box::leak(Box::new(Gpu::new()));
    let at_rest = live();
    if env::var_os(BUDGET.0).is_some() {
        model::explore(1, move || (0..500).for_each(|_| outer(gpu)));
    }
    model::explore(orders * factor, move || {
        gpu_timed::set_enabled(true);
        // The process's first span starts the runtime in a `Once`, which shuttle cannot see into.
        drop(gpu_timed::span!("first", stream = gpu.stream));
        gpu_timed::reset();
        race(&gpu.on_new_stream());
        gpu_timed::shutdown();
        assert_eq!(live(), at_rest, "streams and events after a shutdown");
    });
}

/// The streams and the events that exist.
pub fn live() -> [i64; 2] {
    let counters = simulator::counters();
    ["live_streams", "live_events"].map(|name| counters[name])
}

#[gpu_timed(stream = gpu.stream)]
pub fn outer(gpu: &Gpu) {
    inner();
}

#[gpu_timed]
pub fn inner() {}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub calls: u64,
    pub timed: u64,
    pub unfinished: u64,
    pub sampled_out: u64,
}

impl Counts {
    pub fn all_timed(calls: u64) -> Self {
        Self { calls, timed: calls, ..Self::default() }
    }

    /// Sums the rows of one function, once it is checked that the whole report adds up.
    #[track_caller]
    pub fn of(name: &str, report: &Report) -> Self {
        let mut counts = Self::default();
        for (index, row) in report.functions.iter().enumerate() {
            let timed = row.gpu.as_ref().map_or(0, |gpu| gpu.count);
            assert_eq!(row.calls, timed + row.untimed.values().sum::<u64>(), "{row:#?}");
            let nodes = report.tree.iter().filter(|node| node.function == index);
            assert_eq!(row.calls, nodes.map(|node| node.calls).sum::<u64>(), "{report:#?}");
            if row.name.rsplit("::").next() == Some(name) {
                counts.calls += row.calls;
                counts.timed += timed;
                counts.unfinished += row.untimed.get("unfinished").unwrap_or(&0);
                counts.sampled_out += row.untimed.get("sampled_out").unwrap_or(&0);
            }
        }
        let errors = report.notes.iter().filter(|note| note.kind == "driver_error");
        assert_eq!(errors.count(), 0, "{:?}", report.notes);
        counts
    }
}
