//! What the manual says about Python's `multiprocessing`, tried with ctypes.

use std::{fs, process::Command};

use gpu_timed_tests::{Rows, Scenario, annotated_plugin, apply, case};

use crate::support::report_in;

/// The number of calls in each report that the processes left, in rising order.
fn calls_reported(arguments: &str) -> Vec<u64> {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/suites/hosts/workers.py"));
    python.arg(annotated_plugin().unwrap()).args(arguments.split(' '));
    let outcome = Scenario::command(python).env("GPU_TIMED_OUTPUT", "{pid}.json").run();
    let files = fs::read_dir(&outcome.dir).unwrap().map(|file| file.unwrap().file_name());
    let reports = files.map(|file| report_in(&outcome, file.to_str().unwrap()));
    let mut calls: Vec<u64> = reports.map(|report| report.row("on_host").calls).collect();
    calls.sort();
    calls
}

#[apply(case)]
#[ignore = "needs python3"]
fn a_forked_worker_reports_if_it_asks_to_and_its_parent_had_made_no_call() {
    assert_eq!(calls_reported("fork workers-report"), [2, 2]);
    assert_eq!(calls_reported("fork"), [0_u64; 0]);
    assert_eq!(calls_reported("fork workers-report parent-calls"), [1]);
}

#[apply(case)]
#[ignore = "needs python3"]
fn a_fork_servers_worker_reports_if_it_asks_to_whatever_its_parent_did() {
    assert_eq!(calls_reported("forkserver workers-report parent-calls"), [1, 2, 2]);
    assert_eq!(calls_reported("forkserver parent-calls"), [1]);
}

#[apply(case)]
#[ignore = "needs python3"]
fn a_spawned_worker_reports_by_itself() {
    assert_eq!(calls_reported("spawn parent-calls"), [1, 2, 2]);
}
