//! Many processes' reports as one.

use gpu_timed_tests::{apply, case};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of};
use crate::made_up::{Edit, MIB, MS, gpu_row, host_row, memory, nested, percentile, report};

#[apply(case)]
fn sums_are_exact_and_percentiles_close_in_any_order_and_grouping() {
    let duration = (0..36_u32, 1_000..2_000_u64).prop_map(|(scale, ns)| (ns << scale) >> 10);
    let ranks = prop::collection::vec(prop::collection::vec(duration, 1..60), 3..7);
    let config = Config {
        cases: 20,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&ranks, |ranks| {
        let desk = Desk::new();
        let mut files = Vec::from_iter((0..ranks.len()).map(|rank| format!("{rank}.json")));
        for (rank, durations) in ranks.iter().enumerate() {
            let work = json!({ "device": rank, "flops": { "amount": 0.1 * durations[0] as f64, "ns": 7 } });
            let own = (None, host_row(&format!("only{rank}"), &[MS]));
            let step = (Some(0).filter(|_| rank % 2 == 0), gpu_row("step", durations).with(work));
            // Processes that look the same must not make the order matter either.
            desk.save(&files[rank], &nested(&[own, step]).on_rank(rank / 2));
        }
        let merged = desk.json(&files.join(" "));
        let mut all = ranks.concat();
        all.sort_unstable();
        let gpu = &merged["functions"][ranks.len()]["gpu"];
        let figures = ["count", "total_ns", "min_ns", "max_ns"].map(|it| gpu[it].as_u64().unwrap());
        prop_assert_eq!(figures, [all.len() as u64, all.iter().sum(), all[0], percentile(&all, 100)]);
        for percent in [50, 95, 99] {
            let (found, truth) = (gpu[format!("p{percent}_ns")].as_u64().unwrap(), percentile(&all, percent));
            prop_assert!(found.abs_diff(truth) <= truth / 100, "{found} for {truth}");
        }

        files.reverse();
        prop_assert_eq!(&desk.json(&files.join(" ")), &merged);
        desk.save("part.json", &desk.json(&files[1..].join(" ")));
        let regrouped = desk.json(&format!("part.json {}", files[0]));
        for field in ["gpu", "by_process"] {
            prop_assert_eq!(&regrouped["functions"][ranks.len()][field], &merged["functions"][ranks.len()][field]);
        }
        prop_assert_eq!(&regrouped["tree"], &merged["tree"]);
        Ok(())
    });
    outcome.unwrap();
}

fn merged(reports: impl IntoIterator<Item = Value>) -> Desk {
    let desk = Desk::new();
    for (rank, report) in reports.into_iter().enumerate() {
        desk.save(&format!("job/{rank}.json"), &report.on_rank(rank));
    }
    desk
}

#[apply(case)]
fn the_slowest_rank_is_named_with_its_ratio_to_the_median() {
    let desk = merged([9, 10, 30, 10].map(|ms| report(&[gpu_row("step", &[ms * MS; 5])])));
    let text = desk.stdout("show job");
    assert_eq!(
        lines_of(&text, "step")[1],
        ["step", "rank 2", "3.00×", "150 ms", "50.0 ms", "GPU", "4"]
    );
    assert_eq!(
        desk.json("job")["functions"][0]["slowest"],
        json!({ "rank": 2, "pid": 102, "ratio": 3.0 })
    );
    assert!(desk.stdout("show job --format csv").ends_with(",rank 2,3\n"));
}

#[apply(case)]
fn rows_match_by_name_and_label_and_keep_their_weakest_claims() {
    let step = |changes: Value| gpu_row("step", &[MS]).with(changes);
    let first = step(memory("pool", 9 * MIB, MIB))
        .with(json!({ "calls": 3, "untimed": { "new_reason": 2 } }));
    let second =
        step(memory("device", MIB, 2 * MIB)).with(json!({ "device": 1, "stream": "guessed" }));
    let note = |text: &str| json!({ "kind": "some", "text": text });
    let desk = merged([
        report(&[first, step(json!({ "label": "a" }))]).with(json!({ "notes": [note("all")] })),
        report(&[second]).with(json!({ "notes": [note("all"), note("mine")] })),
    ]);
    let json = desk.json("job");
    let expected = json!({
        "label": null, "device": null, "stream": "guessed", "calls": 4, "untimed": { "new_reason": 2 },
        "memory": { "source": "device", "peak_bytes": 9 * MIB, "growth_bytes": 2 * MIB, "retained_bytes": -2 },
    });
    assert_eq!(json["functions"][0].clone().with(expected), json["functions"][0]);
    assert_eq!(json["functions"][1]["label"], "a");
    assert_eq!(json["notes"], json!([note("all"), note("rank 1: mine")]));
}
