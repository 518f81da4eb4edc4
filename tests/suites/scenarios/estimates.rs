//! How estimates reach a report. `tests/virtual_time` judges their bias and their errors.

use std::{thread, time::Duration};

use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, Setting, apply, case};
use serde_json::Value;

use crate::support::{Figures, kernel};

pub fn under_budget(scenario: Scenario) -> Outcome {
    run_with("1%", scenario)
}

pub fn run_with(budget: &str, scenario: Scenario) -> Outcome {
    let record = Duration::from_micros(2);
    scenario.set(Setting::RecordTime(record)).env("GPU_TIMED_BUDGET", budget).run()
}

/// The rows of this name that ran, as JSON has them.
pub fn rows<'a>(json: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    let rows = json["functions"].as_array().unwrap().iter().filter(|row| row["calls"] != 0);
    rows.filter(move |row| row["name"].as_str().unwrap().rsplit("::").next() == Some(name))
}

/// One field of the estimated GPU times, summed over the rows of this name.
pub fn estimated(outcome: &Outcome, name: &str, field: &str) -> f64 {
    let json = outcome.json("report.json");
    rows(&json, name).map(|row| row["gpu"]["estimated"][field].as_f64().unwrap_or(0.0)).sum()
}

/// Queues all of `work` before any runs, so that a busy host leaves no gaps in it, and waits for it.
pub fn at_once(gpu: &Gpu, work: impl FnOnce()) {
    let hold = gpu.hold();
    work();
    drop(hold);
    gpu.synchronize();
}

/// Runs `times` bursts, each with so many calls of each length in µs.
fn bursts(gpu: &Gpu, times: u32, calls: &[(u32, u64)]) {
    for _ in 0..times {
        at_once(gpu, || {
            for &(count, us) in calls {
                (0..count).for_each(|_| kernel(gpu, us));
            }
        });
    }
}

#[track_caller]
fn assert_exact(program: fn(), calls: u64, total_us: u64) {
    let outcome = under_budget(Scenario::new(program));
    let estimate = outcome.row("kernel").gpu.unwrap().estimated.unwrap();
    assert_eq!([outcome.row("kernel").counts().0, estimate.error_ns], [calls, 0]);
    outcome.assert_time("kernel", estimate.total_ns, total_us, calls);
}

#[apply(case)]
fn three_calls_well_apart() {
    let program = || {
        let gpu = Gpu::new();
        for us in [200_000, 1_000, 1_000] {
            bursts(&gpu, 1, &[(1, us)]);
            thread::sleep(Duration::from_millis(50));
        }
    };
    assert_exact(program, 3, 202_000);
}

#[apply(case)]
fn two_calls_after_a_reset() {
    let program = || {
        let gpu = Gpu::new();
        bursts(&gpu, 200, &[(100, 5)]);
        gpu_timed::reset();
        bursts(&gpu, 1, &[(2, 100_000)]);
    };
    assert_exact(program, 2, 200_000);
}

#[apply(case)]
fn the_median_of_two_phases_is_that_of_all_calls() {
    let program = || {
        let gpu = Gpu::new();
        bursts(&gpu, 640, &[(100, 15)]);
        bursts(&gpu, 500, &[(1, 2_000)]);
    };
    // Many of the timed calls are slow ones. The median is kept within the readings, which hold a record.
    let median_ns = estimated(&under_budget(Scenario::new(program)), "kernel", "p50_ns");
    assert!((14_000.0..19_000.0).contains(&median_ns), "{median_ns}");
}

#[apply(case)]
fn calls_that_every_picks_stand_for_the_rest_from_before_the_budget_on() {
    #[gpu_timed(stream = gpu.stream, every = 8)]
    fn step(gpu: &Gpu, index: u64) {
        (0..8).for_each(|_| kernel(gpu, if index == 0 { 5_000 } else { 100 }));
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        for index in 0..800 {
            if index == 400 {
                assert!(
                    gpu_timed::snapshot()
                        .function("step")
                        .unwrap()
                        .gpu
                        .as_ref()
                        .unwrap()
                        .estimated
                        .is_some()
                );
                gpu_timed::set_budget(0.01);
            }
            at_once(&gpu, || step(&gpu, index));
        }
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("step").counts(), (100, vec![("sampled_out", 700)]));
    assert_eq!(estimated(&outcome, "step", "count"), 800.0);
    for name in ["step", "kernel"] {
        let ratio = estimated(&outcome, name, "total_ns") / (40e6 + 799.0 * 800e3);
        assert!(
            (ratio - 1.0).abs() < 0.05 && estimated(&outcome, name, "error_ns") > 0.0,
            "{ratio}"
        );
    }
}

#[apply(case)]
fn a_rate_is_that_of_all_calls() {
    #[gpu_timed(stream = gpu.stream, flops = 1e6)]
    fn product(gpu: &Gpu, us: u64) {
        gpu.spin_us(us);
    }
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        (0..400).for_each(|_| at_once(&gpu, || (0..100).for_each(|_| product(&gpu, 20))));
        (0..400).for_each(|_| at_once(&gpu, || product(&gpu, 2_000)));
    }));
    // The slow calls are a quarter or more of those that are timed, and a hundredth of all.
    let ratio = outcome.row("product").flops_per_s.unwrap() / (40_400.0 * 1e6 / 1.6);
    assert!((0.6..1.6).contains(&ratio), "{ratio}");
}

#[apply(case)]
fn the_sample_of_waits_stands_for_the_calls_that_were_left_out_too() {
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        (0..20_000).for_each(|_| kernel(&gpu, 100));
    }));
    let json = outcome.json("report.json");
    let waits_ns = rows(&json, "kernel").next().unwrap()["waits"]["gpu_ns"].as_u64().unwrap();
    assert!(waits_ns > 2 * outcome.row("kernel").gpu_total(), "{waits_ns}");
}

#[apply(case)]
fn no_sum_falls_between_reports_and_the_buckets_add_up() {
    under_budget(Scenario::new(|| {
        let (gpu, mut before) = (Gpu::new(), std::collections::BTreeMap::<String, u64>::new());
        for round in 0..120 {
            for _ in 0..5 {
                let _step = span!("step", stream = gpu.stream);
                (0..60).for_each(|call| kernel(&gpu, 1 + (round * call) % 23));
            }
            let json = serde_json::to_value(gpu_timed::peek()).unwrap();
            for (name, clock) in
                [("step", "gpu"), ("step", "host"), ("kernel", "gpu"), ("kernel", "host")]
            {
                let it = &rows(&json, name).next().unwrap()[clock]["estimated"];
                let Some(buckets) = it["histogram"].as_array() else { continue };
                let number = |value: &Value| value.as_u64().unwrap();
                assert_eq!(
                    buckets.iter().map(|it| number(&it[1])).sum::<u64>(),
                    number(&it["count"])
                );
                let sums = ["total_ns", "sum_ns", "count", "error_ns"]
                    .map(|key| (key.to_owned(), &it[key]));
                for (key, now) in buckets.iter().map(|it| (it[0].to_string(), &it[1])).chain(sums) {
                    let earlier = before.insert(format!("{name} {clock} {key}"), number(now));
                    assert!(earlier <= Some(number(now)), "{name} {clock} {key}");
                }
            }
        }
        assert!(before["kernel gpu error_ns"] > 0 && before["kernel host error_ns"] > 0);
    }));
}

#[apply(case)]
fn each_process_draws_other_calls() {
    let program = || {
        let gpu = Gpu::new();
        // This runs up a debt, and draws no number. Of the next four calls, the first two are timed,
        // and one of the others.
        gpu_timed::measure(|| (0..2_000).for_each(|_| drop(span!("first", stream = gpu.stream))));
        at_once(&gpu, || [0, 0, 0, 5_000].into_iter().for_each(|us| kernel(&gpu, us)));
    };
    let drew_the_last = || {
        let outcome = Scenario::new(program).env("GPU_TIMED_BUDGET", "0.0001%").simulated().run();
        assert_eq!(outcome.row("kernel").counts().0, 3);
        outcome.row("kernel").gpu_total() > 4_000_000
    };
    let first = drew_the_last();
    assert!((0..24).any(|_| drew_the_last() != first));
}

#[apply(case)]
fn a_slow_first_call_that_every_picks_stands_only_for_itself() {
    Scenario::new(|| {
        let gpu = Gpu::new();
        let run = |first_us: u64| {
            let hold = gpu.hold();
            for call in 0..2_000 {
                let _span = span!("op", stream = gpu.stream, every = 50);
                gpu.spin_us(if call == 0 { first_us } else { 200 });
            }
            drop(hold);
            gpu_timed::snapshot()
        };
        let total_ms = |report: &gpu_timed::Report| {
            report
                .row("op")
                .gpu
                .as_ref()
                .unwrap()
                .estimated
                .as_ref()
                .unwrap()
                .total_ns
                .div_ceil(1_000_000)
        };
        let earlier = run(100_000);
        assert!((495..=505).contains(&total_ms(&earlier)), "{earlier}");
        gpu_timed::set_budget(0.01);
        let since = run(200).since(&earlier);
        assert!((380..=420).contains(&total_ms(&since)), "{since}");
    })
    .set(Setting::Queue(None))
    .run();
}
