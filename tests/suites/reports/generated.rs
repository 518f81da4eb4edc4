//! Random reports of each mode, for property tests. A new figure gets its values here.

use std::cmp::Reverse;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use serde_json::{Value, json};

use crate::made_up::{Edit, estimated_row, gpu_row, host_row, nested, times};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Events,
    Kernels,
    Budget,
}

pub const MODES: [Mode; 3] = [Mode::Events, Mode::Kernels, Mode::Budget];

/// Checks `property` on seeded values of `strategy`.
#[track_caller]
pub fn for_all<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(19),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        property(value);
        Ok(())
    });
    if let Err(TestError::Fail(reason, _) | TestError::Abort(reason)) = outcome {
        panic!("{reason}");
    }
}

fn durations(calls: usize) -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec((0..20_u32, 1_000..2_000_u64).prop_map(|(scale, ns)| ns << scale), calls)
}

fn launched(numbers: &[u64]) -> Value {
    let fields = "kernels kernel_ns h2d_count h2d_bytes d2h_ns syncs blocked_ns launch_ns allocate_ns \
                  load_ns pageable_bytes";
    fields.split_whitespace().zip(numbers.iter().copied()).collect()
}

/// The row `f{index}`, which is the same site in every report. The last of five has no GPU time.
fn row(mode: Mode, index: usize) -> impl Strategy<Value = Value> {
    let clocks = (1..8_usize).prop_flat_map(|calls| (durations(calls), durations(calls)));
    (clocks, prop::collection::vec(1..1_u64 << 29, 12)).prop_map(move |((gpu, host), numbers)| {
        let name = format!("f{index}");
        let mut row = gpu_row(&name, &gpu).with(json!({
            "host": times(&host), "shared_calls": numbers[0] % 2,
            "gpu": { "self_ns": gpu[0] },
            "memory": {
                "source": "pool", "count": gpu.len(), "peak_bytes": numbers[7] + numbers[8],
                "growth_bytes": numbers[8], "retained_bytes": numbers[9] as i64 - (1 << 28),
            },
            "bytes": { "amount": numbers[10] as f64, "ns": gpu[0] },
            "bytes_per_s": numbers[10] as f64 * 1e9 / gpu[0] as f64,
            "waits": { "gpu_ns": numbers[11], "idle_bound_ns": numbers[11] / 9, "host_ns": 1, "host_waited_ns": 0 },
        }));
        if mode == Mode::Budget {
            let weighted = gpu.iter().zip(&numbers).map(|(&ns, number)| (ns, 2 + *number as usize % 9));
            let sampled = estimated_row(&name, &Vec::from_iter(weighted), 0.3);
            let [calls, untimed] = ["calls", "untimed"].map(|field| &sampled[field]);
            let gpu = json!({ "estimated": sampled["gpu"]["estimated"] });
            row = row.with(json!({ "calls": calls, "untimed": untimed, "gpu": gpu }));
            row["host"]["estimated"] = times(&host);
        }
        if index == 4 {
            row = host_row(&name, &host);
        }
        if mode == Mode::Kernels {
            if index != 4 {
                let work_ns = numbers[1] + numbers[4];
                row["launched_bytes"] = json!(numbers[10] as f64);
                row["bytes_per_s"] = json!(numbers[10] as f64 * 1e9 / work_ns as f64);
            }
            let own = launched(&Vec::from_iter(numbers.iter().map(|number| number.div_ceil(2))));
            row = row.with(json!({ "launched": launched(&numbers), "self_launched": own, "busy_ns": numbers[1], "replays": numbers[2], "held_bytes": numbers[3] }));
        }
        row
    })
}

pub fn report(mode: Mode) -> impl Strategy<Value = Value> {
    let rows = (1..=5_usize)
        .prop_flat_map(move |count| Vec::from_iter((0..count).map(|at| row(mode, at))));
    (rows, prop::collection::vec(1..1_u64 << 29, 7)).prop_map(move |(rows, numbers)| {
        let parent = |index: usize| index.checked_sub(1).map(|index| index / 2);
        let mut report =
            nested(&Vec::from_iter(rows.iter().enumerate().map(|(at, row)| (parent(at), row.clone()))));
        if mode == Mode::Kernels {
            let kernel = |(at, row): (usize, &Value)| {
                let work = &row["self_launched"];
                json!({ "name": "gemm", "function": at, "count": work["kernels"], "total_ns": work["kernel_ns"] })
            };
            report["kernels"] = rows.iter().enumerate().map(kernel).collect();
            report["kernels"].as_array_mut().unwrap().sort_by_key(|it| Reverse(it["total_ns"].as_u64()));
            report["outside_spans"] = launched(&numbers);
            for (node, row) in report["tree"].as_array_mut().unwrap().iter_mut().zip(&rows) {
                node["kernel_ns"] = row["launched"]["kernel_ns"].clone();
                node["self_kernel_ns"] = row["self_launched"]["kernel_ns"].clone();
            }
        }
        report
    })
}
