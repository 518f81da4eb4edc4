//! Prometheus's text format.

use std::{fs::File, process::Command};

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, Printed};
use crate::hostile::hostile_report;
use crate::made_up::{Edit, MIB, MS, US, gpu_row, host_row, memory, report};

fn metrics(report: Value) -> String {
    serde_json::from_value::<gpu_timed::Report>(report).unwrap().to_prometheus()
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(
            text.lines().any(|found| found.strip_prefix("gpu_timed_") == Some(line)),
            "{line}:\n{text}"
        );
    }
}

fn full_report() -> Value {
    let launched = json!({ "kernels": 7, "kernel_ns": 2 * MS, "h2d_bytes": 512, "syncs": 1 });
    let step = gpu_row("step", &[5 * US, MS, 400 * MS, 60_000 * MS]).with(memory("pool", MIB, 64)).with(json!({
        "calls": 9, "untimed": { "sampled_out": 3, "unfinished": 2 },
        "self_launched": launched, "flops": { "amount": 1e6, "ns": 5 }, "bytes": { "amount": 8, "ns": 5 },
    }));
    report(&[step, host_row("load", &[MS])]).with(json!({ "outside_spans": { "kernels": 3 } }))
}

#[apply(case)]
fn counters_histograms_and_gauges_hold_what_was_measured() {
    let text = metrics(full_report());
    assert_has(
        &text,
        &[
            r#"calls_total{function="step",device="0"} 7"#,
            r#"unfinished_calls{function="step",device="0"} 2"#,
            r#"untimed_calls_total{function="step",device="0",reason="sampled_out"} 3"#,
            r#"gpu_seconds_total{function="step",device="0"} 60.401005"#,
            r#"gpu_call_seconds_bucket{function="step",device="0",le="0.00001"} 1"#,
            r#"gpu_call_seconds_bucket{function="step",device="0",le="0.001"} 2"#,
            r#"gpu_call_seconds_bucket{function="step",device="0",le="0.2"} 2"#,
            r#"gpu_call_seconds_bucket{function="step",device="0",le="10"} 3"#,
            r#"gpu_call_seconds_bucket{function="step",device="0",le="+Inf"} 4"#,
            r#"host_call_seconds_count{function="load"} 1"#,
            r#"memory_peak_bytes{function="step",device="0",source="pool"} 1048576"#,
            r#"kernel_seconds_total{function="step",device="0"} 0.002"#,
            r#"transfer_bytes_total{function="step",device="0",kind="h2d"} 512"#,
            r#"kernels_total{function="(outside spans)"} 3"#,
        ],
    );
    assert!(
        !text.contains(r#"gpu_seconds_total{function="load""#) && !text.contains("reason=\"unf")
    );
    assert_eq!(
        Desk::new().save("a.json", &full_report()).stdout("show a.json --format prom"),
        text
    );
    assert_eq!(metrics(report(&[])), "");
}

fn look_alikes() -> Value {
    let row = |changes: Value| gpu_row("step", &[MS]).with(changes);
    let twin = |line: u32, calls: u64| row(json!({ "name": "twin", "line": line, "calls": calls }));
    let labels = [json!(null), json!(""), json!("a\"\\\n} 1\u{1b}")];
    let mut rows = Vec::from_iter(labels.map(|label| row(json!({ "label": label }))));
    rows.extend([twin(10, 1), twin(20, 0)]);
    report(&rows).on_rank(3)
}

#[apply(case)]
fn labels_stay_text_and_no_series_comes_twice() {
    assert_has(
        &metrics(look_alikes()),
        &[
            r#"calls_total{function="step",device="0",rank="3"} 2"#,
            r#"calls_total{function="step",label="a\"\\\n} 1\\u{1b}",device="0",rank="3"} 1"#,
            r#"calls_total{function="twin",device="0",rank="3",site="src/main.rs:10"} 1"#,
        ],
    );
}

#[apply(case)]
#[ignore = "needs promtool"]
fn promtool_accepts_the_text_without_a_remark() {
    let check = |text: String| {
        let desk = Desk::new();
        let file = File::open(desk.write("a.prom", text).path("a.prom")).unwrap();
        let output = Command::new("promtool").args(["check", "metrics"]).stdin(file).output();
        Printed::from(output.expect("promtool is installed"))
    };
    for report in [full_report(), look_alikes(), hostile_report()] {
        let printed = check(metrics(report));
        assert_eq!((printed.code, printed.stderr.as_str()), (Some(0), ""));
    }
    assert_ne!(check(metrics(full_report()).replace("\"step\"", "step")).code, Some(0));
}
