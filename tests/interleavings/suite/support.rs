//! What every race begins and ends with, and the checks that hold for any report.

use std::{env, libloading, model, time::Duration};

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
/// A budget leaves out no call that is traced, and this does.
pub const EVERY: (&str, &str) = ("GPU_TIMED_EVERY", "4");

pub fn check_with(variables: &[(&str, &str)], program: fn()) {
    let mut scenario = Scenario::new(program).env("GPU_TIMED_OUTPUT", "none");
    for (name, value) in variables {
        scenario = scenario.env(name, value);
    }
    let outcome =
        scenario.set(Setting::ReuseHandles(false)).limit(Duration::from_secs(3_600)).run();
    // The runtime catches a panic in a callback, and in a thread of its own.
    assert!(!outcome.stderr.contains("panicked"));
}

/// Runs `race` in many orders, and checks after each that a shutdown leaves nothing alive.
pub fn explore(orders: usize, race: Race) {
    let gpu: &Gpu = Box::leak(Box::new(Gpu::new()));
    let warm_up_calls = if env::var_os(BUDGET.0).is_some() { 500 } else { 0 };
    run(1, move || (0..warm_up_calls).for_each(|_| outer(gpu)));
    run(orders, move || {
        model::alone(|| {
            drop(gpu_timed::span!("first", stream = gpu.stream));
            gpu_timed::reset();
        });
        race(&gpu.on_new_stream());
    });
}

/// As [`explore`], for a race that makes its own contexts.
pub fn explore_without_context(orders: usize, race: fn()) {
    drop(Gpu::new());
    run(orders, race);
}

fn run(orders: usize, race: impl Fn() + Copy + Send + Sync + 'static) {
    libloading::REPLACEMENTS.get_or_init(|| crate::cupti::function);
    let factor: usize = env::var("INTERLEAVINGS").map_or(1, |text| text.parse().expect("a number"));
    let at_rest = live();
    model::explore(orders * factor, move || {
        // The runtime starts in a `Once`, which shuttle cannot see into.
        model::alone(|| {
            gpu_timed::set_enabled(true);
            drop(gpu_timed::span!("first", stream = None::<gpu_timed::Stream>));
            gpu_timed::reset();
        });
        race();
        model::alone(gpu_timed::shutdown);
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
    pub switched: u64,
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
                counts.switched += row.untimed.get("switched").unwrap_or(&0);
            }
        }
        let errors = report.notes.iter().filter(|note| note.kind == "driver_error");
        assert_eq!(errors.count(), 0, "{:?}", report.notes);
        counts
    }
}
