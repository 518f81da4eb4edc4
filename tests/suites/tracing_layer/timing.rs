//! Spans that are used as `tracing` means them to be.

use std::{
    sync::{Arc, Barrier},
    task::{Context, Poll, Waker},
    thread,
};

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, report::StreamChoice};
use gpu_timed_tests::{Driver, Gpu, MIB, Rows, Scenario, apply, case};
use tracing::{Instrument, trace_span};

use crate::{gpu_ns, install_layer, paths, untimed};

#[apply(case)]
fn a_span_made_once_is_timed_on_each_entry() {
    let outcome = Scenario::new(|| {
        install_layer();
        let span = trace_span!(target: "model::llama", "attn");
        let _never_entered = trace_span!("idle");
        let gpu = Gpu::new();
        gpu_timed::set_default_stream(&gpu.stream);
        let _hold = gpu.hold();
        for _ in 0..3 {
            span.in_scope(|| {
                let _scores = gpu.alloc_mib(8);
                gpu.spin_us(400);
            });
            gpu.spin_us(5_000);
        }
    })
    .run();
    let report = outcome.report();
    let row = report.row("attn");
    assert_eq!((row.name.as_str(), row.calls), ("model::llama::attn", 3));
    assert_eq!((row.file.as_str(), row.stream), (file!(), Some(StreamChoice::Default)));
    assert_eq!(row.memory.as_ref().map(|memory| memory.growth_bytes), Some(8 * MIB));
    outcome.assert_time("attn", gpu_ns(row), 1_200, 3);
    assert!(report.rows("idle").is_empty());
}

#[apply(case)]
fn spans_and_attributes_nest_both_ways() {
    #[gpu_timed(stream = stream)]
    fn step(stream: &Arc<CudaStream>, gpu: &Gpu) {
        gpu.on(stream.clone()).spin_us(100);
        let _block = trace_span!("block").entered();
        gpu.spin_us(300);
        kernel(gpu);
    }

    #[gpu_timed]
    fn kernel(gpu: &Gpu) {
        gpu.spin_us(600);
    }

    let outcome = Scenario::new(|| {
        install_layer();
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        step(&gpu.stream, &gpu);
    })
    .run();
    let report = outcome.report();
    assert_eq!(paths(&report), ["step x1", "step/block x1", "step/block/kernel x1"]);
    for (name, total_us, self_us) in [("step", 1_000, 100), ("block", 900, 300)] {
        let times = report.row(name).gpu.as_ref().expect("a GPU time");
        outcome.assert_time(name, times.total_ns, total_us, 3);
        outcome.assert_time(name, times.self_ns, self_us, 3);
    }
    assert_eq!(report.row("block").stream, Some(StreamChoice::Inherited));
    assert_eq!(report.row("kernel").stream, Some(StreamChoice::Inherited));
}

#[apply(case)]
fn with_no_stream_named_the_guess_is_marked() {
    let outcome = Scenario::new(|| {
        install_layer();
        // candle's stream, which the legacy stream waits for.
        let gpu = Gpu::new().on_per_thread_stream();
        let _hold = gpu.hold();
        trace_span!("mlp").in_scope(|| gpu.spin_us(700));
    })
    .run();
    let report = outcome.report();
    assert_eq!(report.row("mlp").stream, Some(StreamChoice::Guessed));
    outcome.assert_time("mlp", gpu_ns(report.row("mlp")), 700, 1);
    assert_eq!(report.notes_of("guessed_stream").len(), 1);
}

#[apply(case)]
fn a_span_entered_inside_itself_counts_its_time_once() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, span) = (Gpu::new(), trace_span!("layer"));
        gpu_timed::set_default_stream(&gpu.stream);
        let _hold = gpu.hold();
        span.in_scope(|| {
            span.in_scope(|| gpu.spin_us(200));
            gpu.spin_us(500);
        });
    })
    .run();
    let row = outcome.row("layer");
    assert_eq!(row.calls, 2);
    outcome.assert_time("layer", gpu_ns(&row), 700, 2);
    outcome.assert_time("the inner entry", row.gpu.expect("a GPU time").min_ns, 200, 1);
}

#[apply(case)]
fn threads_that_share_a_span_each_get_their_own_time() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, span, all_inside) = (Gpu::new(), trace_span!("shared"), Barrier::new(3));
        let _hold = gpu.hold();
        let work = |us: u64| {
            let gpu = gpu.on_new_stream();
            gpu_timed::set_default_stream(&gpu.stream);
            let _entered = span.enter();
            all_inside.wait();
            gpu.spin_us(us);
        };
        thread::scope(|scope| {
            for us in [300, 600, 900] {
                scope.spawn(move || work(us));
            }
        });
    })
    .simulated()
    .run();
    let report = outcome.report();
    assert_eq!(paths(&report), ["shared x3"]);
    let times = report.row("shared").gpu.as_ref().expect("a GPU time");
    outcome.assert_time("all", times.total_ns, 1_800, 3);
    outcome.assert_time("the shortest", times.min_ns, 300, 1);
    outcome.assert_time("the longest", times.max_ns, 900, 1);
}

#[apply(case)]
fn an_instrumented_future_makes_a_call_for_each_poll() {
    let outcome = Scenario::new(|| {
        install_layer();
        let gpu = Gpu::new();
        gpu_timed::set_default_stream(&gpu.stream);
        let _hold = gpu.hold();
        let work = std::future::poll_fn(|_| {
            gpu.spin_us(250);
            Poll::<()>::Pending
        });
        let mut request = Box::pin(work.instrument(trace_span!("request")));
        for _ in 0..2 {
            assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            gpu.spin_us(4_000);
        }
    })
    .run();
    let row = outcome.row("request");
    assert_eq!(row.calls, 3, "two polls, and the drop");
    outcome.assert_time("request", gpu_ns(&row), 500, 2);
}

#[apply(case)]
fn without_a_driver_spans_get_host_times_and_the_filter_applies() {
    let outcome = Scenario::new(|| {
        install_layer();
        let _outer = trace_span!(target: "model", "block").entered();
        let _hidden = trace_span!(target: "model", "linear").entered();
        let _inner = trace_span!(target: "", "norm").entered();
    })
    .driver(Driver::Absent)
    .env("GPU_TIMED_FILTER", "-*::linear")
    .run();
    let report = outcome.report();
    assert_eq!(paths(&report), ["block x1", "block/norm x1"]);
    let row = report.row("norm");
    assert_eq!((row.name.as_str(), untimed(row)), ("norm", vec![("no_device", 1)]));
    assert_eq!(row.host.as_ref().map(|host| host.count), Some(1));
}

#[apply(case)]
fn an_entry_made_while_recording_is_off_ends_no_other() {
    let outcome = Scenario::new(|| {
        install_layer();
        let (gpu, span) = (Gpu::new(), trace_span!("layer"));
        gpu_timed::set_default_stream(&gpu.stream);
        let _hold = gpu.hold();
        let _outer = span.enter();
        gpu_timed::set_enabled(false);
        let inner = span.enter();
        gpu_timed::set_enabled(true);
        drop(inner);
        gpu.spin_us(800);
    })
    .run();
    let row = outcome.row("layer");
    assert_eq!(row.calls, 1);
    outcome.assert_time("layer", gpu_ns(&row), 800, 1);
}
