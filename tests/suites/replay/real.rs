//! Traces that were recorded on real GPUs, in the folder that `REPLAY_TRACES` names.

use std::{fs, path::Path, process::Command};

use gpu_timed_tests::{
    Outcome, apply, case,
    replay::{self, Comparison, Launched, STEADY_SLOWDOWN, Trace},
};
use serde_json::Value;

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_hold_the_work_of_their_expected_files() {
    for path in replay::real_traces() {
        let launched = Trace::read(&path).unwrap().launched();
        assert_eq!(launched, Launched::expected_for(&path), "{path:?}");
    }
}

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_replay_with_every_call_timed() {
    for path in replay::real_traces() {
        let expected = Launched::expected_for(&path);
        let outcome = replay::scenario(&path, STEADY_SLOWDOWN).run();
        let report = outcome.report();
        for (name, range) in &expected.ranges {
            let row = report.functions.iter().find(|row| row.name == *name).expect(name);
            assert_eq!(row.gpu.as_ref().map(|gpu| gpu.count), Some(range.calls), "{name}");
        }
        for (call, count) in [
            ("cuLaunchKernel", "kernels"),
            ("cuMemcpyHtoDAsync_v2", "h2d_count"),
            ("cuMemcpyDtoHAsync_v2", "d2h_count"),
            ("cuMemcpyDtoDAsync_v2", "d2d_count"),
            ("cuMemsetD8Async", "memset_count"),
        ] {
            let in_trace = expected.total[count] + expected.launched_earlier[count];
            assert_eq!(outcome.counters()[call] as u64, in_trace, "{call} in {path:?}");
        }
        let comparison = Comparison::new(&expected, &report, STEADY_SLOWDOWN);
        outcome.figure(format_args!("{}: {comparison}", path.file_stem().unwrap().display()));
    }
}

#[apply(case)]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_of_ranks_give_their_accounts_and_the_late_rank() {
    for job in replay::real_jobs() {
        let expected: Value =
            serde_json::from_slice(&fs::read(job.join("account.json")).unwrap()).unwrap();
        let mut merge = Command::new(env!("CARGO_BIN_EXE_gpu-timed-command"));
        merge.args(["show", "--format", "json"]);
        let mut outcomes = Vec::new();
        for (rank, path) in replay::traces_in(&job).iter().enumerate() {
            // A player that loses its core stays in the wrong span, so it has several tries.
            let mut tries = (0..8).map(|_| play_rank(path, rank, &expected["ranks"][rank]));
            let (outcome, error) = tries.find(|(_, error)| *error <= 0.15).expect("within 15%");
            outcome
                .figure(format_args!("rank {rank}: idle by function within {:.1}%", error * 100.0));
            merge.arg(outcome.dir.join("report.json"));
            outcomes.push(outcome);
        }
        let merged: Value = serde_json::from_slice(&merge.output().unwrap().stdout).unwrap();
        let late = merged["late_process"].as_u64().expect("a late process") as usize;
        assert_eq!(merged["processes"][late]["rank"], expected["late_rank"], "{job:?}");
    }
}

/// Checks the totals, and gives the largest error of the three longest idle times by function.
fn play_rank(path: &Path, rank: usize, expected: &Value) -> (Outcome, f64) {
    let outcome = replay::as_recorded(path, STEADY_SLOWDOWN).rank(rank as u32).run();
    let report = outcome.report();
    let (gpu, slowed) = (&report.gpus[0], |ns: &Value| ns.as_u64().unwrap() * STEADY_SLOWDOWN);
    for (key, ns) in [
        ("window_ns", gpu.window_ns),
        ("compute_ns", gpu.compute_ns),
        ("communication_ns", gpu.communication_ns),
        ("exposed_communication_ns", gpu.exposed_communication_ns),
        ("exposed_copy_ns", gpu.exposed_copy_ns),
        ("idle_ns", gpu.idle_ns),
    ] {
        assert_eq!(ns, slowed(&expected[key]), "{key} in {path:?}");
    }
    let during = expected["idle_during"].as_object().unwrap().iter();
    let mut during = Vec::from_iter(during.map(|(name, ns)| (slowed(ns), name)));
    during.sort();
    let errors = during.iter().rev().take(3).map(|&(true_ns, name)| {
        let found = gpu.idle_during.iter().filter(|it| report.functions[it.function].name == *name);
        found.map(|it| it.ns).sum::<u64>().abs_diff(true_ns) as f64 / true_ns as f64
    });
    (outcome, errors.fold(0.0, f64::max))
}
