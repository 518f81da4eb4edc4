//! A forked child touches no CUDA, takes no lock and writes no report.

use std::thread;

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Scenario, apply, case, in_forked_child, tables};

use crate::support::{assert_one_whole_table, empty, start_work};

#[apply(case)]
fn a_forked_child_leaves_cuda_and_its_parents_table_alone() {
    let program = || {
        let gpu = start_work();
        let mut open = Some(span!("across the fork", stream = gpu.stream));
        in_forked_child(|| {
            empty(&gpu);
            drop(span!("guessed"));
            open.take();
            drop(gpu_timed::snapshot());
            gpu_timed::reset();
            gpu_timed::report();
            gpu_timed::shutdown();
        });
        in_forked_child(|| ());
        assert!(!std::fs::exists("report.json").unwrap());
    };
    assert_one_whole_table(program, 0);
}

#[apply(case)]
fn a_child_forked_while_other_threads_record_does_not_deadlock() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let busy = gpu.on_new_stream();
        empty(&gpu);
        thread::spawn(move || {
            loop {
                (0..50).for_each(|_| empty(&busy));
                drop(gpu_timed::snapshot());
            }
        });
        for _ in 0..40 {
            in_forked_child(|| {
                empty(&gpu);
                drop(span!("new in the child", label = 1));
                drop(gpu_timed::snapshot());
            });
        }
    })
    .run();
    assert_eq!(tables(&outcome.stderr), 1);
}

#[apply(case)]
fn a_child_forked_after_cuda_started_but_before_any_span_leaves_cuda_alone() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        in_forked_child(|| empty(&gpu));
    })
    .run();
    assert_eq!(outcome.stderr, "");
}
