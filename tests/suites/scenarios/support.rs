//! Annotated functions and checks that several scenarios use.

use std::{fs, path::Path};

use gpu_timed::{gpu_timed, report::Function};
use gpu_timed_tests::{Gpu, MIB, Scenario, tables};
use proptest::{
    prop_assert,
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestRunner},
};

/// A span on the GPU's stream around one kernel.
#[gpu_timed(stream = gpu.stream)]
pub fn kernel(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

/// A span on the GPU's stream that makes no driver call of its own.
#[gpu_timed(stream = gpu.stream)]
pub fn empty(gpu: &Gpu) {}

/// A span that names no stream, around one kernel.
#[gpu_timed]
pub fn unnamed(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

/// A span that never meets CUDA.
#[gpu_timed]
pub fn on_host() {
    std::thread::sleep(std::time::Duration::from_millis(1));
}

/// Leaves 60 ms of work in flight.
pub fn start_work() -> Gpu {
    let gpu = Gpu::new();
    let _hold = gpu.hold();
    (0..3).for_each(|_| kernel(&gpu, 20_000));
    println!("the result");
    gpu
}

#[track_caller]
pub fn assert_one_whole_table(program: fn(), status: i32) {
    let outcome = Scenario::new(program).run_to_status(status);
    assert_eq!((tables(&outcome.stderr), outcome.stdout.as_str()), (1, "the result\n"));
    assert!(outcome.stderr.lines().all(|line| line.chars().count() <= 120));
    assert_eq!(outcome.row("kernel").counts(), (3, vec![]));
    outcome.assert_time("kernel", outcome.row("kernel").gpu_total(), 60_000, 3);
}

/// A row's figures in the form that is easiest to compare.
pub trait Figures {
    /// The calls with a GPU time, and the others by reason.
    fn counts(&self) -> (u64, Vec<(&str, u64)>);
    fn gpu_total(&self) -> u64;
    fn host_count(&self) -> u64;
    /// Peak, growth and retained memory, which must be whole MiB.
    fn mib(&self) -> (u64, u64, i64);
}

impl Figures for Function {
    fn counts(&self) -> (u64, Vec<(&str, u64)>) {
        let untimed = self.untimed.iter().map(|(reason, &count)| (reason.as_str(), count));
        (self.gpu.as_ref().map_or(0, |gpu| gpu.count), untimed.collect())
    }

    #[track_caller]
    fn gpu_total(&self) -> u64 {
        let Some(gpu) = &self.gpu else { panic!("no GPU time in {self:#?}") };
        gpu.total_ns
    }

    fn host_count(&self) -> u64 {
        self.host.as_ref().map_or(0, |host| host.count)
    }

    #[track_caller]
    fn mib(&self) -> (u64, u64, i64) {
        let Some(memory) = &self.memory else { panic!("no memory in {self:#?}") };
        let (peak, growth, retained) =
            (memory.peak_bytes, memory.growth_bytes, memory.retained_bytes);
        assert_eq!([peak, growth, retained.unsigned_abs()].map(|bytes| bytes % MIB), [0; 3]);
        (peak / MIB, growth / MIB, retained / MIB as i64)
    }
}

/// Asserts that the spans made exactly `of_spans` records, beside at most one anchor for each 20 ms.
#[track_caller]
pub fn assert_records(made: i64, of_spans: i64, during: std::time::Duration) {
    // An anchor can be tried three times, and the first comes with four records that measure their cost.
    let anchors = 3 * (during.as_millis() as i64 / 20 + 1) + 4;
    assert!((of_spans..=of_spans + anchors).contains(&made), "{made} records in {during:?}");
}

/// The report in a file that another process may not have written yet.
pub fn try_report(path: &Path) -> Option<gpu_timed::Report> {
    let text = fs::read_to_string(path).ok()?;
    Some(serde_json::from_str(&text).expect("a report file is never seen half-written"))
}

/// Runs a scenario for each of `cases` seeded inputs, and shrinks the first whose program fails.
#[track_caller]
pub fn check_property<S: Strategy>(cases: u32, inputs: S, scenario: impl Fn(S::Value) -> Scenario) {
    // Said here, since proptest would take a scenario's early end for a failure.
    gpu_timed_tests::needs_no_gpu();
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 2_000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&inputs, |input| {
        let outcome = scenario(input).env("GPU_TIMED_OUTPUT", "none").spawn().wait();
        prop_assert!(outcome.status.success(), "{}", outcome.stderr);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
