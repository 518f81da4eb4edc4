//! `Bench` inside a span.

use std::time::Duration;

use gpu_timed::{Bench, span};
use gpu_timed_tests::{Gpu, MIB, Outcome, Scenario, apply, case};

use crate::support::{Work, assert_kernels, start};

/// The closure has a span, so that memory is read while the buffer that clears the cache exists.
fn cold_benchmark_in_a_span(variable: &str, value: &str) -> Outcome {
    let program = || {
        let gpu: Gpu = start();
        let _weights = gpu.alloc_mib(32);
        let _around = span!("around", stream = gpu.stream);
        let bench = Bench::new("gather").on(&gpu.stream).cold_cache();
        let work = || {
            let _inside = span!("inside");
            gpu.spin_us(100);
        };
        bench.warm_up(Duration::ZERO).time_limit(Duration::ZERO).run(work).unwrap();
    };
    Scenario::new(program).env(variable, value).simulated().run()
}

/// The first call, one to warm up, and ten samples.
const CALLS: u64 = 12;

#[apply(case)]
fn clearing_the_cache_is_no_work_of_the_span_around_a_benchmark() {
    let outcome = cold_benchmark_in_a_span("GPU_TIMED_KERNELS", "1");
    let (around, outside) = (outcome.row("around"), outcome.report().outside_spans.unwrap());
    assert_kernels(&outcome, around.all(), CALLS, CALLS * 100);
    assert_eq!((around.all().memset_count, around.all().allocate_ns), (0, 0));
    assert_eq!(around.own(), Default::default());
    assert_eq!((around.held_bytes, around.held_at_peak_bytes), (Some(0), Some(0)));
    assert_eq!((outside.memset_count, outside.memset_bytes), (CALLS, CALLS * 144 * MIB));
    assert_eq!(outcome.json("report.json")["memory"][0]["peak_bytes"], 32 * MIB);
}

#[apply(case)]
fn the_buffer_that_clears_the_cache_is_in_no_spans_memory_or_inner_time() {
    for (variable, value) in
        [("GPU_TIMED_MEMORY", "pool"), ("GPU_TIMED_MEMORY", "device"), ("GPU_TIMED_KERNELS", "1")]
    {
        let outcome = cold_benchmark_in_a_span(variable, value);
        let [around, inside] = ["around", "inside"].map(|name| outcome.row(name).memory.unwrap());
        assert_eq!((around.growth_bytes, around.retained_bytes), (0, 0), "{variable}={value}");
        assert_eq!(inside.peak_bytes, around.peak_bytes, "{variable}={value}");
        // Overwriting the buffer takes the simulator 169 µs.
        let quickest_ns = outcome.row("inside").gpu.unwrap().min_ns;
        assert!(quickest_ns < 169_000, "{variable}={value}: {quickest_ns}");
    }
}
