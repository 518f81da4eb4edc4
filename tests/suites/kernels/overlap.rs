//! Under programmatic dependent launch a kernel starts early and waits. The wait is no kernel time.

use std::thread;

use gpu_timed::{Report, span};
use gpu_timed_tests::{Gpu, Graph, Rows, Setting, apply, case};

use crate::support::{Work, start, traced};

fn pair(gpu: &Gpu) {
    let first = span!("first", stream = gpu.stream);
    gpu.spin_dependent_us(100);
    drop(first);
    let _second = span!("second", stream = gpu.stream);
    gpu.spin_dependent_us(10);
}

#[track_caller]
fn assert_pairs(report: &Report, pairs: u64) {
    for (name, us) in [("first", 100), ("second", 10)] {
        let row = report.functions.iter().position(|row| row.name == name).unwrap();
        let node = report.tree.iter().find(|node| node.function == row).unwrap();
        let kernel = report.kernels.iter().flatten().find(|it| it.function == Some(row)).unwrap();
        let found =
            [report.functions[row].all().kernel_ns, node.kernel_ns.unwrap(), kernel.total_ns];
        assert_eq!((found, kernel.count), ([pairs * us * 1_000; 3], pairs), "{name}");
    }
}

#[apply(case)]
fn a_wait_counts_once_though_the_buffers_come_back_in_reverse() {
    let program = || {
        let gpu = start();
        let _hold = gpu.hold();
        (0..7_001).for_each(|_| pair(&gpu));
    };
    for setting in ["", "buffer_records=7"] {
        let scenario = traced(program).set(Setting::Queue(None)).env("CUPTI_STAND_IN", setting);
        let report = scenario.run().report();
        assert_pairs(&report, 7_001);
        assert!(report.row("second").busy_ns > Some(7_001 * 59_000), "the kernels did overlap");
    }
}

#[apply(case)]
fn a_wait_counts_once_in_a_long_run_of_replays() {
    let outcome = traced(|| {
        let gpu = start();
        let graph = Graph::capture(&gpu, || (0..500).for_each(|_| pair(&gpu)));
        let _hold = gpu.hold();
        (0..100).for_each(|_| graph.launch(&gpu));
        gpu_timed_tests::simulator::set(Setting::Stall(false));
        gpu_timed_tests::simulator::set(Setting::Jump(std::time::Duration::from_secs(6)));
        (0..10).for_each(|_| graph.launch(&gpu));
    })
    .simulated()
    .run();
    assert_pairs(&outcome.report(), 55_000);
}

#[apply(case)]
fn a_wait_counts_once_when_threads_take_turns_on_a_stream() {
    let outcome = traced(|| {
        let gpu = start();
        let _hold = gpu.hold();
        (0..20).for_each(|_| thread::scope(|scope| _ = scope.spawn(|| pair(&gpu))));
    })
    .simulated()
    .run();
    assert_pairs(&outcome.report(), 20);
}

#[apply(case)]
fn kernels_of_two_contexts_count_in_full_though_their_streams_have_one_number() {
    let outcome = traced(|| {
        let gpus = [Gpu::new(), Gpu::in_created_context()];
        let (_span, hold) = (span!("both"), gpus[0].hold());
        gpus.iter().for_each(|gpu| gpu.spin_us(1_000));
        drop(hold);
        gpus.iter().for_each(Gpu::synchronize);
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("both").all().kernel_ns, 2_000_000);
}
