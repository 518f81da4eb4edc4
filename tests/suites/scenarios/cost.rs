//! What a span costs, in the things that can be counted: driver calls and heap allocations.

use std::time::{Duration, Instant};

use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, Scenario, apply, case, figure, simulator};

use crate::{
    allocator::ALLOCATIONS,
    support::{assert_records, empty},
};

const WARM_UP: u32 = 5_000;
const MEASURED: u32 = 10_000;

fn calls_per_span(call: impl Fn()) -> (f64, simulator::Counters, Duration) {
    (0..WARM_UP).for_each(|_| call());
    // The reading of these spans' events counts, and that of the warm-up's does not.
    drop(gpu_timed::snapshot());
    let start = Instant::now();
    let made = simulator::count(|| {
        (0..MEASURED).for_each(|_| call());
        drop(gpu_timed::snapshot());
    });
    // The supply grows by as much as its thread was kept waiting, and shrinks again. Making or
    // destroying an event takes two calls.
    let calls = made["calls"] - 2 * (made["cuEventCreate"] + made["cuEventDestroy_v2"]);
    (calls as f64 / f64::from(MEASURED), made, start.elapsed())
}

#[apply(case)]
fn a_span_makes_few_driver_calls() {
    for (stream, allowance) in
        [("created", 0.0), ("legacy", 2.0), ("per-thread", 2.0), ("guessed", 4.0)]
    {
        Scenario::with((stream.to_owned(), allowance), |(stream, allowance): (String, f64)| {
            let gpu = match stream.as_str() {
                "created" => Gpu::new(),
                "per-thread" => Gpu::new().on_per_thread_stream(),
                _ => Gpu::new().on_legacy_stream(),
            };
            let _buffer = gpu.alloc_mib(1);
            let (time_only, with_memory) = if stream == "guessed" {
                (
                    calls_per_span(|| drop(span!("time", memory = false))),
                    calls_per_span(|| drop(span!("memory"))),
                )
            } else {
                (
                    calls_per_span(|| drop(span!("time", stream = gpu.stream, memory = false))),
                    calls_per_span(|| empty(&gpu)),
                )
            };
            let (least, most) = (time_only.0, with_memory.0);
            figure(format_args!(
                "driver calls, {stream} stream: {least:.2}, {most:.2} with memory"
            ));
            for ((average, made, elapsed), limit) in [(time_only, 6.5), (with_memory, 14.5)] {
                assert!(average <= limit + allowance, "{:#?}", made.calls());
                assert_records(made["cuEventRecord"], 2 * i64::from(MEASURED), elapsed);
            }
        })
        .simulated()
        .run();
    }
}

#[apply(case)]
fn a_sampled_out_call_makes_no_driver_call() {
    Scenario::new(|| {
        let gpu = Gpu::new();
        let call = || {
            let _span = span!("rare", stream = gpu.stream, every = 1_000_000);
            empty(&gpu);
        };
        (0..WARM_UP).for_each(|_| call());
        drop(gpu_timed::snapshot());
        assert_eq!(simulator::count(|| (0..MEASURED).for_each(|_| call())).calls(), [].into());
    })
    .simulated()
    .run();
}

/// A call needs events and room until the GPU has finished it, so the runtime grows whenever more
/// calls are pending than ever before. The steady state is a backlog within an earlier one.
#[apply(case)]
fn a_span_allocates_nothing_in_the_steady_state() {
    const SHORT_BACKLOG: u32 = 40;
    /// Its 900 records still fit a stream's queue.
    const LONG_BACKLOG: u32 = 200;
    #[gpu_timed(label = format_args!("layer {layer}"), flops = 1e6)]
    fn labelled(layer: u32) {
        drop(span!("sampled", every = 4));
    }
    fn program(with_gpu: bool) {
        let gpu = with_gpu.then(Gpu::new);
        let _buffer = gpu.as_ref().map(|gpu| gpu.alloc_mib(1));
        let stream = gpu.as_ref().map(|gpu| gpu.stream.clone());
        let allocations_in = |calls: u32| {
            let before = ALLOCATIONS.get();
            for call in 0..calls {
                let _outer = span!("outer", stream = stream);
                labelled(call % 8);
            }
            ALLOCATIONS.get() - before
        };
        let in_short_backlogs = |calls: u32| -> u64 {
            let backlog = |_| {
                // A thread whose journal is full reads it itself, and the reader does allocate.
                drop(gpu_timed::snapshot());
                allocations_in(SHORT_BACKLOG)
            };
            (0..calls / SHORT_BACKLOG).map(backlog).sum()
        };
        assert!(in_short_backlogs(WARM_UP) > 0, "the allocator counts");
        let hold = gpu.as_ref().map(Gpu::hold);
        figure(format_args!(
            "allocations in a first long backlog: {}",
            allocations_in(LONG_BACKLOG)
        ));
        drop(hold);
        in_short_backlogs(WARM_UP);
        assert_eq!(in_short_backlogs(MEASURED), 0);
    }
    Scenario::with(true, program).run();
    Scenario::with(false, program).driver(Driver::Absent).run();
}
