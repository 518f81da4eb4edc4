//! `Report::since` and `Report::function`.

use gpu_timed::Report;
use gpu_timed_tests::{Rows, Scenario, apply, case};
use serde_json::{Value, json};

use crate::made_up::{Edit, MIB, MS, US, gpu_row, memory, nested, report};

fn parse(report: Value) -> Report {
    serde_json::from_value(report).unwrap()
}

#[apply(case)]
fn since_has_the_counts_totals_and_percentiles_of_the_calls_between() {
    let fast = [100 * US; 1_000];
    let slow = Vec::from_iter((1..=100).map(|ms| ms * MS));
    let step = |calls: &[u64], count: u64, retained: i64| {
        let used = json!({ "memory": { "count": count, "retained_bytes": retained } });
        gpu_row("step", calls).with(memory("pool", MIB, MIB)).with(used)
    };
    let earlier = parse(nested(&[(None, gpu_row("load", &[MS])), (None, step(&fast, 1_000, 64))]));
    // The rows come in another order, with a new one.
    let now = parse(nested(&[
        (None, step(&[&fast[..], &slow].concat(), 1_100, 96)),
        (Some(0), gpu_row("new", &[MS])),
        (None, gpu_row("load", &[MS])),
    ]));
    let between = now.since(&earlier);
    between.assert_balanced();
    let step = between.function("step").unwrap();
    let gpu = step.gpu.as_ref().unwrap();
    assert_eq!(
        [step.calls, gpu.total_ns, gpu.mean_ns, gpu.max_ns],
        [100, 5_050 * MS, 50_500 * US, 100 * MS]
    );
    for (found, ms) in [(gpu.min_ns, 1), (gpu.p50_ns, 50), (gpu.p99_ns, 99)] {
        assert!(found.abs_diff(ms * MS) <= ms * MS / 100, "{found} for {ms} ms");
    }
    assert_eq!(step.memory.as_ref().map(|it| (it.count, it.retained_bytes)), Some((100, 32)));
    assert_eq!((between.function("load"), between.row("new").calls), (None, 1));
    let paths = Vec::from_iter(between.tree.iter().map(|node| (node.calls, node.gpu_total_ns)));
    assert_eq!(paths, [(100, Some(5_050 * MS)), (1, Some(MS)), (0, None)]);
}

#[apply(case)]
fn a_call_counts_in_the_interval_in_which_it_finishes() {
    let open = json!({ "calls": 3, "untimed": { "unfinished": 2 } });
    let reports = [
        report(&[]),
        report(&[gpu_row("step", &[MS]).with(open)]),
        report(&[gpu_row("step", &[MS; 3])]),
    ]
    .map(parse);
    assert_eq!([1, 2].map(|at| reports[at].since(&reports[at - 1]).row("step").calls), [1, 2]);
}

#[apply(case)]
fn the_tree_counts_a_call_in_the_same_interval_as_the_table() {
    Scenario::new(|| {
        let open = gpu_timed::span!("step");
        let earlier = gpu_timed::peek();
        drop(open);
        for (report, calls) in
            [(earlier.since(&Report::default()), 0), (gpu_timed::peek().since(&earlier), 1)]
        {
            let row = &report.functions[report.tree[0].function];
            assert_eq!([row.calls, report.tree[0].calls], [calls; 2]);
        }
    })
    .run();
}

#[apply(case)]
fn counts_that_began_again_are_given_whole() {
    let [earlier, now] = [5, 2].map(|calls| parse(report(&[gpu_row("step", &vec![MS; calls])])));
    let between = now.since(&earlier);
    assert_eq!(between.functions, now.functions);
    assert!(between.notes_of("since")[0].contains("began again"));
}

#[apply(case)]
fn function_finds_the_one_row_that_ran_by_its_name_or_a_suffix() {
    let report = parse(report(&[
        gpu_row("app::Model::forward", &[MS]),
        gpu_row("app::BigModel::forward", &[MS; 2]),
        gpu_row("lib::Model::forward", &[MS]).with(json!({ "calls": 0, "gpu": null })),
    ]));
    let names = ["Model::forward", "app::BigModel::forward", "forward", "odel::forward", ""];
    assert_eq!(
        names.map(|name| Some(report.function(name)?.calls)),
        [Some(1), Some(2), None, None, None]
    );
}
