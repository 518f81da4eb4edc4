//! What the default table leaves out, counts once, and calls a finding.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, assert_omits, assert_says, lines_of};
use crate::made_up::{Edit, MS, US, estimated_row, gpu_row, h100, host_row, nested, report, times};

/// A row whose first call took `startup_ns` longer than the others' `each_ns`.
fn starting(name: &str, calls: usize, each_ns: u64, startup_ns: u64) -> Value {
    let durations = [vec![each_ns + startup_ns], vec![each_ns; calls - 1]].concat();
    gpu_row(name, &durations).with(json!({ "gpu": {
        "startup_ns": startup_ns, "self_startup_ns": startup_ns,
        "startup_histogram": times(&durations[..1])["histogram"],
    } }))
}

fn quickstart() -> Value {
    let own = json!({ "gpu": { "self_ns": 0, "self_startup_ns": 0 } });
    let draw = starting("draw", 10, 20 * US, 7 * MS).with(json!({ "bytes_per_s": 1e9 }));
    let frame = starting("frame", 10, 320 * US, 7 * MS).with(own);
    nested(&[(None, frame), (Some(0), draw), (Some(0), gpu_row("filter", &[300 * US; 10]))])
}

#[apply(case)]
fn one_line_gives_the_start_up_and_the_table_is_of_the_rest() {
    let text = quickstart().text();
    assert_says(
        &text,
        &["Most self time: filter 3.00 ms, draw 200 µs", "GPU time: 3.20 ms in spans"],
    );
    assert_eq!(
        lines_of(&text, "Start-up"),
        [["Start-up: first calls took longer, which is left out: draw 7.00 ms"]]
    );
    assert_eq!(
        lines_of(&text, "draw")[0][1..],
        ["10", "200 µs", "6.2%", "200 µs", "20.0 µs", "20.1 µs", "10.0 µs", "36.0"]
    );
    assert_eq!(lines_of(&text, "└─ draw")[0][1..5], ["10", "200 µs", "6.2%", "200 µs"]);
    assert!(text.find("\nfilter") < text.find("\ndraw"), "{text}");
    assert_omits(&report(&[starting("slight", 1_000, MS, 40 * MS)]).text(), &["Start-up"]);
}

#[apply(case)]
fn the_exports_keep_the_readings_and_give_what_the_table_leaves_out() {
    let desk = Desk::new();
    desk.save("0.json", &quickstart().on_rank(0)).save("1.json", &quickstart().on_rank(1));
    assert_says(
        &desk.stdout("show 0.json --format prom"),
        &[
            r#"gpu_seconds_total{function="draw",device="0",rank="0"} 0.0072"#,
            r#"gpu_left_out_seconds{function="draw",device="0",rank="0",part="startup"} 0.007"#,
        ],
    );
    assert_says(&desk.stdout("show 0.json --format csv"), &[",10,7200000,", "gpu_startup_ns"]);
    let text = desk.stdout("show 0.json 1.json");
    assert_says(&text, &["left out: draw 14.0 ms", "GPU time: 6.40 ms", "draw 20 400 µs"]);
}

#[apply(case)]
fn start_up_belongs_to_the_interval_of_its_call_whenever_it_was_found() {
    let before_the_eighth = gpu_row("draw", &[7_020 * US, 20 * US, 20 * US]);
    let moved =
        starting("draw", 10, 20 * US, 7 * MS).with(json!({ "gpu": { "startup_ns": 6_990 * US } }));
    let never = gpu_row("draw", &[1]).with(json!({ "calls": 0, "gpu": null, "host": null }));
    let now = report(&[starting("draw", 20, 20 * US, 7 * MS)]).parsed();
    for (earlier, startup_ns, shown) in
        [(before_the_eighth, 0, "340 µs"), (moved, 0, "200 µs"), (never, 7 * MS, "400 µs")]
    {
        let between = now.since(&report(&[earlier]).parsed());
        assert_eq!(between.functions[0].gpu.as_ref().unwrap().startup_ns, startup_ns);
        assert_says(&between.to_string(), &[&format!("GPU time: {shown} in spans")]);
    }
}

#[apply(case)]
fn a_caller_is_shown_without_the_events_inside_it_and_its_callees_stay_within_it() {
    let events = json!({ "gpu": { "self_ns": 1_260 * US, "overhead_ns": 3_260 * US, "self_overhead_ns": 1_260 * US } });
    let caller = gpu_row("caller", &[1_010 * US; 10]).with(events);
    let leaf = |name: &str| (Some(0), gpu_row(name, &[8_840; 500]));
    let desk = Desk::new();
    desk.save("r.json", &nested(&[(None, caller), leaf("a"), leaf("b")]));
    let text = desk.stdout("show r.json");
    assert_eq!(
        lines_of(&text, "caller")[0][2..7],
        ["6.84 ms", "100.0%", "0 ns", "684 µs", "684 µs"]
    );
    assert_says(
        &text,
        &["GPU time: 6.84 ms", "the events of the spans inside are left out: caller 3.26 ms"],
    );
    let page = desk.stdout("show r.json --format html");
    assert_says(
        &page,
        &["--left:0.00000000;--width:0.50000000", "--left:0.50000000;--width:0.50000000"],
    );
}

/// 16 tasks, each of which is on the stream for 390 ms of the same 400.
fn task() -> Value {
    gpu_row("task", &[390 * MS; 16]).with(json!({ "shared_calls": 16 }))
}

#[apply(case)]
fn a_shared_streams_time_counts_once_with_or_without_a_caller() {
    let twice_ns = 16 * 390 * MS - 400 * MS;
    let mut alone = report(&[task()]);
    alone["tree"][0]["gpu_shared_ns"] = json!(twice_ns);
    let mut under_the_host = nested(&[(None, host_row("serve", &[400 * MS])), (Some(0), task())]);
    under_the_host["tree"][1]["gpu_shared_ns"] = json!(twice_ns);
    let serve = gpu_row("serve", &[400 * MS]).with(json!({ "gpu": { "self_ns": 0 } }));
    let mut under_a_parent = nested(&[(None, serve), (Some(0), task())]);
    under_a_parent["tree"][0]["gpu_overlap_ns"] = json!(twice_ns);
    for report in [alone, under_the_host, under_a_parent] {
        let text = report.text();
        assert_says(
            &text,
            &[
                "GPU time: 400 ms in spans",
                "up to 20% of",
                "task 6.24 s (with others' work)",
                "* shared stream:",
            ],
        );
        assert_eq!(lines_of(&text, "task")[0][1], "*");
    }
    // Sampled calls overlap too seldom to show what they share.
    let sampled = report(&[estimated_row("task", &[(39 * MS, 16); 10], 0.1)]);
    let text = sampled.with(json!({ "process": { "streams_ns": 400 * MS } })).text();
    assert_says(&text, &["GPU time: 400 ms in spans"]);
}

#[apply(case)]
fn the_stuck_call_is_named_and_every_open_call_is_counted() {
    let rows = ["worker", "wait_for_peer", "poll"].map(|it| gpu_row(it, &[MS]));
    let open = |calls: Value| report(&rows).with(json!({ "open_calls": calls }));
    let workers = open(json!([
        { "path": [0], "thread": 1, "age_ns": 9_000 * MS, "count": 11 },
        { "path": [0, 1], "thread": 1, "age_ns": 3_500 * MS, "count": 1 },
    ]));
    assert_eq!(
        lines_of(&workers.text(), "Still open").concat(),
        [
            "worker, 9.00 s (the oldest of 11)",
            "worker > wait_for_peer, 3.50 s",
            "12 in all, on 2 paths"
        ]
        .map(|it| format!("Still open: {it}"))
    );
    let desk = Desk::new();
    desk.save("0.json", &workers.clone().on_rank(0)).save("1.json", &workers.on_rank(1));
    assert_says(&desk.stdout("show 0.json 1.json"), &["(the oldest of 22)", "24 in all"]);

    // An older report lists a call's callers too, and has no counts.
    let older = open(
        json!([{ "path": [0], "thread": 1, "age_ns": 9 }, { "path": [0, 2], "thread": 1, "age_ns": 8 }]),
    );
    assert_eq!(lines_of(&older.text(), "Still open"), [["Still open: worker > poll, 8 ns"]]);
}

#[apply(case)]
fn a_label_or_a_rank_stands_out_only_beyond_its_error() {
    for (timed, error, is_finding) in [(20, 0.1, true), (20, 0.6, false), (5, 0.0, false)] {
        let row = |at: usize| {
            estimated_row("layer", &vec![(if at == 2 { 23 } else { 10 } * MS, 9); timed], error)
        };
        let desk = Desk::new();
        let layers = (0..32).map(|at| row(at).with(json!({ "label": at.to_string() })));
        desk.save("layers.json", &report(&Vec::from_iter(layers)));
        let text = desk.stdout("show layers.json --merge-labels");
        assert_eq!(text.contains("slowest [2], 2.3× the median"), is_finding, "{text}");

        (0..4).for_each(|rank| {
            _ = desk.save(&format!("job/{rank}.json"), &report(&[row(rank)]).on_rank(rank))
        });
        assert_eq!(desk.stdout("show job").contains("stand out"), is_finding);
        assert_eq!(desk.stdout("show job --format html").contains("=\"straggler"), is_finding);
    }
}

#[apply(case)]
fn a_self_time_that_is_a_difference_of_estimates_makes_no_rank_stand_out() {
    let desk = Desk::new();
    for (rank, self_ms) in [50, 50, 300, 50].into_iter().enumerate() {
        let estimated = times(&[MS; 1_000]).with(json!({ "self_ns": self_ms * MS }));
        let step = gpu_row("step", &[MS; 1_000]).with(json!({ "gpu": { "estimated": estimated } }));
        let layer = estimated_row("layer", &[((1_000 - self_ms) * US, 50); 20], 0.3);
        desk.save(
            &format!("job/{rank}.json"),
            &nested(&[(None, step), (Some(0), layer)]).on_rank(rank),
        );
    }
    assert_omits(&desk.stdout("show job"), &["stand out"]);
}

#[apply(case)]
fn the_tree_and_an_interval_show_each_estimates_error() {
    let text = h100("server-budget").text();
    let forward = lines_of(&text, "├─ llm::serve::Model::forward");
    assert_eq!([&forward[0][3..5], &forward[1][3..5]], [["900 ms", "±24%"], ["154 ms", "±?"]]);

    let with_errors = |timed: usize, error: f64| {
        let layer = estimated_row("layer", &vec![(MS, 10); timed], error);
        nested(&[(None, host_row("step", &vec![MS; timed])), (Some(0), layer)]).parsed()
    };
    // Errors of 30 and 50 ms leave 40 for the 200 ms between.
    let text = with_errors(50, 0.1).since(&with_errors(30, 0.1)).to_string();
    assert_says(&text, &["layer ~ 200 180 200 ms ±20%", "└─ layer ~ 200 200 ms ±20%"]);
}

#[apply(case)]
fn no_counter_falls_with_an_estimate_that_is_scaled_to_the_calls() {
    let row = estimated_row("op", &[(MS, 10); 20], 0.1)
        .with(json!({ "gpu": { "estimated": { "can_fall": true } } }));
    let report = report(&[row]).parsed();
    assert_says(&report.to_prometheus(), &[r#"gpu_seconds_total{function="op",device="0"} 0.02"#]);
    assert_says(&report.to_string(), &["GPU time: 200 ms"]);
}

#[apply(case)]
fn the_screen_never_sums_one_row() {
    let rows = |count: u64| {
        report(&Vec::from_iter(
            (1..=count).map(|at| gpu_row(&format!("f{at}"), &[(100 + at) * MS])),
        ))
    };
    assert_omits(&Desk::new().screen(&rows(31)), &["more row"]);
    assert_says(&Desk::new().screen(&rows(32)), &["(2 more rows)"]);
}

#[apply(case)]
fn one_rows_rates_cost_no_row_a_column() {
    let text = h100("server").text();
    assert!(lines_of(&text, "function")[0].contains(&"p95"), "{text}");
    assert_eq!(lines_of(&text, "Mlp::forward")[1], ["Mlp::forward", "8.04", "1618", "48%"]);
}

#[apply(case)]
fn a_function_that_waits_or_runs_on_the_host_is_in_the_first_lines_and_is_never_cut() {
    let waits = json!({ "gpu_ns": 9, "host_ns": 9, "host_waited_ns": 9 });
    let wait = gpu_row("wait", &[US]).with(json!({ "host": times(&[1_200 * MS]), "waits": waits }));
    let kernels = (0..60).map(|at| gpu_row(&format!("f{at}"), &[30 * MS]));
    let rows = Vec::from_iter(kernels.chain([wait, host_row("sample", &[600 * MS])]));
    let text = Desk::new().screen(&report(&rows));
    assert_says(
        &text,
        &[
            "cover up to 91%",
            "on the host: wait 1.20 s (waiting for the GPU), sample 600 ms",
            "more rows",
        ],
    );
    assert_eq!(["wait ", "sample "].map(|name| lines_of(&text, name).len()), [1, 1], "{text}");
}
