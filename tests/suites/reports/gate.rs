//! What `gpu-timed diff` must catch, and the noise that it must not.

use gpu_timed_tests::{apply, case};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::{Value, json};

use crate::desk::{Desk, Printed, lines_of};
use crate::diff::diff;
use crate::made_up::{Edit, MS, US, gpu_row, host_row, launching, report, traced};

#[track_caller]
fn assert_code(printed: &Printed, code: i32) {
    assert_eq!(printed.code, Some(code), "{}{}", printed.stdout, printed.stderr);
}

fn dense(line: u32, ns: u64) -> Value {
    gpu_row("app::Dense::apply", &[ns; 20]).with(json!({ "line": line }))
}

fn dense_of(element: &str, line: u32, ns: u64) -> Value {
    dense(line, ns).with(json!({ "impl": format!("Dense<{element}>") }))
}

#[apply(case)]
fn sites_of_one_name_stay_apart_when_their_lines_move() {
    let base = [dense(10, 5 * MS), dense(20, 200 * US)];
    let new = [dense(30, 400 * US), dense(20, 5 * MS)];
    let printed = diff(&base, &new, &[]);
    assert_code(&printed, 1);
    let rows = lines_of(&printed.stdout, "app::Dense");
    assert_eq!(
        (rows.len(), rows[0][0], rows[0][3]),
        (2, "app::Dense::apply (main.rs:30)", "200 µs → 400 µs")
    );

    let desk = Desk::new();
    desk.save("a.json", &report(&base)).save("b.json", &report(&new));
    let merged = desk.json("a.json b.json");
    let rows = merged["functions"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["gpu"]["mean_ns"])), [5 * MS, 300 * US]);
    assert_eq!(desk.json("b.json a.json"), merged);
}

#[apply(case)]
fn an_impl_identifies_its_site_wherever_it_moves() {
    let base = [dense_of("f32", 10, 5 * MS), dense_of("i8", 20, 200 * US)];
    let moved =
        |ns: u64| [dense_of("i8", 5, ns), dense_of("f16", 10, MS), dense_of("f32", 20, 5 * MS)];
    assert_code(&diff(&base, &moved(200 * US), &[]), 0);
    let printed = diff(&base, &moved(400 * US), &[]);
    assert_code(&printed, 1);
    assert_eq!(lines_of(&printed.stdout, "app::Dense<i8>::apply")[0][4], "+100.0%");
    assert_code(&diff(&base, &moved(400 * US), &["--filter", "-Dense<i8>"]), 0);

    // A released report has no `impl`.
    let old = [dense(8, 5 * MS), dense(18, 100 * US)];
    assert_eq!(lines_of(&diff(&old, &base, &[]).stdout, "app::Dense<i8>")[0][4], "+100.0%");
}

#[apply(case)]
fn a_site_that_did_not_run_keeps_its_place_among_its_namesakes() {
    let never = |line: u32| dense(line, 1).with(json!({ "calls": 0, "gpu": null, "host": null }));
    let printed = diff(&[dense(10, 5 * MS), dense(20, MS)], &[never(11), dense(21, MS)], &[]);
    assert_code(&printed, 0);
    assert_eq!(lines_of(&printed.stdout, "app::Dense")[0][3], "1.00 ms");
}

#[apply(case)]
fn a_fall_back_to_the_cpu_fails_even_for_some_of_the_calls() {
    let base = [gpu_row("step", &[MS; 20])];
    let printed = diff(&base, &[host_row("step", &[MS; 20])], &[]);
    assert_code(&printed, 1);
    assert!(
        printed.stdout.contains("no_device")
            && printed.stdout.ends_with("1 regression above 5%.\n")
    );
    assert_code(&diff(&base, &[gpu_row("step", &[MS; 10]), host_row("step", &[MS; 10])], &[]), 1);
    // A first call often starts CUDA, and is a larger part of a shorter run.
    let run = |calls: usize| [host_row("step", &[MS]), gpu_row("step", &vec![MS; calls])];
    assert_code(&diff(&run(99), &run(9), &[]), 0);
}

#[apply(case)]
fn a_comparison_of_nothing_exits_with_2_and_its_cause() {
    let old = [gpu_row("old::step", &[MS; 20])];
    let new = [gpu_row("new::step", &[MS; 20])];
    for (printed, cause) in [
        (diff(&old, &new, &[]), "renamed"),
        (diff(&[], &new, &[]), "the base report has no calls"),
        (diff(&old, &[], &["--format", "md"]), "the new report has no calls"),
        (diff(&old, &old, &["--filter", "attn"]), "--filter keeps no row"),
    ] {
        assert_code(&printed, 2);
        assert!(
            printed.stderr.contains(cause) && printed.stderr.contains("base.json"),
            "{printed:?}"
        );
        assert!(printed.stdout.contains("Nothing was compared"), "{printed:?}");
    }
}

#[apply(case)]
fn more_calls_at_the_same_mean_are_shown_and_fail_by_total() {
    let step = |calls: usize| [gpu_row("step", &vec![MS; calls])];
    let by_mean = diff(&step(20), &step(100), &[]);
    assert_code(&by_mean, 0);
    assert_eq!(
        lines_of(&by_mean.stdout, "step")[0][1..4],
        ["20 → 100", "20.0 ms → 100 ms", "1.00 ms"]
    );
    assert!(by_mean.stdout.contains("--by total"));
    for calls in [1, 20] {
        assert_code(&diff(&step(calls), &step(5 * calls), &["--by", "total"]), 1);
    }
    let batched = [gpu_row("step", &[5 * MS; 20])];
    assert_code(&diff(&step(100), &batched, &["--by", "total"]), 0);
    assert_code(&diff(&step(100), &[gpu_row("step", &[6 * MS; 20])], &["--by", "total"]), 1);
}

/// Compares folders of runs of a row whose calls are up to 10% longer or shorter than usual.
/// Returns how many of 20 comparisons fail.
fn alarms(runs: [usize; 2], calls: usize, new_percent: u64) -> usize {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(15);
    let fails = |_: &u32| {
        let desk = Desk::new();
        for (side, runs, percent) in [("base", runs[0], 100), ("new", runs[1], new_percent)] {
            for run in 0..runs {
                let calls = Vec::from_iter(
                    (0..calls).map(|_| random.random_range(900..=1_100) * percent * 100),
                );
                desk.save(&format!("{side}/{run}.json"), &report(&[gpu_row("load", &calls)]));
            }
        }
        desk.call(&["diff", "base", "new"]).code != Some(0)
    };
    (0..20).filter(fails).count()
}

#[apply(case)]
fn jitter_raises_no_alarm() {
    for (runs, calls) in [([1, 1], 1), ([5, 5], 1), ([5, 1], 1), ([1, 1], 2), ([1, 1], 5)] {
        assert_eq!(alarms(runs, calls, 100), 0, "{runs:?} runs of {calls} calls");
    }
}

#[apply(case)]
fn the_spread_between_runs_lets_a_single_call_be_judged() {
    assert_eq!([alarms([5, 5], 1, 130), alarms([8, 1], 1, 160)], [20, 20]);
    let printed = diff(&[gpu_row("load", &[MS])], &[gpu_row("load", &[2 * MS])], &[]);
    assert!(
        printed.stdout.ends_with("1 row rose by more, with too few calls to tell.\n"),
        "{printed:?}"
    );
}

#[apply(case)]
fn runs_that_differ_among_themselves_are_noise_and_ranks_are_not() {
    let desk = Desk::new();
    for (at, us) in [1_000, 1_300, 900, 1_200].into_iter().enumerate() {
        for (side, percent) in [("base", 100), ("new", 115)] {
            let run = report(&[gpu_row("step", &[us * percent * 10; 500])]);
            desk.save(&format!("runs-{side}/{at}.json"), &run);
            desk.save(&format!("ranks-{side}/{at}.json"), &run.on_rank(at));
        }
    }
    assert_code(&desk.call(&["diff", "runs-base", "runs-new"]), 0);
    assert_code(&desk.call(&["diff", "ranks-base", "ranks-new"]), 1);
    // A total is that of one run, however many there are.
    let printed = desk.call(&["diff", "runs-base/1.json", "runs-base", "--by", "total"]);
    assert_eq!(lines_of(&printed.stdout, "step")[0][1..3], ["500", "650 ms → 550 ms"]);
}

#[apply(case)]
fn a_captured_row_is_judged_by_its_work_in_one_replay() {
    let captured = |replays: u64, kernels: u64, us: u64| {
        let row = host_row("layer", &[US])
            .with(json!({ "untimed": { "captured": 1, "no_device": 0 }, "replays": replays }));
        traced(&[launching(row, replays * kernels, replays * kernels * us * US)])
    };
    let desk = Desk::new();
    desk.save("base.json", &captured(10, 4, 500));
    for (new, change, code) in [
        (captured(10, 1, 1_200), "-40.0%", 0),
        (captured(5, 8, 500), "+100.0%", 1),
        (captured(30, 4, 500), "0.0%", 0),
    ] {
        let printed = desk.save("new.json", &new).call(&["diff", "base.json", "new.json"]);
        assert_code(&printed, code);
        assert!(lines_of(&printed.stdout, "layer")[0].contains(&change), "{printed:?}");
    }
}
