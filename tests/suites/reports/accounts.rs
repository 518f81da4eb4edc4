//! What the report says of a device's time and memory, and of a job's ranks, on chosen figures.

use gpu_timed::Report;
use gpu_timed_tests::{apply, case};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::desk::{Desk, assert_omits, lines_of, unwrapped};
use crate::generated::for_all;
use crate::made_up::{Edit, MIB, MS, gpu_row, launching, memory, report, times, traced};

/// A device's account from its four parts, with the idle time of the first rows. All are in ms.
fn gpu([compute, talk, copy, idle]: [u64; 4], during: &[u64]) -> Value {
    let entry = |(function, ms): (usize, &u64)| json!({ "function": function, "ns": ms * MS });
    json!({
        "device": 0, "window_ns": (compute + talk + copy + idle) * MS, "compute_ns": compute * MS,
        "communication_ns": talk * MS, "exposed_communication_ns": talk * MS, "exposed_copy_ns": copy * MS,
        "idle_ns": idle * MS, "idle_outside_ns": idle.saturating_sub(during.iter().sum()) * MS,
        "idle_during": Value::from_iter(during.iter().enumerate().map(entry)),
    })
}

fn with_account(parts: [u64; 4], during: &[u64]) -> Value {
    let rows = ["app::sample", "app::engine_step", "app::schedule"]
        .map(|name| launching(gpu_row(name, &[MS]), 1, MS));
    traced(&rows).with(json!({ "gpus": [gpu(parts, during)] }))
}

#[apply(case)]
fn an_account_without_causes_claims_none() {
    let text = with_account([734, 0, 0, 1_796], &[1_020, 1_380, 250]).text();
    assert_eq!(
        Vec::from_iter(text.lines().skip(2).take(2)),
        [
            "GPU 0, over 2.53 s: computing 29%, idle 71%",
            "  idle while any thread was in: engine_step 1.38 s, sample 1.02 s, schedule 250 ms",
        ]
    );
    assert_omits(&text, &["waiting for the host", "the host was in", "unused", "own code"]);
    let lacking =
        with_account([20, 0, 0, 80], &[]).with(json!({ "unrecorded": { "missing": 5 } })).text();
    assert!(!lacking.contains("idl"), "{lacking}");
}

#[apply(case)]
fn the_percentages_add_up_and_so_does_an_interval() {
    let parts = || prop::array::uniform4(0..10_000_u64).prop_filter("some work", |it| it[0] > 0);
    for_all(100, (parts(), parts()), |(first, second)| {
        let both = std::array::from_fn(|at| first[at] + second[at]);
        let [earlier, now, between] = [(first, first[3]), (both, both[3]), (second, second[3])]
            .map(|(parts, idle)| {
                serde_json::from_value::<Report>(with_account(parts, &[idle])).unwrap()
            });
        let mut expected = between.gpus.clone();
        expected[0].idle_during.retain(|it| it.ns > 0);
        assert_eq!(now.since(&earlier).gpus, expected);

        let text = between.to_string();
        let percents = text
            .lines()
            .nth(2)
            .unwrap()
            .split(['%', ' '])
            .skip(5)
            .filter_map(|it| it.parse::<u64>().ok());
        assert_eq!(percents.sum::<u64>(), 100, "{text}");
    });
}

/// Rank 2 loads for 30 ms more, and the others wait for it.
fn job(ranks: usize) -> Desk {
    let desk = Desk::new();
    for rank in 0..ranks {
        let (load, talk) = if rank == 2 { (32, 10) } else { (2, 40) };
        let rows = [
            launching(gpu_row("load", &[MS]).with(json!({ "host": times(&[load * MS]) })), 0, 0),
            launching(gpu_row("all_reduce", &[talk * MS]), 1, talk * MS),
            launching(
                gpu_row("forward", &[(58 + rank as u64 % 2) * MS]),
                1,
                (58 + rank as u64 % 2) * MS,
            ),
        ];
        let report = traced(&rows).with(json!({ "gpus": [gpu([58, talk, 0, load], &[load])] }));
        desk.save(&format!("job/{rank}.json"), &report.on_rank(rank));
    }
    desk
}

#[apply(case)]
fn a_job_names_the_rank_that_the_others_waited_for_and_why() {
    let desk = job(4);
    let merged = desk.json("job");
    // The rows are now in order of name.
    assert_eq!(
        [&merged["late_process"], &merged["processes"][2]["gpus"][0]["idle_during"][0]["function"]],
        [2, 2]
    );
    let text = desk.save("merged.json", &merged).stdout("show merged.json");
    let lines = Vec::from_iter(text.lines().skip(2).take(7));
    assert!(lines[0].starts_with("Late: rank 2. The others waited 30.0 ms"), "{text}");
    assert_eq!(lines[1], "rank 2, GPU 0, over 100 ms: computing 58%, communicating 10%, idle 32%");
    assert_eq!(lines[2], "  idle while any thread was in: load 32.0 ms");
    assert_eq!(lines_of(&text, "rank ").len(), 4, "{text}");

    let outliers = text.split("Processes that stand out").nth(1).unwrap();
    assert_eq!(lines_of(outliers, "all_reduce")[0][1..3], ["rank 2", "0.250×"]);
    assert_eq!(
        lines_of(outliers, "load")[0][1..6],
        ["rank 2", "16.0×", "32.0 ms", "2.00 ms", "host self"]
    );
    assert!(!outliers.contains("forward"), "{text}");
    assert_eq!(desk.stdout("show job --format html").matches("class=\"account\"").count(), 4);
    assert!(job(1).json("job")["late_process"].is_null());
}

#[apply(case)]
fn each_list_of_holders_adds_up_to_the_devices_figure_and_a_refusal_comes_first() {
    let holder = |function: Option<usize>, held: u64, at_peak: u64| json!({ "function": function, "held_bytes": held * MIB, "held_at_peak_bytes": at_peak * MIB });
    let report = with_account([1, 0, 0, 0], &[]).with(json!({
        "memory": [{
            "device": 0, "in_use_bytes": 105 * MIB, "reserved_bytes": 160 * MIB, "peak_bytes": 155 * MIB,
            "holders": [holder(Some(0), 100, 100), holder(Some(1), 0, 30), holder(None, 0, 20)],
        }],
        "failed_allocations": [{
            "function": 0, "path": [1, 0], "device": 0, "bytes": 12_288 * MIB, "in_use_bytes": 105 * MIB,
            "reserved_bytes": 160 * MIB, "count": 50,
        }],
    }));
    let text = report.text();
    let earlier = "5.00 MiB from before the first annotated call";
    for line in [
        format!("Held at the peak: 100 MiB by sample, 30.0 MiB by engine_step, 20.0 MiB outside spans, {earlier}"),
        format!("Left allocated: 100 MiB by sample, {earlier}"),
        "wall time Out of memory on GPU 0: 12.0 GiB was refused in app::engine_step > app::sample (one of 50 there), with 105 MiB \
         in use and 160 MiB reserved".to_owned(),
    ] {
        assert!(unwrapped(&text).contains(&line), "{line}\n{text}");
    }

    let unheld = json!({ "memory": [{ "device": 0, "peak_bytes": MIB }] });
    assert!(!with_account([1, 0, 0, 0], &[]).with(unheld).text().contains("Held at the peak"));

    let desk = Desk::new();
    let page = desk.save("r.json", &report).stdout("show r.json --format html");
    assert!(page.find("Where the time went").unwrap() < page.find("Held at the peak").unwrap());
    let metrics = desk.stdout("show r.json --format prom");
    for line in [
        "gpu_timed_memory_in_use_bytes{device=\"0\"} 110100480\n",
        "gpu_timed_memory_reserved_bytes{device=\"0\"} 167772160\n",
        "gpu_timed_failed_allocations_total{device=\"0\"} 50\n",
        "gpu_timed_device_seconds_total{device=\"0\",part=\"computing\"} 0.001\n",
    ] {
        assert!(metrics.contains(line), "{line}{metrics}");
    }
    desk.save("bad.json", &report.with(json!({ "open_calls": [{ "path": [3] }] })));
    desk.refuses("show bad.json", &["bad.json", "not an index"]);
}

#[apply(case)]
fn with_events_alone_the_headline_bounds_each_devices_share_of_the_wall_time() {
    let on = |device: u32, ms: u64| gpu_row("step", &[ms * MS]).with(json!({ "device": device }));
    let text = report(&[on(0, 1_800), on(1, 500)]).text();
    for line in [
        "GPU 0: spans cover up to 90% of",
        "GPU 1: spans cover up to 25% of",
        "For the rest: GPU_TIMED_KERNELS=1",
    ] {
        assert_eq!(lines_of(&text, line).len(), 1, "{line}: {text}");
    }
    assert!(text.contains("step (GPU 1) 500 ms"), "{text}");
    assert!(!report(&[on(0, 1_800)]).text().contains("GPU_TIMED_KERNELS"));
}

#[apply(case)]
fn a_rate_is_shown_as_a_share_of_the_devices_peak() {
    let h100 = json!({ "machine": { "devices": [{ "index": 0, "peak_bytes_per_s": 3_352_320_000_000_u64 }] } });
    let text = |rate: f64| {
        report(&[gpu_row("copy", &[MS]).with(json!({ "bytes_per_s": rate }))])
            .with(h100.clone())
            .text()
    };
    assert!(lines_of(&text(1.676e12), "copy")[0].ends_with(&["1676", "50%"]));
    assert_eq!([1.676e12, 4e12].map(|rate| text(rate).contains("can pass 100%")), [false, true]);
}

#[apply(case)]
fn a_rolled_up_row_names_the_label_that_stands_out_and_numbers_sort_as_numbers() {
    let layer = |at: u64| {
        let ms = if at == 5 { 22 } else { 10 };
        gpu_row("layer", &[ms * MS])
            .with(json!({ "label": at.to_string() }))
            .with(memory("pool", MIB, 0))
    };
    let desk = Desk::new();
    desk.save("r.json", &report(&Vec::from_iter((0..12).map(layer))));
    for format in ["table", "md", "html"] {
        let text =
            desk.stdout(&format!("show r.json --merge-labels --format {format}")).replace('\\', "");
        assert!(text.contains("slowest [5], 2.2× the median"), "{text}");
    }
    let text = desk.stdout("show r.json --sort name");
    let names = Vec::from_iter(lines_of(&text, "layer").iter().map(|line| line[0].to_owned()));
    assert_eq!(names, Vec::from_iter((0..12).map(|at| format!("layer [{at}]"))));
}
