//! Whatever is shown, sorted, gated or exported under a budget is the estimate, with its error.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of, unwrapped};
use crate::diff::diff;
use crate::made_up::{Edit, MIB, MS, US, estimated_row, gpu_row, memory, report};

/// 64,000 calls of 15 µs and 500 of 2 ms, of which the slow ones were far likelier to be timed.
fn hot_then_slow(name: &str, error: f64) -> Value {
    estimated_row(name, &[[(15 * US, 640); 100], [(2 * MS, 5); 100]].concat(), error)
}

#[apply(case)]
fn the_table_gives_an_error_over_five_percent_and_says_when_it_cannot_tell() {
    let every = |name: &str, timed: &[u64]| {
        gpu_row(name, timed).with(
            json!({ "calls": 100 * timed.len(), "untimed": { "sampled_out": 99 * timed.len() } }),
        )
    };
    let text = report(&[
        hot_then_slow("wide", 0.12),
        hot_then_slow("close", 0.04),
        estimated_row("few", &[(MS, 50); 9], 0.01),
        every("uneven", &[MS, 3 * MS].repeat(8)),
    ])
    .text();
    assert_eq!(lines_of(&text, "wide")[0][4..6], ["1.96 s", "±12%"]);
    assert_eq!(lines_of(&text, "wide")[0][8..10], ["30.4 µs", "15.0 µs"]);
    // 1.96 standard errors of 16 calls that are 1 ms from their mean of 2 ms.
    assert_eq!(
        ["close", "few", "uneven"].map(|name| lines_of(&text, name)[0][5]),
        ["-", "±?", "±25%"]
    );
    assert!(unwrapped(&text).contains("too few calls were timed to tell"), "{text}");
    assert!(!report(&[hot_then_slow("close", 0.04)]).text().contains("too few"));
}

#[apply(case)]
fn errors_of_ranks_add_as_squares_and_a_rank_without_a_budget_adds_none() {
    let desk = Desk::new();
    let rows = [
        estimated_row("op", &[(MS, 10); 30], 0.1),
        estimated_row("op", &[(MS, 10); 40], 0.1),
        gpu_row("op", &[MS; 300]),
    ];
    for (rank, row) in rows.into_iter().enumerate() {
        desk.save(&format!("job/{rank}.json"), &report(&[row]).on_rank(rank));
    }
    let estimated = &desk.json("job")["functions"][0]["gpu"]["estimated"];
    assert_eq!(
        ["total_ns", "error_ns", "mean_ns"].map(|it| &estimated[it]),
        [1_000 * MS, 50 * MS, MS]
    );
}

#[apply(case)]
fn prometheus_and_csv_get_the_weighted_figures() {
    let desk = Desk::new();
    desk.save("r.json", &report(&[hot_then_slow("op", 0.12)]));
    let metrics = desk.stdout("show r.json --format prom");
    for (name, labels, value) in [
        ("seconds_total", "", "1.96"),
        ("call_seconds_bucket", ",le=\"0.00002\"", "64000"),
        ("call_seconds_count", "", "64500"),
    ] {
        let line =
            format!("gpu_timed_gpu_{name}{{function=\"op\",device=\"0\"{labels}}} {value}\n");
        assert!(metrics.contains(&line), "{line}{metrics}");
    }
    assert!(!metrics.contains("gpu_self_seconds_total"));
    let csv = desk.stdout("show r.json --format csv");
    assert!(csv.contains(",gpu_error_ns\n") && csv.ends_with(",235200000\n"), "{csv}");
}

#[apply(case)]
fn diff_marks_an_estimate_and_counts_its_error_as_noise() {
    let exact = gpu_row("op", &[&[15 * US; 64_000][..], &[2 * MS; 500]].concat());
    let printed = diff(&[exact], &[hot_then_slow("op", 0.12)], &[]);
    assert_eq!(
        (printed.code, lines_of(&printed.stdout, "op")[0][3]),
        (Some(0), "30.4 µs → ~30.4 µs")
    );

    let even = |us: u64, timed: usize, error: f64| {
        [estimated_row("op", &vec![(us * US, 10); timed], error)]
    };
    let verdict = |new: [Value; 1]| {
        let printed = diff(&even(100, 50, 0.05), &new, &["--by", "total"]);
        (*lines_of(&printed.stdout, "op")[0].last().unwrap()).to_owned()
    };
    assert_eq!(
        [even(120, 50, 0.05), even(120, 50, 0.2), even(120, 5, 0.0)].map(verdict),
        ["REGRESSION: slower", "too close to call", "too few to call"]
    );
}

#[apply(case)]
fn diff_does_not_gate_the_peak_of_a_sample() {
    let sampled = estimated_row("op", &[(MS, 10); 50], 0.01).with(memory("pool", MIB, 0));
    let printed =
        diff(&[sampled], &[gpu_row("op", &[MS; 500]).with(memory("pool", 9 * MIB, 0))], &[]);
    assert_eq!(
        (printed.code, lines_of(&printed.stdout, "op")[1][4]),
        (Some(0), "not judged: sampled")
    );
}
