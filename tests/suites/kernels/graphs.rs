//! A replayed node belongs to the spans that it was captured in, and to those around the launch.

use cudarc::driver::{result, sys};
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, Rows, apply, case};

use crate::support::{Work, assert_kernels, start, traced};

struct Executable(sys::CUgraphExec);

impl Executable {
    /// The captured graph is destroyed as soon as it has been instantiated.
    fn capture(gpu: &Gpu, work: impl FnOnce()) -> Self {
        gpu.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        work();
        let _span = span!("instantiate");
        // SAFETY: the stream is capturing, and the graph is not used after it is destroyed.
        unsafe {
            let graph = result::stream::end_capture(gpu.stream.cu_stream()).unwrap();
            let executable = result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0));
            result::graph::destroy(graph).unwrap();
            Self(executable.unwrap())
        }
    }

    fn launch(&self, gpu: &Gpu) {
        // SAFETY: the graph and the stream are alive.
        unsafe { result::graph::launch(self.0, gpu.stream.cu_stream()) }.unwrap();
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: the graph is this value's own.
        unsafe { result::graph::exec_destroy(self.0) }.unwrap();
    }
}

#[gpu_timed(stream = gpu.stream)]
fn attention(gpu: &Gpu) {
    gpu.spin_us(3_000);
}

#[gpu_timed(stream = gpu.stream)]
fn feed_forward(gpu: &Gpu) {
    gpu.spin_us(1_000);
}

fn model(gpu: &Gpu) -> Executable {
    Executable::capture(gpu, || {
        attention(gpu);
        feed_forward(gpu);
    })
}

#[gpu_timed(stream = gpu.stream)]
fn replay(gpu: &Gpu, graph: &Executable) {
    graph.launch(gpu);
}

#[apply(case)]
fn layers_captured_once_gain_the_time_of_ten_replays() {
    let outcome = traced(|| {
        let gpu = start();
        let _all = span!("all", stream = gpu.stream);
        let graph = model(&gpu);
        (0..10).for_each(|_| replay(&gpu, &graph));
        // The executable graph goes too, before any record has come.
    })
    .run();
    assert_kernels(&outcome, outcome.row("attention").own(), 10, 30_000);
    assert_kernels(&outcome, outcome.row("feed_forward").own(), 10, 10_000);
    assert_kernels(&outcome, outcome.row("replay").all(), 20, 40_000);
    assert_kernels(&outcome, outcome.row("replay").own(), 0, 0);
    assert_kernels(&outcome, outcome.row("all").all(), 20, 40_000);
    assert_kernels(&outcome, outcome.row("instantiate").all(), 0, 0);
    assert_eq!(outcome.row("attention").untimed["captured"], 1);
    assert_eq!(outcome.report().notes_of("kernels_missing"), [""; 0]);
    let ms = ["attention", "feed_forward", "replay"]
        .map(|it| outcome.row(it).all().kernel_ns as f64 / 1e6);
    outcome.figure(format_args!("two layers and their ten replays: {ms:.3?} ms"));
}

#[apply(case)]
fn captured_rows_come_back_after_a_reset() {
    let outcome = traced(|| {
        let gpu = start();
        let graph = model(&gpu);
        replay(&gpu, &graph);
        gpu_timed::reset();
        (0..2).for_each(|_| graph.launch(&gpu));
    })
    .run();
    let report = outcome.report();
    let row = report.functions.iter().find(|row| row.name.ends_with("attention")).unwrap();
    assert_eq!(row.calls, 0);
    assert_kernels(&outcome, row.all(), 2, 6_000);
    assert_kernels(&outcome, report.outside_spans.unwrap(), 0, 0);
    assert!(outcome.stderr.contains("feed_forward"));
}

#[apply(case)]
fn a_graph_from_before_the_start_goes_to_the_launching_span() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        gpu.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        gpu.spin_us(2_000);
        let graph = gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
        let _span = span!("launch", stream = gpu.stream);
        (0..3).for_each(|_| graph.launch().unwrap());
    })
    .run();
    assert_kernels(&outcome, outcome.row("launch").own(), 3, 6_000);
}

#[apply(case)]
fn a_capture_survives_the_start_of_the_mode_and_a_report() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        let graph = Executable::capture(&gpu, || {
            attention(&gpu);
            drop(gpu_timed::snapshot());
        });
        replay(&gpu, &graph);
    })
    .run();
    assert_kernels(&outcome, outcome.row("attention").all(), 1, 3_000);
}

#[apply(case)]
fn a_replay_whose_records_fill_several_buffers_keeps_its_spans() {
    let outcome = traced(|| {
        let gpu = start();
        let graph = Executable::capture(&gpu, || {
            let _span = span!("nodes", stream = gpu.stream);
            (0..7_000).for_each(|_| gpu.spin_us(1));
        });
        (0..3).for_each(|_| replay(&gpu, &graph));
    })
    .run();
    assert_eq!(["nodes", "replay"].map(|it| outcome.row(it).all().kernels), [21_000; 2]);
}
