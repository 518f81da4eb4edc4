//! `gpu-timed doctor --kernels` passes on a sound CUPTI, and fails on one that is not.

use std::process::Command;

use gpu_timed_tests::{Scenario, Setting, apply, case};

use crate::support::COMMAND;

fn doctor() -> Scenario {
    let mut command = Command::new(COMMAND);
    command.args(["doctor", "--kernels"]);
    Scenario::command(command).simulated()
}

fn statuses(printed: &str) -> String {
    Vec::from_iter(printed.lines().filter_map(|line| line.split(' ').next())).join(" ")
}

#[apply(case)]
fn a_sound_cupti_passes_and_its_costs_are_measured() {
    let outcome = doctor().set(Setting::Capability(90)).env("GPU_TIMED_KERNELS", "0").run();
    assert_eq!(statuses(&outcome.stdout), "ok ok ok ok ok ok ok info skipped ok info info ok");
    for text in [
        "version 130200",
        "gave code 39",
        "a launch takes",
        "events add",
        "dependent kernel",
        "its thread's buffers",
    ] {
        assert!(outcome.stdout.contains(text), "{text}");
    }
}

#[apply(case)]
fn an_old_cupti_on_an_old_gpu_passes_too() {
    let outcome = doctor().env("CUPTI_STAND_IN", "version=19").run();
    assert!(outcome.stdout.contains("shared buffers") && !outcome.stdout.contains("dependent"));
}

#[apply(case)]
fn a_cupti_that_is_missing_refuses_drops_or_is_silent_fails_with_the_cause() {
    for (variable, value, text) in [
        ("GPU_TIMED_CUPTI", "/no/such/file", "/no/such/file"),
        ("CUPTI_STAND_IN", "refuse=35", "may not profile"),
        ("CUPTI_STAND_IN", "drop_every=2", "dropped by CUPTI"),
        ("CUPTI_STAND_IN", "untimed_every=2", "without times"),
        ("CUPTI_STAND_IN", "fatal_after=5", "failed to allocate"),
        ("CUPTI_STAND_IN", "silent=on", "got no record"),
    ] {
        let outcome = doctor().env(variable, value).run_to_status(1);
        let failure = outcome.stdout.lines().find(|line| line.starts_with("FAILED")).unwrap();
        assert!(failure.contains(text), "{failure}");
    }
}
