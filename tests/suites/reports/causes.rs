//! Why a device was idle, what the host did meanwhile, and who was late.

use gpu_timed_tests::{apply, case};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::desk::{Desk, assert_omits, assert_says, lines_of};
use crate::generated::for_all;
use crate::made_up::{
    Edit, MIB, MS, US, account, gpu_row, h100, host_row, launching, times, traced,
};

fn with_accounts(accounts: &[Value]) -> Value {
    let rows = ["app::launch", "app::sample"].map(|it| launching(gpu_row(it, &[MS]), 1, MS));
    let numbered =
        accounts.iter().enumerate().map(|(at, it)| it.clone().with(json!({ "device": at })));
    traced(&rows).with(json!({ "gpus": Value::from_iter(numbered) }))
}

/// The H100's report, with its idle time split as in a trace of the same program: `queued` of it between
/// queued work, and the rest by these names in these proportions.
fn by_cause(name: &str, queued: f64, during: &[(&str, f64)]) -> Value {
    let mut report = h100(name);
    let figure = |pointer: &str| report.pointer(pointer).unwrap().as_u64().unwrap();
    let (idle_ns, unused_ns) = (
        figure("/gpus/0/idle_ns") as f64,
        figure("/process/wall_ns") - figure("/gpus/0/window_ns"),
    );
    let rows = report["functions"].as_array().unwrap();
    let during = during.iter().map(|(name, share)| {
        let row = rows.iter().position(|row| row["name"].as_str().unwrap().ends_with(name));
        json!({ "function": row.unwrap(), "ns": (idle_ns * share) as u64 })
    });
    let causes = json!({
        "queued_ns": (idle_ns * queued) as u64, "queued_gaps": (idle_ns * queued / 1_700.0) as u64,
        "unused_ns": unused_ns, "idle_outside_ns": unused_ns, "idle_during": Value::from_iter(during),
    });
    report["gpus"][0] = report["gpus"][0].take().with(causes);
    report
}

#[apply(case)]
fn the_servers_first_lines_lead_to_its_many_short_launches() {
    let during = [("Attention::forward", 0.52), ("sample", 0.12), ("Layer::forward", 0.1)];
    let text = Desk::new().screen(&by_cause("server-kernels", 0.03, &during));
    assert_says(
        text.split("Kernel time").next().unwrap(),
        &[
            "GPU 0, over 382 ms: computing 32%, copying <1%, waiting for the host 62%, between queued work 2%, unused 4%",
            "the host was in: Attention::forward 126 ms, Scheduler::sample 29.1 ms, ",
            "Attention::forward: 20,640 launches of 2.52 µs, 20.2 a call",
            "Our own part: up to 31.6 ms of the waiting may come from tracing",
        ],
    );
    assert_eq!(lines_of(&text, "Mlp::forward")[1], ["Mlp::forward", "10.4", "2087", "62%"]);
}

#[apply(case)]
fn the_trainers_first_lines_lead_to_its_longest_kernel_and_blame_no_host() {
    let text = Desk::new().screen(&by_cause("trainer-kernels", 1.0, &[]));
    assert_eq!(
        Vec::from_iter(text.lines().skip(2).take(3)),
        [
            "GPU 0, over 401 ms: computing 80%, copying 5%, between queued work 11% (25,780 gaps of 1.70 µs), unused 4%",
            "Most kernel time: badd_f32 in Trainer::backward, 24.4% of it, in 4,890 launches of 16.0 µs",
            "",
        ]
    );
}

#[apply(case)]
fn time_without_work_is_unused_and_queued_time_is_not_the_hosts() {
    let text = |parts, during: &[u64]| with_accounts(&[account(parts, during)]).text();
    assert_says(
        &text([50, 0, 0, 0, 950], &[0, 950]),
        &["GPU 0, over 1.00 s: computing 5%, unused 95% the host was in: sample 950 ms"],
    );
    assert_says(
        &text([0, 0, 0, 0, 100], &[]),
        &["over 100 ms: unused 100%", "(outside spans) 100 ms"],
    );
    // Another process had the device, while our work was queued.
    let shared = text([50, 0, 0, 50, 0], &[]);
    assert_says(&shared, &["between queued work 50% (25,000 gaps of 2.00 µs)"]);
    assert_omits(&shared, &["host was in", "waiting for the host", "outside spans"]);
}

#[apply(case)]
fn no_sentence_says_what_to_do_about_performance() {
    let waits = json!({ "waits": { "gpu_ns": 9, "host_ns": 9, "host_waited_ns": 9 }, "host": times(&[MS]) });
    let mut reports = vec![crate::made_up::report(&[gpu_row("wait", &[MS]).with(waits)])];
    reports.extend(["server-kernels", "trainer-kernels"].map(h100));
    for parts in [[99, 0, 1, 0, 0], [9, 90, 1, 0, 0], [9, 0, 91, 0, 0]] {
        reports.push(with_accounts(&[account(parts, &[])]));
    }
    assert_says(&reports[0].text(), &["< host waited"]);
    for report in reports {
        assert_omits(
            &report.text(),
            &["Speed up", "Most is lost", "will help", "shorten", "annotate"],
        );
    }
}

#[apply(case)]
fn an_account_that_is_more_than_an_interval_behind_says_so() {
    let text = |behind_ms: u64, parts| {
        with_accounts(&[account(parts, &[]).with(json!({ "behind_ns": behind_ms * MS }))])
            .with(json!({ "process": { "next_in_ns": 1_000 * MS } }))
            .text()
    };
    assert_omits(&text(900, [9, 0, 0, 0, 0]), &["behind"]);
    assert_says(&text(3_000, [9, 0, 0, 0, 0]), &["computing 100%", "the account is 3.00 s behind"]);
    assert_omits(&text(3_000, [0; 5]), &["over 0 ns", "idle", "spans cover"]);
}

fn device_counters(report: &Value) -> Vec<(String, f64)> {
    let text = report.parsed().to_prometheus();
    let lines =
        text.lines().filter(|it| it.starts_with("gpu_timed_device_") && it.contains("_total{"));
    lines
        .map(|it| it.rsplit_once(' ').unwrap())
        .map(|it| (it.0.to_owned(), it.1.parse().unwrap()))
        .collect()
}

#[apply(case)]
fn when_unused_time_turns_idle_no_counter_falls_and_an_interval_adds_up() {
    let figures = || prop::array::uniform5(0..500_u64);
    for_all(200, (figures(), figures(), any::<bool>()), |(first, mut more, has_work)| {
        let mut second: [u64; 5] = std::array::from_fn(|at| first[at] + more[at]);
        if has_work {
            (second[2], second[4]) = (second[2] + first[4], more[4]);
        } else {
            more = [0, 0, 0, 0, more[4]];
            second = std::array::from_fn(|at| first[at] + more[at]);
        }
        let [earlier, now] =
            [first, second].map(|it| with_accounts(&[account(it, &[it[2] + it[4]])]));
        let gpu = &now.parsed().since(&earlier.parsed()).gpus[0];
        let (unused_ns, queued_ns) = (gpu.unused_ns.unwrap(), gpu.queued_ns.unwrap());
        assert_eq!(gpu.window_ns + unused_ns, more.iter().sum::<u64>() * MS);
        assert!(
            queued_ns == more[3] * MS
                && queued_ns <= gpu.idle_ns
                && (has_work || gpu.window_ns == 0)
        );
        let during_ns: u64 = gpu.idle_during.iter().map(|it| it.ns).sum();
        assert_eq!(during_ns + gpu.idle_outside_ns + queued_ns, gpu.idle_ns + unused_ns);

        let counters = device_counters(&now);
        for (series, before) in device_counters(&earlier) {
            assert!(counters.iter().any(|it| it.0 == series && it.1 >= before), "{series}");
        }
        let sum = |part: &str| {
            counters.iter().filter(|it| it.0.contains(part)).map(|it| it.1).sum::<f64>()
        };
        let causes = sum("_idle_seconds") + sum("_queued_seconds");
        assert!((sum("part=\"idle\"") - causes).abs() < 1e-9);
    });
}

#[apply(case)]
fn a_rank_or_a_device_is_late_only_if_the_others_waited_a_twentieth_of_their_time() {
    for (waited, is_late) in [(1, false), (49, false), (50, true), (400, true)] {
        let accounts =
            [0, 0, waited, 0].map(|less| account([500, 500 - less, less, 0, 0], &[less]));
        let desk = Desk::new();
        for (rank, it) in accounts.iter().enumerate() {
            desk.save(
                &format!("job/{rank}.json"),
                &with_accounts(std::slice::from_ref(it)).on_rank(rank),
            );
        }
        let late = json!(is_late.then_some(2));
        assert_eq!(desk.json("job")["late_process"], late);
        // An earlier release named a rank whatever the difference.
        desk.save("old.json", &desk.json("job").with(json!({ "late_process": 2 })));
        assert_eq!(desk.stdout("show old.json").contains("Late: rank 2."), is_late);

        let one_process = with_accounts(&accounts);
        assert_eq!(one_process.text().contains("Late: GPU 2."), is_late);
        assert_eq!(json!(one_process.parsed().since(&Default::default()).late_device), late);
    }
}

fn attention() -> Value {
    let work = json!({
        "kernels": 2_000, "kernel_ns": 5 * MS, "launch_ns": 47 * MS, "allocate_ns": 15 * MS,
        "load_ns": 3 * MS, "blocked_ns": 5 * MS,
    });
    let row =
        host_row("attention", &[MS; 100]).with(json!({ "launched": work, "self_launched": work }));
    traced(&[row]).with(json!({ "gpus": [account([5, 0, 95, 0, 0], &[95])] }))
}

#[apply(case)]
fn a_rows_host_time_is_split_in_every_format() {
    let desk = Desk::new();
    let show = |format: &str| {
        desk.save("r.json", &attention()).stdout(&format!("show r.json --format {format}"))
    };
    let sentence = "2,000 launches of 2.50 µs, 20 a call; its host time is 47% launching, 15% allocating, \
                    3% loading, 5% waiting, 30% own code";
    for format in ["table", "md", "html"] {
        assert_says(&show(format), &[sentence, "launches a call"]);
    }
    assert_eq!(
        lines_of(&show("table"), "attention")[1],
        ["attention", "47.0 ms", "15.0 ms", "3.00 ms", "5.00 ms", "30.0 ms", "20", "2.50 µs"]
    );
    assert_says(&show("prom"), &[r#"gpu_timed_launch_seconds_total{function="attention"} 0.047"#]);
    assert_says(&show("csv"), &[",launch_ns,allocate_ns,load_ns", ",47000000,15000000,3000000"]);
    // 2,000 launches at 1 µs are 2% of the time.
    assert_omits(&show("table"), &["Our own part"]);
    assert_omits(&h100("server-kernels").text(), &["own code"]);
}

#[apply(case)]
fn a_rate_is_over_kernel_time_and_a_captured_row_has_one() {
    let captured =
        json!({ "gpu": null, "untimed": { "captured": 1 }, "launched_flops": 8e9, "replays": 9 });
    let copying = json!({ "launched": { "h2d_count": 1, "h2d_ns": MS }, "launched_bytes": 25e6 });
    let rows = [
        launching(gpu_row("gemm", &[MS]), 9, 2 * MS).with(captured),
        launching(gpu_row("upload", &[9 * MS]), 0, 0).with(copying),
    ];
    let desk = Desk::new();
    desk.save("0.json", &traced(&rows).on_rank(0)).save("1.json", &traced(&rows).on_rank(1));
    let merged = desk.json("0.json 1.json");
    assert_eq!(
        [&merged["functions"][0]["flops_per_s"], &merged["functions"][1]["bytes_per_s"]],
        [4e12, 25e9]
    );
    assert!(lines_of(&desk.stdout("show 0.json"), "gemm")[0].contains(&"4.00"));
}

fn with_kernel(name: &str, durations: &[u64], grid: [u32; 3]) -> Value {
    let all = times(durations);
    let kernel = json!({
        "name": name, "function": 0, "count": all["count"], "total_ns": all["total_ns"], "max_ns": all["max_ns"],
        "p95_ns": all["p95_ns"], "histogram": all["histogram"], "grid": grid, "block": [256, 1, 1],
    });
    let row = launching(gpu_row("step", &vec![MS; durations.len()]), 1, durations.iter().sum());
    traced(&[row]).with(json!({ "kernels": [kernel] }))
}

#[apply(case)]
fn a_kernel_has_its_tail_and_the_shape_of_its_longest_launch() {
    let (quick, slow) = ([10 * US; 90], [400 * US; 10]);
    let desk = Desk::new();
    desk.save("0.json", &with_kernel("gemm", &quick, [8, 1, 1]).on_rank(0));
    desk.save("1.json", &with_kernel("gemm", &slow, [132, 4, 1]).on_rank(1));
    let text = desk.stdout("show 0.json 1.json");
    assert_eq!(lines_of(&text, "gemm")[0][5..], ["49.0 µs", "399 µs", "400 µs", "132×4", "256"]);

    let [earlier, now] =
        [&slow[..], &[&slow[..], &quick].concat()].map(|it| with_kernel("gemm", it, [1; 3]));
    let kernel = &now.parsed().since(&earlier.parsed()).kernels.unwrap()[0];
    for ns in [kernel.p50_ns, kernel.p95_ns, kernel.max_ns] {
        assert!(ns.unwrap().abs_diff(10 * US) <= 100, "{kernel:?}");
    }
    // A report without tails leaves the sum's unknown.
    let mut old = with_kernel("gemm", &[900 * US], [1; 3]).on_rank(2);
    old["kernels"] = json!([{ "name": "gemm", "function": 0, "count": 1, "total_ns": 900 * US }]);
    assert!(desk.save("2.json", &old).json("0.json 2.json")["kernels"][0]["max_ns"].is_null());
}

#[apply(case)]
fn a_kernels_name_never_starts_with_its_return_type() {
    for (name, shown) in [
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, 4>(P)",
            "internal::gemvx::kernel<int, 4>",
        ),
        ("decltype ((a) + (b)) add<float>(float, float)", "add<float>"),
        (
            "unsigned int const* scan<8>(unsigned int*) [clone .1]",
            "scan<8>(unsigned int*) [clone .1]",
        ),
        ("plain(unsigned int, float const*)", "plain"),
        ("my kernel", "my kernel"),
    ] {
        assert_eq!(lines_of(&with_kernel(name, &[US], [1; 3]).text(), shown)[0][0], shown);
    }
    assert_omits(&h100("server-batch-32-kernels").text(), &["enable_if"]);
}

#[apply(case)]
fn a_copy_has_its_rate_and_the_screen_keeps_waits_that_hold_a_tenth_of_the_time() {
    let mut report = h100("server-batch-32-kernels");
    let rows = report["functions"].as_array_mut().unwrap();
    let download =
        rows.iter_mut().find(|row| row["name"] == "llm::serve::Model::download").unwrap();
    download["self_launched"]["pageable_bytes"] = json!(500 * MIB);
    let text = Desk::new().screen(&report);
    assert_says(&text, &["Waits and copies", "pageable", "501 MiB in 32 500 MiB", "2.16 to host"]);
    assert!(text.lines().count() <= 50, "{text}");
}
