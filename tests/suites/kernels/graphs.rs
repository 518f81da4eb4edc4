//! A replayed node belongs to the spans that it was captured in, and to those around the launch.

use cudarc::driver::sys;
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, Graph, Rows, apply, case};

use crate::support::{Work, assert_kernels, start, traced};

#[gpu_timed(stream = gpu.stream)]
fn attention(gpu: &Gpu) {
    gpu.spin_us(3_000);
}

#[gpu_timed(stream = gpu.stream)]
fn feed_forward(gpu: &Gpu) {
    gpu.spin_us(1_000);
}

fn model(gpu: &Gpu) -> Graph {
    Graph::capture(gpu, || {
        attention(gpu);
        feed_forward(gpu);
    })
}

#[gpu_timed(stream = gpu.stream)]
fn replay(gpu: &Gpu, graph: &Graph) {
    graph.launch(gpu);
}

#[apply(case)]
fn layers_captured_once_gain_the_time_of_ten_replays() {
    let outcome = traced(|| {
        let gpu = start();
        let _all = span!("all", stream = gpu.stream);
        Graph::begin_capture(&gpu);
        attention(&gpu);
        feed_forward(&gpu);
        let instantiating = span!("instantiate");
        let graph = Graph::end_capture(&gpu);
        drop(instantiating);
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
        let graph = Graph::capture(&gpu, || {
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
        let graph = Graph::capture(&gpu, || {
            let _span = span!("nodes", stream = gpu.stream);
            (0..7_000).for_each(|_| gpu.spin_us(1));
        });
        (0..3).for_each(|_| replay(&gpu, &graph));
    })
    .run();
    assert_eq!(["nodes", "replay"].map(|it| outcome.row(it).all().kernels), [21_000; 2]);
}

#[apply(case)]
fn hundreds_of_live_graphs_keep_their_spans_also_when_they_are_destroyed_at_once() {
    let outcome = traced(|| {
        let gpu = start();
        let capture = |_| {
            Graph::capture(&gpu, || {
                let _span = span!("nodes", stream = gpu.stream);
                (0..1_500).for_each(|_| gpu.spin_us(1));
            })
        };
        let graphs = Vec::from_iter((0..200).map(capture));
        graphs.iter().rev().for_each(|graph| replay(&gpu, graph));
        // The graph that ran last is the first to go, and its records have not come.
    })
    .run();
    assert_kernels(&outcome, outcome.row("nodes").own(), 300_000, 300_000);
    assert_eq!(outcome.report().notes_of("kernels_unattributed"), [""; 0]);
}

#[apply(case)]
#[ignore = "takes half a minute in a debug build"]
fn a_node_that_is_forgotten_past_the_limit_gets_a_note() {
    let outcome = traced(|| {
        let gpu = start();
        let first = model(&gpu);
        let capture =
            |_| Graph::capture(&gpu, || (0..10_000).for_each(|_| gpu.spin_dependent_us(0)));
        let _others = Vec::from_iter((0..190).map(capture));
        replay(&gpu, &first);
    })
    .simulated()
    .limit(std::time::Duration::from_secs(600))
    .run();
    assert_kernels(&outcome, outcome.row("replay").own(), 2, 4_000);
    assert!(outcome.report().notes_of("kernels_unattributed")[0].contains("900,000 graph nodes"));
}

#[apply(case)]
fn a_node_that_a_launch_announces_neither_cancels_the_launch_nor_changes_its_owner() {
    let program = || {
        let gpu = start();
        let graph = model(&gpu);
        (0..3).for_each(|_| replay(&gpu, &graph));
    };
    let outcome = traced(program).simulated().env("CUPTI_STAND_IN", "announce_replays=on").run();
    assert_kernels(&outcome, outcome.row("replay").all(), 6, 12_000);
    assert_kernels(&outcome, outcome.row("attention").own(), 3, 9_000);
}
