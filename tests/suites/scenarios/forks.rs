//! A forked child touches no CUDA, takes no lock and writes no report.

use std::{ffi::c_void, sync::Barrier, thread, time::Duration};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Scenario, apply, case, in_forked_child, simulator, tables};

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
fn a_child_forked_before_any_span_records_though_its_parent_had_loaded_the_driver() {
    let outcome = Scenario::new(|| {
        assert!(simulator::is_present());
        in_forked_child(|| empty(&Gpu::new()));
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("empty").gpu.unwrap().count, 1);
}

#[apply(case)]
fn forking_takes_none_of_the_loaders_locks() {
    unsafe extern "C" fn stay(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> i32 {
        IS_INSIDE.wait();
        thread::sleep(Duration::MAX);
        0
    }
    static IS_INSIDE: Barrier = Barrier::new(2);
    let program = || {
        // SAFETY: the callback reads nothing.
        thread::spawn(|| unsafe { libc::dl_iterate_phdr(Some(stay), std::ptr::null_mut()) });
        IS_INSIDE.wait();
        in_forked_child(|| in_forked_child(|| ()));
    };
    Scenario::new(program).env("GPU_TIMED", "0").limit(Duration::from_secs(30)).run();
}
