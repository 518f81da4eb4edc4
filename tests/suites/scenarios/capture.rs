//! A graph capture in global mode survives spans, and takes none of their events.

use std::thread;

use cudarc::driver::{CudaGraph, sys};
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, apply, case};

use crate::support::{Figures, empty, kernel, unnamed};

/// Enough calls that finished events are read during them.
const MANY: u64 = 1_500;

fn begin(gpu: &Gpu) {
    gpu.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
}

#[track_caller]
fn end(gpu: &Gpu, kernels: u64) -> CudaGraph {
    let graph = gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0));
    let graph = graph.expect("the capture survives").unwrap();
    let mut nodes = 0;
    // SAFETY: the graph is alive, and a null list asks only for the count.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), std::ptr::null_mut(), &mut nodes) };
    assert_eq!(nodes as u64, kernels);
    graph
}

/// Runs in each memory mode, and with a timeline, since each makes driver calls of its own.
fn run_each_way(program: fn(), check: fn(&Outcome)) {
    for (variable, value) in [
        ("GPU_TIMED_MEMORY", "pool"),
        ("GPU_TIMED_MEMORY", "device"),
        ("GPU_TIMED_OUTPUT", "report.json,timeline.trace.json"),
        ("GPU_TIMED_INTERVAL", "5ms"),
    ] {
        let outcome = Scenario::new(program).env(variable, value).run();
        if outcome.driver.is_simulator() {
            let harm =
                ["captured_timing_events", "broken_captures"].map(|of| outcome.counters()[of]);
            assert_eq!(harm, [0, 0], "{variable}={value}");
        }
        assert_eq!(outcome.report().notes_of("driver_error"), [""; 0], "{variable}={value}");
        check(&outcome);
    }
}

#[apply(case)]
fn calls_on_the_capturing_stream_count_as_captured_and_the_launch_is_timed() {
    let program = || {
        let gpu = Gpu::new();
        kernel(&gpu, 10);
        begin(&gpu);
        (0..3).for_each(|_| kernel(&gpu, 200));
        (0..2).for_each(|_| unnamed(&gpu, 100));
        let graph = end(&gpu, 5);
        let _hold = gpu.hold();
        let _launch = span!("launch", stream = gpu.stream);
        graph.launch().unwrap();
    };
    run_each_way(program, |outcome| {
        let report = outcome.report();
        assert_eq!(report.row("kernel").counts(), (1, vec![("captured", 3)]));
        assert_eq!(report.row("unnamed").counts(), (0, vec![("captured", 2)]));
        assert!(matches!(report.notes_of("captured")[..], [text] if text.contains("launch")));
        outcome.assert_time("launch", report.row("launch").gpu_total(), 800, 5);
    });
}

#[apply(case)]
fn the_first_span_of_a_process_may_be_under_capture() {
    let program = || {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        begin(&gpu);
        kernel(&gpu, 10);
        empty(&other);
        end(&gpu, 1);
    };
    run_each_way(program, |outcome| {
        assert_eq!(outcome.row("kernel").counts(), (0, vec![("captured", 1)]));
        assert_eq!(outcome.row("empty").counts(), (1, vec![]));
    });
}

#[apply(case)]
fn a_guess_keeps_off_the_legacy_stream_while_a_blocking_stream_captures() {
    let program = || {
        let gpu = Gpu::new().on_per_thread_stream();
        begin(&gpu);
        unnamed(&gpu, 10);
        let legacy = gpu.on_legacy_stream();
        thread::spawn(move || empty(&legacy)).join().unwrap();
        end(&gpu, 1);
    };
    run_each_way(program, |outcome| {
        assert_eq!(outcome.row("unnamed").counts(), (0, vec![("captured", 1)]));
        assert_eq!(outcome.row("empty").counts(), (0, vec![("captured", 1)]));
    });
}

#[apply(case)]
fn calls_on_other_streams_and_threads_are_still_timed() {
    let program = || {
        let gpu = Gpu::new();
        let (here, there) = (gpu.on_new_stream(), gpu.on_new_stream());
        let _buffer = gpu.alloc_mib(1);
        (0..10).for_each(|_| empty(&gpu));
        begin(&gpu);
        gpu.spin_us(10);
        (0..MANY).for_each(|_| empty(&here));
        let elsewhere = move || {
            (0..MANY).for_each(|_| empty(&there));
            drop(gpu_timed::snapshot());
        };
        thread::spawn(elsewhere).join().unwrap();
        gpu_timed::report();
        gpu.spin_us(10);
        end(&gpu, 2);
    };
    run_each_way(program, |outcome| {
        assert_eq!(outcome.row("empty").counts(), (10 + 2 * MANY, vec![]));
    });
}

#[apply(case)]
fn a_body_may_begin_or_end_a_capture() {
    #[gpu_timed(stream = gpu.stream)]
    fn begins(gpu: &Gpu) {
        begin(gpu);
        gpu.spin_us(10);
    }
    #[gpu_timed(stream = gpu.stream)]
    fn ends(gpu: &Gpu) {
        end(gpu, 1);
    }
    #[gpu_timed]
    fn begins_under_a_guess(gpu: &Gpu) {
        begin(gpu);
    }
    #[gpu_timed(stream = gpu.stream)]
    fn does_both(gpu: &Gpu) {
        begin(gpu);
        kernel(gpu, 10);
        end(gpu, 1);
    }
    let program = || {
        let gpu = Gpu::new();
        let blocking = gpu.on_per_thread_stream();
        begins_under_a_guess(&blocking);
        end(&blocking, 0);
        begins(&gpu);
        ends(&gpu);
        does_both(&gpu);
    };
    run_each_way(program, |outcome| {
        for name in ["begins_under_a_guess", "begins", "ends", "kernel"] {
            assert_eq!(outcome.row(name).counts(), (0, vec![("captured", 1)]), "{name}");
        }
        assert_eq!(outcome.row("does_both").counts(), (1, vec![]));
    });
}

#[apply(case)]
fn a_span_leaves_the_threads_capture_mode_as_it_was() {
    use sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as THREAD_LOCAL;
    fn exchange(mut mode: sys::CUstreamCaptureMode) -> sys::CUstreamCaptureMode {
        // SAFETY: the pointer is to a mode.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result().unwrap();
        mode
    }
    let program = || {
        let gpu = Gpu::new();
        exchange(THREAD_LOCAL);
        for _ in 0..MANY {
            let _span = span!("checked", stream = gpu.stream);
            assert_eq!(exchange(THREAD_LOCAL), THREAD_LOCAL);
        }
        drop(gpu_timed::snapshot());
        assert_eq!(exchange(THREAD_LOCAL), THREAD_LOCAL);
    };
    run_each_way(program, |outcome| assert_eq!(outcome.row("checked").calls, MANY));
}
