//! What a trace file is taken to mean, and what is refused.

use std::fs;

use gpu_timed_tests::{
    apply, case,
    replay::{Launched, Trace},
};
use serde_json::json;

use crate::made_up::{EVERYTHING, HEADER, file, trace_file};

#[apply(case)]
fn work_is_added_up_for_each_range_on_its_own_thread() {
    let load = json!({
        "h2d_count": 1, "h2d_bytes": 4096, "h2d_ns": 5000, "syncs": 1, "sync_ns": 30000,
        "memset_count": 1, "memset_bytes": 160, "memset_ns": 1000,
    });
    let layer = json!({
        "kernels": 2, "kernel_ns": 50000, "d2d_count": 1, "d2d_bytes": 1000000, "d2d_ns": 7000,
    });
    let backward = json!({ "kernels": 1, "kernel_ns": 50000 });
    let expected = json!({
        "load": { "calls": 1, "inclusive": load, "self": load },
        "layer": { "calls": 2, "inclusive": layer, "self": layer },
        "backward": { "calls": 1, "inclusive": backward, "self": backward },
    });
    let mut launched: Launched = Trace::read(trace_file(EVERYTHING).path()).unwrap().launched();
    let step = launched.ranges.remove("step").unwrap();
    assert_eq!(launched.ranges, serde_json::from_value(expected).unwrap());
    assert_eq!([step.inclusive.device_ns(), step.own.device_ns()], [65_000, 2_000]);
    assert_eq!([launched.total["kernels"], launched.total["syncs"]], [3, 2]);
    assert_eq!(launched.outside_ranges["sync_ns"], 10_000);
    assert_eq!(launched.launched_earlier.device_ns(), 9_000);
}

#[apply(case)]
fn a_trace_that_a_spreadsheet_saved_reads_the_same() {
    let clean = trace_file(EVERYTHING);
    let text = fs::read_to_string(clean.path()).unwrap();
    let saved =
        format!("\u{feff}{text},,,,,,,,,\n  \n").replace("type", "Type").replace('\n', "\r\n");
    let saved = file(&saved.replace("layer", "\"layer\"").replace(",gemm,", ", gemm ,"));
    let [clean, saved] = [clean, saved].map(|file| Trace::read(file.path()).unwrap().launched());
    assert_eq!(saved, clean);
}

#[apply(case)]
fn a_broken_trace_is_refused_with_the_cause() {
    let step = "range,user,step,0,0,,100,200,,";
    let cases = [
        ("", "no `range` or `api` row"),
        ("range,user,step,0,0,,9,5,,", "line 2: `end_ns` is before `begin_ns`"),
        ("range,user,step,0,0,,0,5,000,,", "line 2: 11 columns, not 10"),
        ("range,user,step,,0,,0,5,,", "line 2: `thread` is empty"),
        ("range,user,step,0,0,,0,5.5,,", "line: 2"),
        ("range,user,step,0,1,,0,5,,", "line 2: no range with one less `depth`"),
        (&format!("{step}\nrange,op,late,0,1,,150,250,,"), "line 3: no range with one less"),
        (&format!("{step}\nrange,op,early,0,0,,0,50,,"), "line 3: a thread's rows must be in"),
        ("api,alloc,cudaMalloc,0,0,,0,5,1,", "line 2: `alloc` is no kind of `api` row"),
        (&format!("{step}\ngpu,h2d,pinned,,,7,0,5,,"), "line 3: `bytes` is empty"),
        (&format!("{step}\ngpu,kernel,gemm<f32>,,,7,0,5,,"), "line 3: a kernel's `name`"),
        (&format!("{step}\ngpu,kernel,gemm,,,7,0,5,4,"), "has the correlation 4"),
    ];
    for (rows, cause) in cases {
        let error = Trace::read(trace_file(rows).path()).unwrap_err();
        assert!(error.contains(".csv: ") && error.contains(cause), "{rows}: {error}");
    }
    let error = Trace::read(file(&HEADER.replace(',', ";")).path()).unwrap_err();
    assert!(error.contains("the first line has no column `type`"), "{error}");
}
