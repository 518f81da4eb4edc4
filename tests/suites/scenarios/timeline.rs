//! The timeline: a track for each thread and stream, on one clock, of bounded size.

use std::{collections::BTreeSet, thread, time::Duration};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, MIB, Outcome, Scenario, Setting, apply, case, simulator};
use serde_json::Value;

use crate::support::{Figures, empty, kernel};

/// In microseconds.
#[derive(Clone, Copy, Debug)]
struct Slice {
    track: u64,
    start: f64,
    end: f64,
}

fn traced(program: fn()) -> Scenario {
    Scenario::new(program).env("GPU_TIMED_OUTPUT", "report.json,timeline.trace.json")
}

fn events(outcome: &Outcome, phase: &str) -> Vec<Value> {
    let Value::Array(mut events) = outcome.json("timeline.trace.json")["traceEvents"].take() else {
        panic!("no list of events")
    };
    events.retain(|event| event["ph"] == phase);
    events
}

/// The slices of one function on the `"host"` or the `"gpu"`, earliest first.
fn slices(outcome: &Outcome, name: &str, clock: &str) -> Vec<Slice> {
    let wanted =
        |event: &&Value| event["cat"] == clock && event["name"].as_str().unwrap().ends_with(name);
    let slice = |event: &Value| {
        let [start, length] = ["ts", "dur"].map(|field| event[field].as_f64().unwrap());
        Slice { track: event["tid"].as_u64().unwrap(), start, end: start + length }
    };
    let mut slices: Vec<Slice> = events(outcome, "X").iter().filter(wanted).map(slice).collect();
    slices.sort_by(|a, b| a.start.total_cmp(&b.start));
    slices
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[apply(case)]
fn each_thread_and_stream_has_a_track_and_memory_has_a_counter() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        let streams = [gpu.on_new_stream(), gpu.on_legacy_stream(), gpu];
        let _buffer = streams[0].alloc_mib(12);
        let work = || streams.iter().for_each(|gpu| kernel(gpu, 100));
        work();
        let worker = thread::Builder::new().name("loader".to_owned());
        thread::scope(|scope| worker.spawn_scoped(scope, work).unwrap().join().unwrap());
    })
    .run();
    let tracks = |clock| {
        let slices = slices(&outcome, "kernel", clock);
        assert_eq!(slices.len(), 6);
        slices.iter().map(|slice| slice.track).collect::<BTreeSet<u64>>()
    };
    let (threads, streams) = (tracks("host"), tracks("gpu"));
    assert!(threads.len() == 2 && streams.len() == 3 && threads.is_disjoint(&streams));
    assert!(events(&outcome, "M").iter().any(|event| event.to_string().contains("loader")));
    let samples = events(&outcome, "C");
    assert!(!samples.is_empty() && samples.iter().all(|it| it["args"]["bytes"] == 12 * MIB));
}

#[apply(case)]
fn work_on_an_idle_stream_starts_while_its_call_is_on_the_host() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        for _ in 0..41 {
            kernel(&gpu, 200);
            gpu.synchronize();
            thread::sleep(Duration::from_millis(3));
        }
    })
    .run();
    let (host, gpu) = (slices(&outcome, "kernel", "host"), slices(&outcome, "kernel", "gpu"));
    assert_eq!((host.len(), gpu.len()), (41, 41));
    // The median, since a thread that loses its core between two clock readings skews a few.
    let lag = median(host.iter().zip(&gpu).map(|(host, gpu)| gpu.start - host.start));
    outcome.figure(format_args!("timeline: an idle stream starts {lag:+.1} µs after the host"));
    assert!(lag.abs() < 50.0);
}

#[apply(case)]
fn queued_work_appears_when_it_ran_and_not_when_it_was_launched() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        kernel(&gpu, 400_000);
        empty(&gpu);
    })
    .run();
    let (long, queued) =
        (slices(&outcome, "kernel", "gpu")[0], slices(&outcome, "empty", "gpu")[0]);
    assert!((queued.start - long.end).abs() < 1_000.0, "{long:?} {queued:?}");
    assert!(slices(&outcome, "empty", "host")[0].end < queued.start);
}

#[apply(case)]
fn slices_are_placed_to_microseconds_an_hour_into_the_run() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        empty(&gpu);
        simulator::set(Setting::Jump(Duration::from_secs(3_600)));
        thread::sleep(Duration::from_millis(300));
        gpu.spin_us(400_000);
        (0..101).for_each(|_| kernel(&gpu, 37));
    })
    .simulated()
    .run();
    let slices = slices(&outcome, "kernel", "gpu");
    let mut errors: Vec<f64> =
        slices.windows(2).map(|pair| (pair[1].start - pair[0].start - 37.0).abs()).collect();
    errors.sort_by(f64::total_cmp);
    // The host's clock did not jump, so the runtime pulls the two together at each new anchor.
    let error = errors[94];
    outcome.figure(format_args!("timeline an hour in: 95% of slices within {error:.2} µs"));
    assert!(errors.len() == 100 && error < 2.0, "{errors:?}");
}

#[apply(case)]
fn a_long_timeline_keeps_the_newest_slices_and_says_what_it_dropped() {
    const CALLS: u64 = 120_000;
    let outcome = traced(|| {
        let gpu = Gpu::new();
        drop(span!("first", stream = gpu.stream));
        (2..CALLS).for_each(|_| drop(span!("middle", stream = gpu.stream, memory = false)));
        drop(span!("last", stream = gpu.stream));
    })
    .run();
    let text = outcome.file("timeline.trace.json");
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Summary {
        other_data: Value,
    }
    let summary: Summary = serde_json::from_str(&text).unwrap();
    let dropped = summary.other_data["dropped_slices"].as_u64().unwrap();
    let count = |name: &str| text.matches(&format!("\"{name}\"")).count() as u64;
    assert!(dropped > 0);
    assert_eq!([count("first"), count("last"), count("X") + dropped], [0, 2, 2 * CALLS]);
    assert_eq!(outcome.row("middle").counts(), (CALLS - 2, vec![]));
}

#[apply(case)]
fn calls_that_follow_each_other_share_one_anchor_on_one_stream() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        (0..60).for_each(|_| kernel(&gpu, 10));
    })
    .simulated()
    .run();
    crate::support::assert_records(outcome.counters()["cuEventRecord"], 120, outcome.elapsed);
    assert_eq!(outcome.counters()["cuStreamCreate"], 2, "the program's, and the anchors'");
}
