//! `measure` has the kernels, copies and waits of the calls inside it, and no others.

use std::{
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use gpu_timed::{Report, measure, span};
use gpu_timed_tests::{Graph, Rows, apply, case};

use crate::support::{Work, assert_kernels, kernel, start, traced};

fn all_kernels(report: &Report) -> u64 {
    report.kernels.iter().flatten().map(|kernel| kernel.count).sum()
}

#[apply(case)]
fn measurements_side_by_side_have_their_own_kernels_and_the_exit_has_all() {
    let outcome = traced(|| {
        let (first, barrier) = (start(), &Barrier::new(4));
        thread::scope(|scope| {
            for calls in [10, 20, 30, 40] {
                let gpu = first.on_new_stream();
                scope.spawn(move || {
                    kernel(&gpu, 500);
                    let ((), report) = measure(|| {
                        barrier.wait();
                        (0..calls).for_each(|_| kernel(&gpu, 500));
                        barrier.wait();
                    });
                    assert_eq!(
                        [report.row("kernel").all().kernels, all_kernels(&report)],
                        [calls; 2]
                    );
                    assert_eq!(report.unrecorded(), None);
                });
            }
        });
    })
    .run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 104, 52_000);
}

#[apply(case)]
fn a_measurement_nests_outlasts_a_reset_and_leaves_out_the_spans_around_it() {
    traced(|| {
        let gpu = start();
        let _around = span!("around", stream = gpu.stream);
        let graph = Graph::capture(&gpu, || {
            let _span = span!("captured");
            gpu.spin_us(300);
        });
        let (inner, outer) = measure(|| {
            let step = span!("step");
            // No event waits for this one.
            gpu.on_new_stream().spin_us(50_000);
            gpu_timed::reset();
            let inner = measure(|| {
                kernel(&gpu, 100);
                graph.launch(&gpu);
                gpu.synchronize();
            });
            drop(step);
            inner.1
        });
        let kernel_us = |report: &Report| {
            let rows =
                report.functions.iter().filter(|row| row.launched.is_some_and(|it| it.kernels > 0));
            let name = |name: &str| name.rsplit("::").next().unwrap().to_owned();
            let mut rows =
                Vec::from_iter(rows.map(|it| (name(&it.name), it.all().kernel_ns / 1_000)));
            rows.sort();
            format!("{rows:?}")
        };
        assert_eq!(kernel_us(&inner), r#"[("captured", 300), ("kernel", 100)]"#);
        assert_eq!(kernel_us(&outer), r#"[("captured", 300), ("kernel", 100), ("step", 50400)]"#);
        assert_eq!([inner.outside_spans.unwrap().syncs, outer.row("step").own().syncs], [1, 1]);
        assert_eq!([&inner, &outer, &gpu_timed::snapshot()].map(all_kernels), [2, 3, 2]);
        let root = outer.tree.iter().find(|it| outer.functions[it.function].name == "step");
        assert_eq!(root.map(|it| (it.parent, it.kernel_ns)), Some((None, Some(50_400_000))));
    })
    .simulated()
    .run();
}

#[apply(case)]
fn a_measurement_waits_for_no_other_threads_work() {
    let program = || {
        let gpu = start();
        let graph = Graph::capture(&gpu, || gpu.spin_us(20_000));
        crate::server::serve(&gpu, 20_000);
        thread::scope(|scope| _ = scope.spawn(|| gpu.on_new_stream().spin_us(20_000_000)));
        let (began, mut buffer) = (Instant::now(), gpu.alloc_mib(1));
        let ((), report) = measure(|| {
            gpu.stream.memset_zeros(&mut buffer).unwrap();
            graph.launch(&gpu);
        });
        assert_eq!((all_kernels(&report), report.unrecorded()), (1, None));
        assert!(began.elapsed() < Duration::from_secs(5));
    };
    let scenario = traced(program).simulated().env("CUPTI_STAND_IN", "unrecorded_fills=on");
    scenario.env("GPU_TIMED_OUTPUT", "none").run();
}

#[apply(case)]
fn a_measurement_counts_only_its_own_missing_launches() {
    let program = || {
        let gpu = start();
        kernel(&gpu, 1);
        let ((), report) = measure(|| (0..3).for_each(|_| kernel(&gpu, 1)));
        let missing = [report, gpu_timed::snapshot()].map(|it| it.unrecorded().unwrap().missing);
        assert_eq!(missing, [3, 4]);
    };
    for setting in ["silent=on", "untimed_every=1"] {
        traced(program).simulated().env("CUPTI_STAND_IN", setting).run();
    }
}
