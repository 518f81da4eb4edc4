//! Races of a scope with its parent's return, with reports and with a shutdown.

use std::model::spawn;

use gpu_timed::{Parent, Report, measure, peek, reset, shutdown, snapshot, span};
use gpu_timed_tests::{Gpu, apply, case};

use crate::support::{BUDGET, Counts, EVERY, KERNELS, check, check_with, explore, inner, live};

/// Hands `calls` calls of `inner` to each of two threads, and returns without waiting for them.
fn hand_over(gpu: &Gpu, calls: u64) -> impl FnOnce() + use<> {
    let _span = span!("hands_over", stream = gpu.stream);
    let threads = [Parent::current(), Parent::current()]
        .map(|parent| spawn(move || parent.scope(|| (0..calls).for_each(|_| inner()))));
    inner();
    || threads.into_iter().for_each(|thread| thread.join().unwrap())
}

#[track_caller]
fn assert_none_is_a_root(report: &Report) {
    let roots = report.tree.iter().filter(|node| node.parent.is_none());
    let mut names = roots.map(|node| &report.functions[node.function].name);
    assert!(names.all(|name| name == "hands_over"), "{report}");
}

#[apply(case)]
fn handed_calls_are_timed_once_under_a_parent_that_returns_meanwhile() {
    check(|| {
        explore(100, |gpu| {
            let ((), measured) = measure(|| {
                let join = hand_over(gpu, 2);
                Counts::of("inner", &peek());
                join();
            });
            for report in [measured, snapshot()] {
                assert_eq!(Counts::of("inner", &report), Counts::all_timed(5));
                assert_none_is_a_root(&report);
            }
        });
    });
}

#[apply(case)]
fn handed_calls_that_are_left_out_are_counted_once() {
    for variables in [&[BUDGET][..], &[EVERY, KERNELS]] {
        check_with(variables, || {
            explore(30, |gpu| {
                (0..3).for_each(|_| hand_over(gpu, 4)());
                let report = snapshot();
                let counts = Counts::of("inner", &report);
                assert_eq!((counts.calls, counts.timed + counts.sampled_out), (27, 27));
                assert_none_is_a_root(&report);
            });
        });
    }
}

#[apply(case)]
fn a_scope_may_meet_the_end_of_its_stream_a_reset_and_a_shutdown() {
    check(|| {
        explore(200, |gpu| {
            let join = hand_over(&gpu.on_new_stream(), 1);
            reset();
            shutdown();
            assert_eq!(live()[1], 0, "events as the shutdown returns");
            join();
            assert_eq!(live(), [2, 0], "only the suite's stream and this race's are left");
            let report = snapshot();
            assert!(Counts::of("inner", &report).calls <= 2);
            assert_none_is_a_root(&report);
        });
    });
}
