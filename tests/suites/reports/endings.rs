//! The gate knows how a run ended, and a run that failed is never a pass.

use std::process::Command;

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Outcome, Scenario, apply, case};

use crate::desk::{Desk, Printed, lines_of, unwrapped};
use crate::jobs::job_of;

/// Two stages. `ENDING` says what happens after the first, or in the second's first call.
fn program() {
    let (gpu, ending) = (Gpu::new(), std::env::var("ENDING").unwrap_or_default());
    let hold = gpu.hold();
    let stage = |label: &str| {
        for _ in 0..20 {
            let _span = span!("stage", stream = gpu.stream, label = label);
            assert!(ending != "panic" || label != "decode");
            gpu.spin_us(500);
        }
    };
    stage("prefill");
    match &*ending {
        "error" => {
            drop(hold);
            std::process::exit(1);
        }
        "abort" | "terminate" => {
            drop(hold);
            gpu_timed::report();
            // SAFETY: raising a signal has no precondition.
            unsafe { libc::raise(if ending == "abort" { libc::SIGABRT } else { libc::SIGTERM }) };
        }
        _ => stage("decode"),
    }
}

fn compare([base, new]: [&Outcome; 2], path: &str) -> Printed {
    let [base, new] = [base, new].map(|outcome| outcome.dir.join(path).display().to_string());
    Desk::new().call(&["diff", &base, &new])
}

fn under_run(ending: &str) -> Outcome {
    job_of(program, &[], &[]).env("ENDING", ending).spawn().wait()
}

#[apply(case)]
fn a_run_that_failed_gives_status_2_with_its_folder_and_its_ending() {
    let base = under_run("");
    assert_eq!(compare([&base, &under_run("")], "runs").code, Some(0));
    for (ending, words) in
        [("error", "with status 1"), ("abort", "by signal 6"), ("panic", "with status 101")]
    {
        let new = under_run(ending);
        for printed in [compare([&base, &new], "runs"), compare([&new, &base], "runs")] {
            assert_eq!((printed.code, &*printed.stdout), (Some(2), ""), "{printed:?}");
            let folder = new.dir.join("runs/20").display().to_string();
            assert!(
                printed.stderr.contains(words) && printed.stderr.contains(&folder),
                "{printed:?}"
            );
        }
    }
}

#[apply(case)]
fn a_run_that_was_stopped_gets_a_warning_and_its_vanished_rows_are_counted() {
    let printed = compare([&under_run(""), &under_run("terminate")], "runs");
    assert_eq!(printed.code, Some(0), "{printed:?}");
    assert!(
        unwrapped(&printed.stdout).contains("was stopped: it ended by signal 15"),
        "{printed:?}"
    );
    assert!(printed.stdout.ends_with("No regression above 5%. 1 row vanished.\n"), "{printed:?}");
}

#[apply(case)]
fn a_call_that_a_panic_cut_short_is_no_gain() {
    let alone =
        |ending: &str| Scenario::new(program).simulated().env("ENDING", ending).spawn().wait();
    let [base, new] = ["", "panic"].map(alone);
    let printed = compare([&base, &new], "report.json");
    let verdict = *lines_of(&printed.stdout, "stage [decode]")[0].last().unwrap();
    assert_eq!((printed.code, verdict), (Some(1), "REGRESSION: panicked"), "{printed:?}");
    assert!(!compare([&new, &new], "report.json").stdout.contains("REGRESSION"));
}

#[apply(case)]
fn tests_of_different_sizes_in_one_run_are_each_compared_with_their_like() {
    let test = || {
        let number = |name: &str| std::env::var(name).unwrap().parse::<u64>().unwrap();
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        for _ in 0..number("CALLS") {
            let _span = span!("op", stream = gpu.stream);
            gpu.spin_us(number("US") * number("PERCENT") / 100);
        }
    };
    for calls in ["1", "3", "20"] {
        let [base, same, slower] = ["100", "100", "150"].map(|percent| {
            let suite = ["sh", "-c", "for us in 1000 100 4000; do US=$us \"$0\"; done"];
            job_of(test, &[], &suite).env("PERCENT", percent).env("CALLS", calls).run()
        });
        let codes = [&same, &slower].map(|new| compare([&base, new], "runs").code);
        assert_eq!(codes, [Some(0), Some(1)], "{calls} calls");
    }
}

#[apply(case)]
fn a_run_without_any_report_does_not_hide_among_good_ones() {
    let base = under_run("");
    let mut failing = Command::new(crate::desk::COMMAND);
    failing.args(["run", "--", "sh", "-c", "exit 3"]).current_dir(&base.dir).output().unwrap();
    assert!(compare([&base, &base], "runs").stderr.contains("with status 3"));
}
