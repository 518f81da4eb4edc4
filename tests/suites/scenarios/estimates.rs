//! Under a budget, the estimates hold on programs whose calls are not alike.
//!
//! `BUDGET_RUNS=N` runs each program N times, and prints how its estimates fared.

use std::{thread, time::Duration};

use cudarc::driver::sys;
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Gpu, Outcome, Scenario, Setting, apply, case, figure};
use serde_json::Value;

use crate::support::{Figures, kernel};

/// A sound estimate is within its error in over nine runs of ten, so it does not miss this often.
const TRIES: usize = 5;

pub fn under_budget(scenario: Scenario) -> Outcome {
    run_with("1%", scenario)
}

fn run_with(budget: &str, scenario: Scenario) -> Outcome {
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

fn timed_share(outcome: &Outcome) -> f64 {
    let rows = outcome.report().functions;
    let timed: u64 = rows.iter().map(|row| row.counts().0).sum();
    timed as f64 / rows.iter().map(|row| row.calls).sum::<u64>() as f64
}

/// Asserts that a run's miss is under its stated error plus 5%, for each `(row, field, truth)`.
#[track_caller]
pub fn assert_estimates(program: fn(), truths: &[(&str, &str, f64)]) {
    // A debug build's spans are so costly that 1% would time too few calls.
    let mut share = if cfg!(debug_assertions) { 0.08 } else { 0.01 };
    let mut run = || {
        let outcome = run_with(&format!("{share:.8}"), Scenario::new(program));
        // A busy machine stretches the run until the budget pays for most calls. They then read as
        // they do without one, with their events. So the next try gets a budget that must choose.
        if timed_share(&outcome) > 0.2 && std::env::var("BUDGET_RUNS").is_err() {
            share /= 4.0;
        }
        Vec::from_iter(truths.iter().map(|&(name, field, truth)| {
            let [found, total, error] =
                [field, "total_ns", "error_ns"].map(|it| estimated(&outcome, name, it));
            (found / truth, found / truth * error / total)
        }))
    };
    let holds = |&(ratio, error): &(f64, f64)| (ratio - 1.0).abs() < error + 0.05;
    if let Ok(count) = std::env::var("BUDGET_RUNS") {
        let runs = Vec::from_iter((0..count.parse().unwrap()).map(|_: u32| run()));
        for (index, (name, field, _)) in truths.iter().enumerate() {
            let mean = |of: &dyn Fn(&(f64, f64)) -> f64| {
                runs.iter().map(|run| of(&run[index])).sum::<f64>() / runs.len() as f64
            };
            let [ratio, error, held] =
                [mean(&|it| it.0), mean(&|it| it.1), mean(&|it| holds(it).into())];
            figure(format_args!(
                "simulator: {name} {field}: {ratio:.3} × truth, ±{error:.3}, holds in {held:.2}"
            ));
        }
        return;
    }
    // An error that is as large as the truth would excuse anything.
    let is_good = |it: &(f64, f64)| holds(it) && it.1 < 1.0;
    let misses =
        Vec::from_iter((0..TRIES).map(|_| run()).take_while(|run| !run.iter().all(is_good)));
    assert!(misses.len() < TRIES, "estimates and errors, over the truth: {misses:.3?}");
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

#[apply(case)]
fn steps_with_one_long_call_first() {
    let program = || bursts(&Gpu::new(), 1_200, &[(1, 1_000), (47, 20)]);
    assert_estimates(program, &[("kernel", "total_ns", 2.328e9), ("kernel", "count", 57_600.0)]);
}

#[apply(case)]
fn requests_with_one_long_call_and_a_pause() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..600 {
            bursts(&gpu, 1, &[(1, 2_000), (31, 20)]);
            thread::sleep(Duration::from_millis(20));
        }
    };
    assert_estimates(program, &[("kernel", "total_ns", 1.572e9)]);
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
    assert_estimates(program, &[("kernel", "total_ns", 202e6), ("kernel", "count", 3.0)]);
}

#[apply(case)]
fn two_calls_after_a_reset() {
    let program = || {
        let gpu = Gpu::new();
        bursts(&gpu, 200, &[(100, 5)]);
        gpu_timed::reset();
        bursts(&gpu, 1, &[(2, 100_000)]);
    };
    assert_estimates(program, &[("kernel", "total_ns", 200e6), ("kernel", "count", 2.0)]);
}

#[apply(case)]
fn a_hot_function_that_turns_slow() {
    let program = || {
        let gpu = Gpu::new();
        bursts(&gpu, 640, &[(100, 5)]);
        bursts(&gpu, 20, &[(1, 100_000)]);
    };
    assert_estimates(program, &[("kernel", "total_ns", 2.32e9)]);
}

#[apply(case)]
fn calls_of_which_most_are_discarded() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..1_000 {
            at_once(&gpu, || {
                for call in 0..50 {
                    let span = span!("lookup", stream = gpu.stream);
                    if call == 25 { gpu.spin_us(750) } else { span.discard() }
                }
            });
        }
    };
    assert_estimates(program, &[("lookup", "total_ns", 0.75e9)]);
}

#[apply(case)]
fn calls_of_which_most_are_captured() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..300 {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            gpu.stream.begin_capture(mode).unwrap();
            (0..100).for_each(|_| kernel(&gpu, 100));
            drop(gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap());
            bursts(&gpu, 1, &[(10, 100)]);
        }
    };
    assert_estimates(program, &[("kernel", "total_ns", 0.3e9)]);
}

#[apply(case)]
fn the_mean_and_the_median_of_two_phases() {
    let program = || {
        let gpu = Gpu::new();
        bursts(&gpu, 640, &[(100, 15)]);
        bursts(&gpu, 500, &[(1, 2_000)]);
    };
    // The median is kept within the readings, which hold a record.
    assert_estimates(program, &[("kernel", "mean_ns", 30_388.0), ("kernel", "p50_ns", 16_000.0)]);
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
