//! The options and switches that split rows and control cost.

use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, Rows, Scenario, Setting, apply, case, simulator};

use crate::support::{Figures, empty, kernel, on_host, unnamed};

#[apply(case)]
fn sampling_is_not_fooled_by_a_loop_of_the_same_period() {
    #[gpu_timed(stream = gpu.stream, every = 8)]
    fn sampled(gpu: &Gpu, us: u64) {
        gpu.spin_us(us);
    }
    for slow_turn in [0, 3, 7] {
        let outcome = Scenario::with(slow_turn, |slow_turn: u64| {
            let gpu = Gpu::new();
            let hold = gpu.hold();
            (0..4_000)
                .for_each(|turn| sampled(&gpu, if turn % 8 == slow_turn { 900 } else { 100 }));
            drop(hold);
            simulator::set(Setting::Jump(std::time::Duration::from_secs(1)));
        })
        .set(Setting::Queue(None))
        .run();
        let row = outcome.row("sampled");
        assert_eq!(row.counts(), (500, vec![("sampled_out", 3_500)]));
        crate::support::assert_records(outcome.counters()["cuEventRecord"], 1_000, outcome.elapsed);
        let gpu = row.gpu.unwrap();
        let error = (gpu.mean_ns as f64 / 200_000.0 - 1.0) * 100.0;
        outcome.figure(format_args!(
            "every = 8, call {slow_turn} of 8 slow: mean off by {error:+.1}%"
        ));
        assert!(error.abs() <= 15.0);
        assert_eq!(gpu.total_ns / 500, gpu.mean_ns, "JSON keeps the measured total");
        let line = outcome.stderr.lines().find(|line| line.contains("::sampled")).unwrap();
        let estimated = gpu.estimated.unwrap();
        assert!(estimated.total_ns.abs_diff(800_000_000) <= estimated.error_ns, "{estimated:?}");
        let scaled = format!("{:.0} ms", estimated.total_ns as f64 * 1e-6);
        assert!(line.contains(&scaled), "the table scales the total to {scaled}");
    }
}

#[apply(case)]
fn children_follow_their_parent_into_warm_up_and_out_of_the_sample() {
    #[gpu_timed(stream = gpu.stream, skip_first = 2, every = 4)]
    fn step(gpu: &Gpu, us: u64) {
        unnamed(gpu, us);
        kernel(gpu, us);
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        (0..42).for_each(|turn| step(&gpu, if turn < 2 { 9_000 } else { 300 }));
    })
    .run();
    for (name, us, records) in [("step", 6_000, 50), ("unnamed", 3_000, 10), ("kernel", 3_000, 10)]
    {
        let row = outcome.row(name);
        assert_eq!(row.counts(), (10, vec![("sampled_out", 30), ("warmup", 2)]), "{name}");
        assert_eq!(row.host_count(), 10, "{name}");
        outcome.assert_time_with_records(name, row.gpu_total(), us, us / 300, records);
    }
}

#[apply(case)]
fn a_run_of_skipped_calls_is_split_by_reason_by_a_reset_and_by_a_measurement() {
    fn skipped(calls: u32) {
        (0..calls).for_each(|_| drop(span!("skipped", skip_first = 10, every = 1_000)));
    }
    let outcome = Scenario::new(|| {
        skipped(3);
        gpu_timed::reset();
        skipped(2);
        let ((), measured) = gpu_timed::measure(|| skipped(1));
        assert_eq!(measured.row("skipped").counts(), (0, vec![("warmup", 1)]));
        skipped(105);
    })
    .driver(Driver::Absent)
    .run();
    let untimed = vec![("no_device", 1), ("sampled_out", 100), ("warmup", 7)];
    assert_eq!(outcome.row("skipped").counts(), (0, untimed));
}

#[apply(case)]
fn warm_up_is_counted_across_threads() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let call = || drop(span!("warm", stream = gpu.stream, skip_first = 3));
        (0..5).for_each(|_| std::thread::scope(|scope| scope.spawn(call).join().unwrap()));
    })
    .run();
    assert_eq!(outcome.row("warm").counts(), (2, vec![("warmup", 3)]));
}

#[apply(case)]
fn the_every_variable_samples_outermost_spans_that_have_no_option() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        for _ in 0..50 {
            drop(span!("own option", stream = gpu.stream, every = 2));
            let _outer = span!("outer", stream = gpu.stream);
            empty(&gpu);
        }
    })
    .env("GPU_TIMED_EVERY", " 5 ")
    .run();
    assert_eq!(
        ["outer", "empty", "own option"].map(|name| outcome.row(name).counts().0),
        [10, 10, 25]
    );
}

#[apply(case)]
fn a_label_splits_its_row_and_the_tree_below_it() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        for (phase, us) in [("prefill", 2_000), ("decode", 300), ("decode", 300)] {
            let _span = span!("forward", stream = gpu.stream, label = phase);
            unnamed(&gpu, us);
        }
    })
    .run();
    let report = outcome.report();
    assert_eq!((report.row("unnamed").calls, report.tree.len()), (3, 4));
    for (phase, calls, us) in [("prefill", 1, 2_000), ("decode", 2, 600)] {
        let row_of = |node: usize| &report.functions[report.tree[node].function];
        let below = |parent: usize| row_of(parent).label.as_deref() == Some(phase);
        let child = report.tree.iter().find(|node| node.parent.is_some_and(below)).unwrap();
        assert_eq!((child.calls, row_of(child.parent.unwrap()).calls), (calls, calls));
        outcome.assert_time(phase, child.gpu_total_ns.unwrap(), us, 2);
    }
}

#[apply(case)]
fn five_thousand_labels_give_bounded_rows_and_lose_no_call() {
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        let call = |label: u32| drop(span!("labelled", stream = gpu.stream, label = label));
        std::thread::scope(|scope| {
            scope.spawn(|| (0..2_500).for_each(call));
            (2_500..5_000).for_each(call);
        });
    })
    .run()
    .report();
    let rows = report.rows("labelled");
    assert_eq!((rows.len(), rows.iter().map(|row| row.counts().0).sum()), (257, 5_000));
    let rest = rows.iter().find(|row| row.label.as_deref() == Some("(other)")).unwrap();
    assert_eq!((rest.calls, report.notes_of("labels").len()), (5_000 - 256, 1));
}

#[apply(case)]
fn a_label_may_fail_or_make_annotated_calls_as_it_is_written() {
    struct Awkward(bool);
    impl std::fmt::Display for Awkward {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            drop(span!("inside a label", label = 7));
            if self.0 { f.write_str("fine") } else { Err(std::fmt::Error) }
        }
    }
    let report = Scenario::new(|| {
        let gpu = Gpu::new();
        for works in [true, false] {
            drop(span!("awkward", stream = gpu.stream, label = Awkward(works)));
        }
    })
    .run()
    .report();
    assert_eq!(report.rows("awkward").iter().map(|row| row.calls).sum::<u64>(), 2);
    assert!(report.rows("awkward").iter().any(|row| row.label.as_deref() == Some("fine")));
}

#[apply(case)]
fn rates_divide_the_work_of_timed_calls_by_their_time() {
    #[gpu_timed(flops = us * 2_000_000, bytes = us as f32 * 1e5, skip_first = 1)]
    fn gemm(gpu: &Gpu, us: u64) {
        gpu.spin_us(us);
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        gpu_timed::set_default_stream(&gpu.stream);
        let _hold = gpu.hold();
        [50_000, 4_000, 6_000].into_iter().for_each(|us| gemm(&gpu, us));
        kernel(&gpu, 10);
    })
    .run();
    let row = outcome.row("gemm");
    let shares = [row.flops_per_s.unwrap() / 2e12, row.bytes_per_s.unwrap() / 1e11];
    assert!(shares.iter().all(|share| (0.99..1.01).contains(share)), "{shares:?}");
    assert_eq!(
        (outcome.row("kernel").flops_per_s, outcome.row("kernel").bytes_per_s),
        (None, None)
    );
    assert!(outcome.stderr.contains("TFLOP/s") && outcome.stderr.contains("GB/s"));
}

#[apply(case)]
fn a_discarded_span_is_counted_but_not_measured() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        for us in [400, 9_000, 400] {
            let span = span!("attempt", stream = gpu.stream);
            gpu.spin_us(us);
            if us > 1_000 {
                span.discard();
            }
        }
    })
    .run();
    let row = outcome.row("attempt");
    assert_eq!((row.counts(), row.host_count()), ((2, vec![("discarded", 1)]), 2));
    outcome.assert_time("attempt", row.gpu_total(), 800, 2);
}

#[apply(case)]
fn recursion_counts_its_time_once() {
    #[gpu_timed(stream = gpu.stream)]
    fn ping(gpu: &Gpu, depth: u32) {
        gpu.spin_us(500);
        if depth > 0 {
            pong(gpu, depth);
        }
    }
    #[gpu_timed]
    fn pong(gpu: &Gpu, depth: u32) {
        ping(gpu, depth - 1);
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        ping(&gpu, 3);
    })
    .run();
    let (ping, pong) = (outcome.row("ping"), outcome.row("pong"));
    let (gpu, host) = (ping.gpu.unwrap(), ping.host.unwrap());
    assert_eq!((gpu.count, host.total_ns), (4, host.max_ns));
    outcome.assert_time_with_records("total", gpu.total_ns, 2_000, 4, 13);
    outcome.assert_time_with_records("self", gpu.self_ns, 2_000, 4, 7);
    outcome.assert_time_with_records("mean", gpu.mean_ns, 1_250, 3, 7);
    outcome.assert_time_with_records("pong", pong.gpu_total(), 1_500, 3, 11);
}

#[apply(case)]
fn calls_made_while_recording_is_off_are_not_counted() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let begun_on = span!("begun on", stream = gpu.stream);
        gpu_timed::set_enabled(false);
        let begun_off = span!("begun off", stream = gpu.stream);
        assert_eq!(simulator::count(|| (0..5).for_each(|_| empty(&gpu)))["calls"], 0);
        drop(begun_on);
        gpu_timed::set_enabled(true);
        empty(&gpu);
        drop(begun_off);
    })
    .simulated()
    .run();
    let report = outcome.report();
    assert_eq!(
        ["empty", "begun on"].map(|name| report.row(name).counts()),
        [(1, vec![]), (1, vec![])]
    );
    assert!(report.rows("begun off").is_empty());
}

#[apply(case)]
fn the_main_variable_turns_everything_off() {
    for value in ["0", "off", " FALSE ", "No"] {
        let outcome = Scenario::new(|| {
            let gpu = Gpu::new();
            assert_eq!(simulator::count(|| (0..3).for_each(|_| empty(&gpu)))["calls"], 0);
            assert!(gpu_timed::snapshot().rows("empty").is_empty());
        })
        .env("GPU_TIMED", value)
        .simulated()
        .run();
        assert_eq!(
            (outcome.stderr.as_str(), outcome.dir.join("report.json").exists()),
            ("", false)
        );
    }
}

#[apply(case)]
fn the_filter_includes_and_excludes_by_glob() {
    for (filter, expected) in [
        ("scenarios::*::kernel", "kernel"),
        ("*el , *host", "kernel on_host"),
        ("-*::kernel", "empty on_host outer"),
        ("scenarios::*,-*empty", "kernel on_host"),
        ("support", ""),
    ] {
        let outcome = Scenario::new(|| {
            let gpu = Gpu::new();
            on_host();
            let outer = span!("outer", stream = gpu.stream);
            kernel(&gpu, 10);
            empty(&gpu);
            drop(outer);
            let report = gpu_timed::snapshot();
            let mut names = vec!["empty", "kernel", "on_host", "outer"];
            names.retain(|name| !report.rows(name).is_empty());
            print!("{}", names.join(" "));
        })
        .env("GPU_TIMED_FILTER", filter)
        .run();
        assert_eq!(outcome.stdout, expected, "{filter}");
    }
}

#[apply(case)]
fn filtering_out_a_parent_never_times_its_child_on_the_wrong_stream() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let _outer = span!("outer", stream = gpu.stream);
        unnamed(&gpu, 800);
    })
    .env("GPU_TIMED_FILTER", "-outer")
    .run();
    outcome.assert_time("the child", outcome.row("unnamed").gpu_total(), 800, 1);
}

#[apply(case)]
fn a_recursion_is_sampled_whole_or_not_at_all() {
    #[gpu_timed(stream = gpu.stream, every = 4)]
    fn descend(gpu: &Gpu, depth: u32) {
        if depth > 1 {
            descend(gpu, depth - 1);
        }
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        (0..40).for_each(|_| descend(&gpu, 5));
    })
    .run();
    assert_eq!(outcome.row("descend").counts(), (50, vec![("sampled_out", 150)]));
}

#[apply(case)]
fn reassigned_guards_are_siblings_and_not_one_long_recursion() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let mut _phase = span!("set-up", stream = gpu.stream);
        for _ in 0..20 {
            _phase = span!("step", stream = gpu.stream, skip_first = 1);
            kernel(&gpu, 500);
        }
    })
    .run();
    // The second step opens inside the first, which is a warm-up.
    let (report, step) = (outcome.report(), outcome.row("step"));
    assert_eq!(step.counts(), (18, vec![("warmup", 2)]));
    assert_eq!(report.row("kernel").counts(), (19, vec![("warmup", 1)]));
    outcome.assert_time_with_records("steps", step.gpu_total(), 18 * 500, 18, 18 * 5);
    let roots = report.tree.iter().filter(|node| node.parent.is_none());
    assert_eq!(Vec::from_iter(roots.map(|node| node.calls)), [1, 20]);
}
