//! `gpu-timed doctor --kernels` passes on a sound CUPTI, and fails on one that is not.

use std::process::Command;

use gpu_timed_tests::{Lasting, Scenario, Setting, apply, case};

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
    assert_eq!(statuses(&outcome.stdout), "ok ok ok ok ok ok ok ok skipped ok ok info ok");
    for text in [
        "version 130200",
        "switched 100 times",
        "after tracing",
        "a launch takes",
        "from that by events",
        "dependent kernel",
        "its thread's buffers",
    ] {
        assert!(outcome.stdout.contains(text), "{text}");
    }
}

#[apply(case)]
fn an_old_cupti_on_an_old_gpu_passes_too_and_is_never_stopped() {
    let scenario = doctor().set(Setting::Pools(false));
    let printed = scenario.env("CUPTI_STAND_IN", "version=19").run().stdout.clone();
    assert!(printed.contains("shared buffers") && !printed.contains("dependent"), "{printed}");
    assert!(printed.contains("cannot stop") && !printed.contains("after tracing"), "{printed}");
}

#[apply(case)]
fn a_check_fails_on_the_fault_that_it_looks_for() {
    let refuse_graph_memory =
        Setting::fail("cuDeviceGetGraphMemAttribute", 1, 800, Lasting::Always);
    let with = |setting: &str| doctor().env("CUPTI_STAND_IN", setting);
    for (scenario, name, text) in [
        (with("flaw=other_stream_ids"), "stream times", "1 ms of kernels measured 0."),
        (with("flaw=no_record_limit"), "late records", "ignores a buffer's limit"),
        (with("flaw=no_graphs_after_stop"), "switching", "traced replays left"),
        (with("refuse_callback=549"), "allocations", "cuMemCreate is 67108864 bytes"),
        (doctor().set(refuse_graph_memory), "allocations", "the memory of graphs"),
    ] {
        let outcome = scenario.run_to_status(1);
        let mut failures = outcome.stdout.lines().filter_map(|line| line.strip_prefix("FAILED   "));
        assert!(failures.any(|line| line.starts_with(name) && line.contains(text)), "{name}");
    }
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
