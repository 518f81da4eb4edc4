//! The mark for an idle stream, against the work that real programs launched.

use std::collections::HashMap;

use gpu_timed_tests::{
    apply, case,
    replay::{self, Comparison, Launched, Trace},
};

/// Slow enough that a pause of the test's own does not decide a row of one call.
const SLOWDOWN: u64 = 300;

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_have_every_idle_row_marked_and_few_busy_ones() {
    // Of the one-thread traces' rows: those that are marked, and all.
    let mut idle = [0; 2];
    let mut busy = [0; 2];
    for path in replay::real_traces() {
        let scenario =
            replay::scenario(&path, SLOWDOWN).env("GPU_TIMED_OUTPUT", "report.json,rows.csv");
        let outcome = scenario.run();
        let csv = outcome.file("rows.csv");
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let rows = reader.deserialize::<HashMap<String, String>>().map(Result::unwrap);
        let marked = Vec::from_iter(
            rows.filter(|row| row["marks"].contains("follows host")).map(|row| row["name"].clone()),
        );
        let comparison =
            Comparison::new(&Launched::expected_for(&path), &outcome.report(), SLOWDOWN);
        let count = |has_ratio: fn(f64) -> bool| {
            let rows = comparison.0.iter().filter(|row| has_ratio(row.ratio()));
            [rows.clone().filter(|row| marked.contains(&row.name)).count(), rows.count()]
        };
        let over_twice = count(|ratio| ratio > 2.0);
        let close = count(|ratio| (ratio - 1.0).abs() <= 0.1);
        outcome.figure(format_args!(
            "{}: marked {} of {} rows over twice their work, {} of {} within 10%",
            path.file_stem().unwrap().display(),
            over_twice[0],
            over_twice[1],
            close[0],
            close[1],
        ));
        if Trace::read(&path).unwrap().thread_count() == 1 {
            idle = [0, 1].map(|at| idle[at] + over_twice[at]);
            busy = [0, 1].map(|at| busy[at] + close[at]);
        }
    }
    assert!(idle[1] > 0 && idle[0] == idle[1], "{idle:?}");
    assert!(busy[1] > 0 && busy[0] * 10 <= busy[1], "{busy:?}");
}
