//! Shows that merging is linear: the time for 1,000 reports of 200 rows over the time for 100.
//!
//! `cargo bench -p gpu-timed --features cli --bench merge`

use std::hint::black_box;
use std::time::{Duration, Instant};

use gpu_timed::{__command::merge, Report};
use serde_json::{Value, json};

const ROWS: u64 = 200;
const BUCKETS: u64 = 40;
const ROUNDS: usize = 15;

/// One call in each of 40 buckets, which differ by rank and row.
fn times(rank: u64, row: u64) -> Value {
    let first = 640 + row + rank * 7 % 32;
    let buckets = Vec::from_iter((0..BUCKETS).map(|step| first + 2 * step));
    let ns = |bucket: u64| (64 + bucket % 64) << (bucket / 64 - 1);
    let total: u64 = buckets.iter().copied().map(ns).sum();
    json!({
        "count": BUCKETS, "total_ns": total, "self_ns": total, "sum_ns": total,
        "mean_ns": total / BUCKETS, "min_ns": ns(first), "max_ns": ns(buckets[buckets.len() - 1]),
        "histogram": Vec::from_iter(buckets.iter().map(|&bucket| (bucket, 1))),
    })
}

fn report(rank: u64) -> Report {
    let function = |row: u64| {
        json!({
            "name": format!("app::model::layer_{row}::forward"), "file": "src/model.rs", "line": row,
            "device": rank % 8, "stream": "argument", "calls": BUCKETS,
            "gpu": times(rank, row), "host": times(rank + 1, row),
            "memory": {
                "source": "pool", "count": BUCKETS, "peak_bytes": (rank + row) << 20,
                "growth_bytes": row << 10, "retained_bytes": 0,
            },
        })
    };
    let node = |row: u64| {
        let (parent, total) =
            (row.checked_sub(1).map(|row| row / 4), &times(rank, row)["total_ns"]);
        json!({ "function": row, "parent": parent, "calls": BUCKETS, "gpu_total_ns": total })
    };
    let report = json!({
        "format": "gpu-timed", "version": 1,
        "process": { "pid": rank, "rank": rank, "program": "app" },
        "machine": { "host": format!("node{}", rank / 8) },
        "functions": Vec::from_iter((0..ROWS).map(function)),
        "tree": Vec::from_iter((0..ROWS).map(node)),
    });
    serde_json::from_value(report).expect("a valid report")
}

fn time_merging(reports: &[Report]) -> Duration {
    let start = Instant::now();
    let merged = black_box(merge(black_box(reports)));
    let elapsed = start.elapsed();
    assert_eq!(merged.functions[0].calls, BUCKETS * reports.len() as u64);
    assert!(merged.notes.is_empty(), "the histograms must be used as they are");
    elapsed
}

fn main() {
    let reports = Vec::from_iter((0..1_000).map(report));
    // Each round takes another hundred, so that neither size finds its input in the cache.
    let hundreds = reports.chunks(100).cycle().take(ROUNDS);
    let (mut few, mut many): (Vec<Duration>, Vec<Duration>) =
        hundreds.map(|hundred| (time_merging(hundred), time_merging(&reports))).unzip();
    few.sort_unstable();
    many.sort_unstable();
    let (few, many) = (few[ROUNDS / 2], many[ROUNDS / 2]);
    println!("merging reports of {ROWS} rows, median of {ROUNDS} interleaved rounds");
    println!("    100 reports  {few:.1?}");
    println!("  1,000 reports  {many:.1?}");
    println!("  ratio          {:.2} (target: at most 12)", many.div_duration_f64(few));
}
