//! `gpu-timed diff`, on chosen figures.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, Printed, lines_of};
use crate::made_up::{Edit, MIB, MS, US, gpu_row, host_row, memory, report, times};

pub fn diff(base: &[Value], new: &[Value], options: &[&str]) -> Printed {
    let desk = Desk::new();
    desk.save("base.json", &report(base)).save("new.json", &report(new));
    desk.call(&[&["diff", "base.json", "new.json"], options].concat())
}

/// Asserts the exit status, and the last verdict on the row `step`.
#[track_caller]
fn assert_verdict(base: Value, new: Value, code: i32, verdict: &str) {
    let printed = diff(&[base], &[new], &["--fail-above", "5"]);
    let found = *lines_of(&printed.stdout, "step").last().unwrap().last().unwrap();
    assert_eq!((printed.code, found), (Some(code), verdict), "{}", printed.stdout);
}

fn step(durations: impl IntoIterator<Item = u64>, percent: u64) -> Value {
    gpu_row("step", &Vec::from_iter(durations.into_iter().map(|ns| ns * percent / 100)))
}

#[apply(case)]
fn time_is_compared_for_each_call() {
    assert_verdict(step([MS; 20], 100), step([MS; 20], 120), 1, "REGRESSION: slower");
    assert_verdict(step([MS; 20], 100), step([MS; 20], 80), 0, "faster");
    assert_verdict(step([MS; 20], 100), step([MS; 20], 104), 0, "within the limit");
    assert_verdict(step([MS; 20], 100), step([MS; 90], 100), 0, "within the limit");
    assert_verdict(step([MS], 100), step([MS], 120), 0, "too few to call");
    let lenient = diff(&[step([MS; 20], 100)], &[step([MS; 20], 120)], &["--fail-above", "25%"]);
    assert_eq!(lenient.code, Some(0));
}

#[apply(case)]
fn noise_is_too_close_to_call() {
    let wide = || (10..30).map(|tenths| tenths * MS / 10);
    assert_verdict(step(wide(), 100), step(wide(), 110), 0, "too close to call");
    assert_verdict(
        host_row("step", &[30 * US; 3]),
        host_row("step", &[90 * US; 3]),
        0,
        "too close to call",
    );
}

#[apply(case)]
fn neither_a_cold_call_nor_mixed_sizes_hide_a_regression() {
    let cold = || [MS; 49].into_iter().chain([200 * MS]);
    assert_verdict(step(cold(), 100), step(cold(), 120), 1, "REGRESSION: slower");
    let mixed = || [MS, 3 * MS].repeat(400);
    assert_verdict(step(mixed(), 100), step(mixed(), 120), 1, "REGRESSION: slower");
}

#[apply(case)]
fn gpu_time_is_never_compared_with_host_time() {
    let slow_host = json!({ "host": times(&[9 * MS; 20]) });
    assert_verdict(step([MS; 20], 100), step([MS; 20], 100).with(slow_host), 0, "within the limit");
    assert_verdict(step([MS; 20], 100), host_row("step", &[US; 20]), 1, "REGRESSION: off the GPU");
    assert_verdict(host_row("step", &[US / 2; 20]), step([MS; 20], 100), 2, "not comparable");
    assert_verdict(
        host_row("step", &[MS; 20]),
        host_row("step", &[2 * MS; 20]),
        1,
        "REGRESSION: slower",
    );
}

#[apply(case)]
fn memory_peaks_gate_when_their_sources_agree() {
    let peak = |source: &str, mib: u64| step([MS], 100).with(memory(source, mib * MIB, 0));
    assert_verdict(peak("pool", 100), peak("pool", 106), 1, "REGRESSION: higher");
    assert_verdict(peak("pool", 100), peak("pool", 105), 0, "within the limit");
    assert_verdict(peak("pool", 0), peak("pool", 1), 1, "REGRESSION: higher");
    assert_verdict(peak("pool", 100), peak("device", 900), 0, "not comparable");
}

#[apply(case)]
fn new_and_vanished_rows_are_listed_and_devices_do_not_matter() {
    let base = [step([MS], 100), gpu_row("old", &[MS])];
    let new = [step([MS], 100).with(json!({ "device": 3 })), gpu_row("young", &[2 * MS])];
    let printed = diff(&base, &new, &["--format", "md"]);
    assert_eq!(printed.code, Some(0));
    let places =
        ["No regression above 5%", "`step`", "New rows", "`young`", "Vanished rows", "`old`"]
            .map(|part| printed.stdout.find(part).expect(part));
    assert!(places.is_sorted(), "{}", printed.stdout);
}
