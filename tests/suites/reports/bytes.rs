//! A device's memory by kind, what keeps growing, and what was refused.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, assert_omits, assert_says, lines_of};
use crate::made_up::{Edit, GIB, MIB, MS, gpu_row, host_row, memory, nested, report};

/// The figures of a device that has these parts, in MiB.
fn level([allocated, spare, mapped, graphs, other]: [u64; 5]) -> Value {
    json!({
        "in_use_bytes": (allocated + mapped) * MIB, "reserved_bytes": (allocated + mapped + spare) * MIB,
        "mapped_bytes": mapped * MIB, "graph_bytes": graphs * MIB,
        "device_bytes": (allocated + spare + mapped + graphs + other) * MIB,
    })
}

fn on_a_device(report: Value, memory: Value) -> Value {
    let devices = [0, 1].map(|index| json!({ "index": index, "total_bytes": 24 * GIB }));
    report.with(json!({ "memory": [memory], "machine": { "devices": devices } }))
}

fn with_memory(memory: Value) -> Value {
    on_a_device(report(&["step", "log_metrics", "load"].map(|it| gpu_row(it, &[MS]))), memory)
}

#[apply(case)]
fn the_account_adds_up_and_is_shown_when_what_no_row_holds_is_material() {
    let desk = Desk::new();
    desk.save("r.json", &with_memory(level([2_048, 100, 39_936, 4_096, 512])));
    let parts = "2.00 GiB allocated, 100 MiB spare in the pool, 39.0 GiB mapped, 4.00 GiB in graphs, 512 MiB other";
    for format in ["table", "md", "html"] {
        assert_says(
            &desk.stdout(&format!("show r.json --format {format}")),
            &["GPU 0 had 45.6 GiB in use when last read:", parts],
        );
    }
    let metrics = desk.stdout("show r.json --format prom");
    let sizes = metrics.lines().filter(|line| line.starts_with("gpu_timed_device_memory_bytes{"));
    let sizes = sizes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(sizes.sum::<u64>(), 46_692 * MIB);

    let usual = with_memory(level([2_048, 60, 0, 0, 700]));
    assert_omits(&usual.text(), &[" in use"]);
    let page = desk.save("r.json", &usual).stdout("show r.json --format html");
    assert_says(&page, &["<span title=\"allocated\" style=\"width:72.93%\">"]);

    // The pool was never used, and all was freed before the exit.
    let cache = level([0, 0, 0, 0, 526]).with(json!({ "at_peak": level([0, 0, 0, 0, 40_960]) }));
    assert_says(
        &with_memory(cache).text(),
        &["GPU 0 had 40.0 GiB in use at the peak: 40.0 GiB other"],
    );
    // All was freed, and the pool keeps it.
    let freed =
        level([0, 4_096, 0, 0, 526]).with(json!({ "at_peak": level([4_096, 0, 0, 0, 526]) }));
    assert_omits(&with_memory(freed).text(), &["spare in the pool"]);
}

#[apply(case)]
fn the_page_lists_every_holder() {
    let rows = Vec::from_iter((0..9).map(|at| gpu_row(&format!("holder{at}"), &[MS])));
    let holders = (0..9)
        .map(|at| json!({ "function": at, "held_bytes": 0, "held_at_peak_bytes": (at + 1) * MIB }));
    let held = json!({ "peak_bytes": 50 * MIB, "holders": Value::from_iter(holders) });
    let desk = Desk::new();
    let page =
        desk.save("r.json", &on_a_device(report(&rows), held)).stdout("show r.json --format html");
    let table = page.split("id=\"holders\"").nth(1).unwrap().split("</section>").next().unwrap();
    assert_eq!(table.matches("<tr data-text").count(), 10);
    assert_says(
        table,
        &["holder0</td><td>GPU 0</td><td>1.00 MiB", "call)</td><td>GPU 0</td><td>5.00 MiB"],
    );
}

#[apply(case)]
fn a_function_that_keeps_growing_is_named_though_all_was_freed_and_its_labels_add_up() {
    let layer = |label: &str| gpu_row("append", &[MS]).with(json!({ "label": label }));
    let rows =
        [gpu_row("Trainer::step", &[MS]), gpu_row("log_metrics", &[MS]), layer("0"), layer("1")];
    let growing = [(2, 1), (1, 8), (3, 1)]
        .map(|(row, mib)| json!({ "function": row, "step": 0, "calls": 10, "bytes": mib * MIB }));
    let leaking = on_a_device(report(&rows), json!({ "peak_bytes": GIB, "growing": growing }));
    let line = "log_metrics by 8.00 MiB a step, append by 2.00 MiB a step, over 10 calls of Trainer::step. \
                The names are the allocators'";
    assert_says(&leaking.text(), &[&format!("Growing: {line}")]);

    // A merge gives the rows new numbers.
    let desk = Desk::new();
    desk.save("0.json", &with_memory(json!({})).on_rank(0)).save("1.json", &leaking.on_rank(1));
    assert_says(
        &desk.stdout("show 0.json 1.json"),
        &[&format!("Growing on rank 1, GPU 0: {line}")],
    );
    desk.save(
        "bad.json",
        &with_memory(json!({ "growing": [{ "step": 9, "calls": 1, "bytes": 1 }] })),
    );
    desk.refuses("show bad.json", &["not an index"]);
}

/// 100 steps, each of whose `callees` returns 8 MiB. 12 GiB were loaded before them.
fn steps(callees: usize, memory_now: Value) -> Value {
    let row =
        |name: &str| gpu_row(name, &[MS; 100]).with(memory("pool", 12 * GIB + 800 * MIB, 8 * MIB));
    let inner = (0..callees).map(|at| (Some(0), row(&format!("f{at}"))));
    let mut steps = nested(&Vec::from_iter([(None, row("step"))].into_iter().chain(inner)));
    steps["tree"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| it["retained_bytes"] = json!(800 * MIB));
    on_a_device(steps, memory_now)
}

#[apply(case)]
fn with_events_alone_a_rise_has_its_amount_and_names_only_if_they_are_few() {
    let growing = [json!({ "function": null, "step": 0, "calls": 100, "bytes": 8 * MIB })];
    let text = |callees: usize, in_use_bytes: u64| {
        steps(callees, json!({ "in_use_bytes": in_use_bytes, "growing": growing })).text()
    };
    assert_says(
        &text(2, 12 * GIB + 800 * MIB),
        &[
            "Growing: the device's use rose by 800 MiB, and is still up: 8.00 MiB a step, over 100 calls of step. \
             It may come from f0 or f1.",
            "Left allocated: 12.8 GiB",
        ],
    );
    // The leak was freed and the weights were not.
    let many = text(9, 12 * GIB);
    assert_says(&many, &["rose by 800 MiB: 8.00 MiB a step", "GPU_TIMED_KERNELS=1 tells who"]);
    assert_omits(&many, &["may come from"]);
}

#[apply(case)]
fn what_calls_retain_is_no_leak_without_a_rise() {
    assert_omits(
        &steps(1, json!({ "in_use_bytes": 0 })).text(),
        &["Growing", "leaves", "Left allocated"],
    );
}

fn refused(row: usize, gib: u64, count: u64) -> Value {
    level([4_096, 0, 0, 18_432, 512])
        .with(json!({ "function": row, "path": [row], "bytes": gib * GIB, "count": count }))
}

fn with_refusals(refusals: &[Value]) -> Value {
    with_memory(json!({ "peak_bytes": GIB })).with(json!({ "failed_allocations": refusals }))
}

#[apply(case)]
fn the_latest_refusal_comes_first_with_its_own_sizes_and_the_counts_add_up() {
    let rest = |count: u64| json!({ "is_rest": true, "count": count });
    let now = with_refusals(&[rest(26), refused(1, 2, 6), refused(2, 4, 1)]);
    let text = now.text();
    let account =
        "with 22.5 GiB of 24.0 GiB in use: 4.00 GiB allocated, 18.0 GiB in graphs, 512 MiB other";
    assert_says(
        &text,
        &[&format!(
            "wall time Out of memory on GPU 0: 4.00 GiB was refused in load, {account} \
             Out of memory on GPU 0: 2.00 GiB was refused in log_metrics (the latest of 6 there), {account} \
             Out of memory: 26 more refusals at other places"
        )],
    );
    assert_says(&now.parsed().to_prometheus(), &[r#"failed_allocations_total{device="0"} 33"#]);

    // The first place has lost its entry since.
    let earlier = with_refusals(&[rest(20), refused(0, 1, 5), refused(1, 100, 1)]);
    let between = now.parsed().since(&earlier.parsed()).failed_allocations;
    assert_eq!(Vec::from_iter(between.iter().map(|it| it.count)), [1, 5, 1]);
}

#[apply(case)]
fn the_sum_of_several_devices_is_not_set_against_the_size_of_one() {
    for each in [20, 5] {
        let on = |device: u32| {
            (
                Some(0),
                gpu_row("load", &[MS])
                    .with(memory("allocations", each * GIB, 0))
                    .with(json!({ "device": device })),
            )
        };
        let main = host_row("main", &[MS]).with(memory("allocations", 2 * each * GIB, 0));
        let text = on_a_device(nested(&[(None, main), on(0), on(1)]), json!({})).text();
        let line = format!("Memory peak: {}.0 GiB over all devices, set in main", 2 * each);
        assert_eq!(lines_of(&text, "Memory peak"), [[line]]);
    }
}
