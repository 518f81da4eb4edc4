//! GPU times of kernels of known length, for each way of choosing the stream.

use std::{sync::Arc, thread, time::Duration};

use cudarc::driver::{CudaSlice, CudaStream};
use gpu_timed::{Stream, StreamSource, gpu_timed, report::StreamChoice, span};
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case, simulator};

use crate::support::{Figures, empty, kernel, unnamed};

const LENGTHS_US: [u64; 4] = [400, 200, 900, 500];

struct Model(Gpu);

impl StreamSource for Model {
    fn gpu_stream(&self) -> Option<Stream> {
        self.0.stream.gpu_stream()
    }
}

impl Model {
    #[gpu_timed(name = "subject")]
    fn forward(&self, us: u64) {
        self.0.spin_us(us);
    }
}

#[gpu_timed(name = "subject")]
fn with_arc(stream: &Arc<CudaStream>, gpu: &Gpu, us: u64) {
    gpu.on(stream.clone()).spin_us(us);
}

#[gpu_timed(name = "subject")]
fn with_bare(stream: &CudaStream, gpu: &Gpu, us: u64) {
    assert_eq!(stream, &*gpu.stream);
    gpu.spin_us(us);
}

#[gpu_timed(name = "subject")]
fn with_buffer(buffer: &CudaSlice<u8>, gpu: &Gpu, us: u64) {
    gpu.on(buffer.stream().clone()).spin_us(us);
}

#[gpu_timed(name = "subject")]
fn with_nothing(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

fn with_option(stream: &impl StreamSource, gpu: &Gpu, us: u64) {
    let _span = span!("subject", stream = stream);
    gpu.spin_us(us);
}

fn call_by(way: &str, gpu: &Gpu, us: u64) {
    match way {
        "option" => with_option(&gpu.stream, gpu, us),
        "option, legacy" => {
            with_option(&gpu.on_legacy_stream().stream, &gpu.on_legacy_stream(), us)
        }
        "option, per-thread" => {
            with_option(&gpu.on_per_thread_stream().stream, &gpu.on_per_thread_stream(), us);
        }
        "raw handles" => {
            let (stream, context) = (gpu.stream.cu_stream(), gpu.context().cu_ctx());
            // SAFETY: `gpu` outlives the span, and its context is a primary one.
            with_option(&unsafe { Stream::from_raw(stream.cast(), context.cast()) }, gpu, us);
        }
        "Arc argument" => with_arc(&gpu.stream, gpu, us),
        "bare argument" => with_bare(&gpu.stream, gpu, us),
        "buffer argument" => with_buffer(&gpu.alloc_mib(1), gpu, us),
        "self" => Model(gpu.clone()).forward(us),
        "enclosing span" => {
            let _outer = span!("outer", stream = gpu.stream);
            with_nothing(gpu, us);
        }
        "default" => {
            gpu_timed::set_default_stream(&gpu.stream);
            with_nothing(gpu, us);
        }
        "guess, named earlier" => {
            empty(gpu);
            with_nothing(gpu, us);
        }
        "guess, legacy" => with_nothing(&gpu.on_legacy_stream(), us),
        _ => unreachable!("{way}"),
    }
}

#[apply(case)]
fn every_way_of_choosing_a_stream_gives_true_times_without_waiting() {
    for (way, choice) in [
        ("option", StreamChoice::Explicit),
        ("option, legacy", StreamChoice::Explicit),
        ("option, per-thread", StreamChoice::Explicit),
        ("raw handles", StreamChoice::Explicit),
        ("Arc argument", StreamChoice::Argument),
        ("bare argument", StreamChoice::Argument),
        ("buffer argument", StreamChoice::Argument),
        ("self", StreamChoice::Argument),
        ("enclosing span", StreamChoice::Inherited),
        ("default", StreamChoice::Default),
        ("guess, named earlier", StreamChoice::Guessed),
        ("guess, legacy", StreamChoice::Guessed),
    ] {
        let outcome = Scenario::with(way.to_owned(), |way| {
            let gpu = Gpu::new();
            let _holds = (gpu.hold(), gpu.on_legacy_stream().hold());
            LENGTHS_US.iter().cycle().take(40).for_each(|&us| call_by(&way, &gpu, us));
        })
        .run();
        let report = outcome.report();
        let row = report.row("subject");
        assert_eq!((row.stream, row.device), (Some(choice), Some(0)), "{way}");
        assert_eq!((row.counts(), row.host_count()), ((40, vec![]), 40), "{way}");
        let gpu = row.gpu.as_ref().unwrap();
        let errors = [
            outcome.assert_time(way, gpu.total_ns, 20_000, 40),
            outcome.assert_time(way, gpu.self_ns, 20_000, 40),
            outcome.assert_time(way, gpu.mean_ns, 500, 1),
            outcome.assert_time(way, gpu.min_ns, 200, 1),
            outcome.assert_time(way, gpu.max_ns, 900, 1),
        ];
        let worst = errors.into_iter().fold(0.0, f64::max) * 100.0;
        outcome.figure(format_args!("stream by {way}: worst error {worst:.2}%"));
        let guess_notes = report.notes_of("guessed_stream").len();
        assert_eq!(guess_notes, usize::from(choice == StreamChoice::Guessed), "{way}");
        if outcome.driver.is_simulator() {
            assert_eq!(outcome.counters()["synchronisations"], 0, "{way}");
        }
    }
}

#[apply(case)]
fn times_hold_while_the_host_blocks_on_a_full_queue() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        gpu.spin_us(400_000);
        (0..800).for_each(|_| kernel(&gpu, 1_000));
        if simulator::is_present() {
            assert!(simulator::counters()["full_queue_waits"] > 0);
        }
    })
    .run();
    let error = outcome.assert_time("total", outcome.row("kernel").gpu_total(), 800_000, 800);
    outcome.figure(format_args!("800 kernels behind a full queue: error {:.4}%", error * 100.0));
}

#[apply(case)]
fn percentiles_are_within_one_percent() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        (1..=200).for_each(|rank| kernel(&gpu, 400 + (rank * 77 % 200 + 1)));
    })
    .run();
    let gpu = outcome.row("kernel").gpu.unwrap();
    outcome.assert_time("p50", gpu.p50_ns, 500, 1);
    outcome.assert_time("p95", gpu.p95_ns, 590, 1);
    outcome.assert_time("p99", gpu.p99_ns, 598, 1);
}

#[apply(case)]
fn self_time_leaves_out_children_on_the_same_stream_only() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        let _holds = (gpu.hold(), other.hold());
        for _ in 0..10 {
            let _parent = span!("parent", stream = gpu.stream);
            gpu.spin_us(300);
            unnamed(&gpu, 500);
            let _aside = span!("aside", stream = other.stream);
            other.spin_us(2_000);
            kernel(&gpu, 200);
        }
    })
    .run();
    for (name, total_us, self_us) in [("parent", 10_000, 3_000), ("aside", 20_000, 20_000)] {
        let gpu = outcome.row(name).gpu.unwrap();
        outcome.assert_time(name, gpu.total_ns, total_us, 30);
        outcome.assert_time(name, gpu.self_ns, self_us, 30);
    }
    let report = outcome.report();
    let name = |node: usize| report.functions[report.tree[node].function].name.as_str();
    let leaf = (0..report.tree.len()).find(|&node| name(node).ends_with("kernel")).unwrap();
    let path: Vec<&str> =
        std::iter::successors(report.tree[leaf].parent, |&node| report.tree[node].parent)
            .map(name)
            .collect();
    assert_eq!((path, report.tree[leaf].calls), (vec!["aside", "parent"], 10));
}

#[apply(case)]
fn time_that_the_stream_sat_idle_is_included() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _span = span!("waiting", stream = gpu.stream);
        thread::sleep(Duration::from_millis(20));
    })
    .run();
    let row = outcome.row("waiting");
    assert!(row.gpu_total() >= 19_900_000 && row.host.unwrap().total_ns >= 19_900_000);
}
