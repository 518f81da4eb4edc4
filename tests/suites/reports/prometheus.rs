//! Prometheus's text format.

use std::{fs::File, process::Command};

use gpu_timed_tests::{Scenario, apply, case};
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

#[apply(case)]
fn a_site_that_has_not_run_starts_at_zero_in_the_series_that_it_will_have() {
    let idle = json!({ "calls": 0, "device": null, "gpu": null, "host": null });
    let [before, after] = [gpu_row("rare", &[MS]).with(idle), gpu_row("rare", &[MS])]
        .map(|rare| metrics(report(&[gpu_row("step", &[MS]), rare])));
    for (name, value) in [("calls_total", "1"), ("gpu_seconds_total", "0.001")] {
        let series = format!("{name}{{function=\"rare\",device=\"0\"}}");
        assert_has(&before, &[&format!("{series} 0")]);
        assert_has(&after, &[&format!("{series} {value}")]);
    }
}

/// Two workers, of 3 and 50 calls, each with a file of its own in one folder.
fn two_workers(desk: &Desk) {
    for calls in [3, 50] {
        let worker = Scenario::with(calls, |calls: u32| {
            (0..calls).for_each(|_| drop(gpu_timed::span!("step")))
        });
        worker.simulated().env("GPU_TIMED_OUTPUT", desk.path("app-{pid}.prom")).run();
    }
}

#[apply(case)]
fn each_files_series_carry_its_name() {
    let desk = Desk::new();
    two_workers(&desk);
    for file in desk.list("") {
        let label = format!("output=\"{}\"", file.file_stem().unwrap().display());
        let text = std::fs::read_to_string(file).unwrap();
        assert!(text.lines().all(|line| line.starts_with('#') || line.contains(&label)), "{text}");
    }
}

#[apply(case)]
#[ignore = "needs node_exporter"]
fn node_exporter_serves_the_series_of_every_file() {
    let desk = Desk::new();
    two_workers(&desk);
    let mut exporter = Command::new("prometheus-node-exporter");
    exporter.args([
        "--collector.disable-defaults",
        "--collector.textfile",
        "--web.listen-address=127.0.0.1:0",
    ]);
    exporter.arg("--collector.textfile.directory").arg(desk.path(""));
    let (_server, address) = crate::live::Server::start(exporter);
    let page = crate::live::get(&address, "/metrics");
    let counts = page
        .lines()
        .filter(|line| line.starts_with("gpu_timed_calls_total{") && !line.ends_with(" 0"));
    let mut counts = Vec::from_iter(counts.map(|line| line.rsplit(' ').next().unwrap()));
    counts.sort_unstable();
    assert!(counts == ["3", "50"] && page.contains("node_textfile_scrape_error 0"), "{page}");
}
