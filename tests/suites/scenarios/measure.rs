//! `measure` sees the calls made inside it, and no others.

use std::{panic::catch_unwind, sync::Barrier, thread};

use gpu_timed::{measure, span};
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case};

use crate::support::{Figures, kernel, on_host, unnamed};

#[apply(case)]
fn measurements_side_by_side_see_their_own_calls_and_the_exit_sees_all() {
    let outcome = Scenario::new(|| {
        let (first, barrier) = (Gpu::new(), &Barrier::new(4));
        thread::scope(|scope| {
            for calls in [10, 20, 30, 40] {
                let gpu = first.on_new_stream();
                scope.spawn(move || {
                    kernel(&gpu, 1);
                    let (value, report) = measure(|| {
                        barrier.wait();
                        (0..calls).for_each(|_| kernel(&gpu, 500));
                        barrier.wait();
                        calls
                    });
                    let row = report.function("kernel").unwrap();
                    assert_eq!((value, row.counts()), (calls, (calls, vec![])));
                    assert!(row.gpu.as_ref().unwrap().min_ns > 495_000);
                });
            }
        });
    })
    .run();
    assert_eq!(outcome.row("kernel").counts(), (104, vec![]));
}

#[apply(case)]
fn a_measurement_nests_inherits_its_stream_and_starts_its_own_tree() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _outer = span!("outer", stream = gpu.stream);
        let (inner, outer) = measure(|| {
            on_host();
            measure(|| unnamed(&gpu, 100)).1
        });
        assert_eq!(inner.row("unnamed").stream, Some(gpu_timed::report::StreamChoice::Inherited));
        assert_eq!(
            (inner.tree.len(), inner.tree[0].parent, inner.rows("on_host").len()),
            (1, None, 0)
        );
        assert_eq!(["on_host", "unnamed"].map(|name| outer.row(name).calls), [1, 1]);
        assert!(outer.function("outer").is_none() && outer.notes_of("unfinished").is_empty());
    })
    .run();
    let report = outcome.report();
    assert_eq!(
        Vec::from_iter(report.tree.iter().map(|node| node.parent)),
        [None, Some(0), Some(0)]
    );
}

#[apply(case)]
fn a_measurement_times_every_call_and_outlasts_a_reset_and_a_panic() {
    Scenario::new(|| {
        let gpu = Gpu::new();
        assert!(catch_unwind(|| measure(|| panic!("inside"))).is_err());
        let ((), report) = measure(|| {
            (0..400).for_each(|_| kernel(&gpu, 1));
            thread::spawn(gpu_timed::reset).join().unwrap();
            kernel(&gpu, 1);
        });
        assert_eq!(report.row("kernel").counts(), (401, vec![]));
        assert_eq!(gpu_timed::snapshot().row("kernel").calls, 1);

        gpu_timed::set_enabled(false);
        assert!(measure(|| kernel(&gpu, 1)).1.function("kernel").is_none());
    })
    .env("GPU_TIMED_BUDGET", "1%")
    .run();
}

#[apply(case)]
fn a_measurement_does_not_wait_for_other_threads_work() {
    Scenario::new(|| {
        let (gpu, barrier) = (Gpu::new(), Barrier::new(2));
        let other = gpu.on_new_stream();
        kernel(&gpu, 1);
        thread::scope(|scope| {
            scope.spawn(|| {
                kernel(&other, 9_000_000);
                [(); 2].map(|()| barrier.wait())
            });
            barrier.wait();
            assert_eq!(measure(|| kernel(&gpu, 10)).1.row("kernel").counts(), (1, vec![]));
            assert_eq!(gpu_timed::peek().row("kernel").counts(), (2, vec![("unfinished", 1)]));
            barrier.wait();
        });
    })
    .env("GPU_TIMED_OUTPUT", "none")
    .simulated()
    .run();
}
