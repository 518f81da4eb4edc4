//! The timeline has each kernel and copy on its stream, with an arrow from the span that launched it.

use std::{fs, thread};

use gpu_timed::span;
use gpu_timed_tests::{apply, case, figure, peak_resident_bytes};
use serde_json::Value;

use crate::support::{kernel, start, traced};

fn edges(slice: &Value) -> (f64, f64) {
    let start = slice["ts"].as_f64().unwrap();
    (start, start + slice["dur"].as_f64().unwrap())
}

#[apply(case)]
fn each_kernel_is_on_the_hosts_clock_and_is_linked_to_the_thread_that_launched_it() {
    let program = || {
        let gpu = start();
        thread::scope(|scope| {
            for (name, us) in [("short", 1_000), ("long", 3_000)] {
                let gpu = gpu.on_new_stream();
                let work = move || (0..3).for_each(|_| kernel(&gpu, us));
                thread::Builder::new().name(name.into()).spawn_scoped(scope, work).unwrap();
            }
        });
        gpu.context().synchronize().unwrap();
        let _span = span!("upload", stream = gpu.stream);
        gpu.stream.clone_htod(&[0_u8; 64]).unwrap();
    };
    let outcome = traced(program).env("GPU_TIMED_OUTPUT", "a.trace.json").run();
    let trace = outcome.json("a.trace.json");
    let events = trace["traceEvents"].as_array().unwrap();
    let all =
        |key: &'static str, value: &'static str| events.iter().filter(move |it| it[key] == value);
    let track = |event: &Value| {
        let name = all("name", "thread_name").find(|it| it["tid"] == event["tid"]).unwrap();
        name["args"]["name"].as_str().unwrap()
    };

    let all_ended = edges(all("cat", "host").find(|it| it["name"] == "upload").unwrap()).0;
    assert_eq!(all("cat", "kernel").count(), 6);
    for work in all("cat", "kernel") {
        let (start, end) = edges(work);
        assert!(work["name"] == "spin" && track(work).starts_with("GPU 0 kernels, stream"));
        assert!(work["args"]["span"].as_str().unwrap().ends_with("::kernel"));

        let head =
            all("ph", "f").find(|it| it["tid"] == work["tid"] && it["ts"] == work["ts"]).unwrap();
        let tail = all("ph", "s").find(|it| it["id"] == head["id"]).unwrap();
        assert!(track(tail).contains(if end - start > 2_000.0 { "long" } else { "short" }));
        let at = tail["ts"].as_f64().unwrap();
        assert!(at < start + 50.0 && end < all_ended + 50.0, "{work} after {tail}");
        let holds = |span: &Value| {
            span["tid"] == tail["tid"] && (edges(span).0..=edges(span).1).contains(&at)
        };
        assert!(all("cat", "host").any(holds), "{tail}");
    }
    let copy = all("cat", "copy").next().unwrap();
    assert_eq!(copy["name"], "copy to device");
    assert_eq!(copy["args"], serde_json::json!({ "span": "upload", "bytes": 64 }));
}

#[apply(case)]
fn writing_a_timeline_takes_less_memory_than_its_file() {
    let program = || {
        let gpu = start();
        let _in_use = gpu.alloc_mib(1);
        (0..100_000).for_each(|_| kernel(&gpu, 0));
        let before = peak_resident_bytes();
        gpu_timed::report();
        let [taken, size] =
            [peak_resident_bytes() - before, fs::metadata("a.trace.json").unwrap().len()];
        figure(format_args!("writing a trace of {} MiB took {} MiB", size >> 20, taken >> 20));
        assert!(taken < size);
    };
    traced(program).simulated().env("GPU_TIMED_OUTPUT", "a.trace.json").run();
}
