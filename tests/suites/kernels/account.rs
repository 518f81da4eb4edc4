//! Where each device's time went, and during which spans it was idle.

use std::{
    fs,
    pin::pin,
    sync::{Barrier, mpsc},
    thread,
    time::{Duration, Instant},
};

use gpu_timed::{Report, gpu_timed, span};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, Setting, apply, case, simulator};

use crate::support::{MS, advance, command_in, kernel, pause, start, traced};

fn sleep_ms(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

fn idle_during(report: &Report, name: &str) -> u64 {
    let all = report.gpus[0].idle_during.iter();
    all.filter(|it| report.functions[it.function].name.ends_with(name)).map(|it| it.ns).sum()
}

/// The time without work that has the host for its cause.
fn starved_ns(report: &Report) -> u64 {
    let gpu = &report.gpus[0];
    gpu.idle_ns + gpu.unused_ns.unwrap() - gpu.queued_ns.unwrap()
}

fn host_ns(report: &Report, name: &str) -> u64 {
    report.row(name).host.as_ref().unwrap().total_ns
}

#[track_caller]
fn assert_near(ns: u64, true_ns: u64) {
    assert!(ns.abs_diff(true_ns) <= true_ns / 10, "{ns} ns for {true_ns}");
}

fn is_concurrent(outcome: &Outcome, name: &str) -> bool {
    let report = outcome.json("report.json");
    let mut rows = report["functions"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == name && row["calls"] != 0).unwrap()["concurrent"] == true
}

#[apply(case)]
fn a_gpu_that_waits_for_another_thread_is_idle_during_that_threads_functions() {
    let outcome = traced(|| {
        let gpu = start();
        let ((batches, inbox), (done, outbox)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        let model = thread::spawn(move || {
            for () in inbox {
                let step = span!("worker_step", stream = gpu.stream);
                gpu.spin_us(5_000);
                gpu.synchronize();
                drop(step);
                done.send(()).unwrap();
            }
        });
        for _ in 0..20 {
            let _step = span!("engine_step");
            let schedule = span!("schedule");
            sleep_ms(2);
            drop(schedule);
            batches.send(()).unwrap();
            outbox.recv().unwrap();
            let _sample = span!("sample");
            sleep_ms(11);
        }
        drop(batches);
        model.join().unwrap();
    })
    .run();
    let report = outcome.report();
    // The first `schedule` and the last `sample` are outside the window.
    assert_near(idle_during(&report, "sample"), host_ns(&report, "sample") * 19 / 20);
    assert!(report.gpus[0].idle_ns > report.gpus[0].window_ns * 2 / 3);
    let first_lines = Vec::from_iter(outcome.stderr.lines().take(8)).join("\n");
    for text in ["GPU 0, over ", " was in: sample "] {
        assert!(first_lines.contains(text), "{text}");
    }
}

#[apply(case)]
fn two_threads_that_each_fill_a_stream_leave_no_idle_time_and_no_busy_share() {
    let outcome = traced(|| {
        let (gpu, both) = (start(), Barrier::new(2));
        let serve = |gpu: Gpu| {
            let _span = span!("serve", stream = gpu.stream);
            both.wait();
            (0..5).for_each(|_| gpu.spin_us(60_000));
            gpu.synchronize();
        };
        thread::scope(|scope| [(); 2].map(|()| _ = scope.spawn(|| serve(gpu.on_new_stream()))));
    })
    .simulated()
    .run();
    assert_eq!(outcome.report().gpus[0].idle_ns, 0);
    assert!(is_concurrent(&outcome, "serve"));
}

#[apply(case)]
fn calls_are_concurrent_only_if_they_or_their_work_on_different_streams_overlap() {
    fn recurse(depth: u32) {
        let _span = span!("recursive");
        (0..depth).for_each(recurse);
    }
    let outcome = traced(|| {
        let gpu = start();
        let (other, _hold) = (gpu.on_new_stream(), gpu.hold());
        for gpu in [&gpu, &other] {
            let _span = span!("on two streams", stream = gpu.stream);
            gpu.spin_us(1_000);
        }
        for _ in 0..2 {
            let _span = span!("forks", stream = gpu.stream);
            [&gpu, &other].iter().for_each(|gpu| gpu.spin_us(1_000));
        }
        recurse(3);
        let mut guard = None;
        (0..3).for_each(|_| guard = Some(span!("replaced")));
    })
    .simulated()
    .run();
    let names = ["on two streams", "forks", "recursive", "replaced"];
    assert_eq!(names.map(|name| is_concurrent(&outcome, name)), [true, false, false, false]);
}

/// A step of 99 ms that ends with an all-reduce, of which the first 10 ms are hidden.
fn train(compute_us: u64) {
    let gpu = start();
    let (other, _hold) = (gpu.on_new_stream(), gpu.hold());
    let _step = span!("step", stream = gpu.stream);
    gpu.spin_us(compute_us);
    other.spin_us(compute_us - 10_000);
    other.with_prefix("ncclAllReduce_").spin_us(109_000 - compute_us);
}

fn rank(rank: u32, compute_us: u64) -> Outcome {
    let scenario = Scenario::with(compute_us, train).simulated().env("GPU_TIMED_KERNELS", "1");
    scenario.rank(rank).run()
}

#[apply(case)]
fn a_collective_that_nothing_overlaps_is_communication() {
    let outcome = rank(0, 60_000);
    let gpu = &outcome.report().gpus[0];
    assert_eq!(
        [gpu.compute_ns, gpu.communication_ns, gpu.exposed_communication_ns, gpu.idle_ns],
        [60 * MS, 49 * MS, 39 * MS, 0]
    );
    assert!(outcome.stderr.contains("communicating "));
}

#[apply(case)]
fn the_late_rank_is_the_one_that_waited_least() {
    let ranks = [rank(0, 60_000), rank(1, 90_000), rank(2, 61_000)];
    for (number, rank) in ranks.iter().enumerate() {
        fs::write(ranks[0].dir.join(format!("{number}.json")), rank.file("report.json")).unwrap();
    }
    let (table, _) = command_in(&ranks[0], &["show", "0.json", "1.json", "2.json"]);
    assert!(table.contains("Late: rank 1"), "{table}");
}

#[apply(case)]
fn a_copy_is_exposed_only_while_no_kernel_runs() {
    let outcome = traced(|| {
        let gpu = start();
        let other = gpu.on_new_stream();
        let (mut buffer, _hold) = (other.alloc_mib(1), gpu.hold());
        gpu.spin_us(1_000);
        other.spin_us(700);
        simulator::set(Setting::WorkTime(Some(Duration::from_micros(500))));
        other.stream.memset_zeros(&mut buffer).unwrap();
    })
    .simulated()
    .run();
    assert_eq!(outcome.report().gpus[0].exposed_copy_ns, 200_000);
}

#[apply(case)]
fn a_task_counts_while_it_is_polled_and_a_span_until_its_thread_ends() {
    #[gpu_timed]
    async fn request() {
        sleep_ms(40);
        pause().await;
    }
    let outcome = traced(|| {
        let gpu = start();
        gpu.spin_us(1);
        let mut request = pin!(request());
        advance(request.as_mut());
        thread::spawn(|| std::mem::forget(span!("leaked"))).join().unwrap();
        sleep_ms(400);
        advance(request.as_mut());
        gpu.spin_us(1);
    })
    .run();
    let report = outcome.report();
    assert!((39 * MS..200 * MS).contains(&idle_during(&report, "request")));
    assert!(report.gpus[0].idle_outside_ns > 390 * MS);
    let in_spans = ["request", "leaked"].map(|name| idle_during(&report, name));
    assert_eq!(in_spans.iter().sum::<u64>() + report.gpus[0].idle_outside_ns, starved_ns(&report));
}

#[apply(case)]
fn a_reset_a_pause_and_since_each_leave_their_time_out() {
    traced(|| {
        let gpu = start();
        let whole_ns =
            |report: &Report| report.gpus[0].window_ns + report.gpus[0].unused_ns.unwrap();
        let run = |us: u64| {
            gpu.spin_us(us);
            gpu.synchronize();
            sleep_ms(50);
        };
        run(8_000);
        let began = Instant::now();
        gpu_timed::reset();
        run(1_000);
        let earlier = gpu_timed::snapshot();
        assert_eq!(earlier.gpus[0].compute_ns, MS);
        assert!((50 * MS..began.elapsed().as_nanos() as u64 + MS).contains(&whole_ns(&earlier)));
        run(2_000);
        let later = gpu_timed::snapshot();
        let since = later.since(&earlier);
        assert_eq!(since.gpus[0].compute_ns, 2 * MS);
        assert_eq!(whole_ns(&since), whole_ns(&later) - whole_ns(&earlier));
        gpu_timed::set_enabled(false);
        run(8_000);
        gpu_timed::set_enabled(true);
        run(4_000);
        let last = gpu_timed::snapshot();
        assert_eq!(last.gpus[0].compute_ns, 7 * MS);
        assert!(whole_ns(&last) < began.elapsed().as_nanos() as u64 - 50 * MS);
        assert_eq!(gpu_timed::measure(|| kernel(&gpu, 1)).1.gpus, []);
    })
    .simulated()
    .run();
}

#[apply(case)]
fn a_long_run_keeps_a_quiet_threads_work_and_a_resting_devices_idle_time() {
    let outcome = traced(|| {
        let (gpu, other) = (start(), Gpu::on_device(1));
        kernel(&other, 1);
        let quiet = gpu.on_new_stream().with_prefix("nccl_");
        thread::spawn(move || quiet.spin_us(700)).join().unwrap();
        let long = span!("long", stream = gpu.stream);
        (0..70_000).for_each(|_| gpu.spin_us(1));
        drop(long);
        kernel(&other, 1);
    })
    .simulated()
    .set(Setting::Devices(2))
    .run();
    let report = outcome.report();
    assert_eq!([report.gpus[0].communication_ns, report.gpus[0].compute_ns], [700_000, 70 * MS]);
    assert_eq!(report.notes_of("account_late"), [""; 0]);
    assert_near(report.gpus[1].idle_during[0].ns, host_ns(&report, "long"));
}

#[apply(case)]
fn a_record_that_is_stamped_100_s_early_is_counted_as_bad() {
    let outcome = traced(|| {
        let gpu = start();
        kernel(&gpu, 1_000);
        simulator::set(Setting::StampEarly(Duration::from_secs(100)));
        (0..2).for_each(|_| kernel(&gpu, 1_000));
    })
    .simulated()
    .run();
    let report = outcome.report();
    assert!(
        report.notes_of("kernels_missing")[0].contains("1 came with times that cannot be true")
    );
    assert_eq!(report.gpus[0].compute_ns, 2 * MS);
    assert!(
        report.gpus[0].window_ns + report.gpus[0].unused_ns.unwrap() <= report.process.wall_ns + MS
    );
}

#[apply(case)]
fn idle_time_among_more_spans_than_are_kept_is_exact() {
    let outcome = traced(|| {
        let gpu = start();
        for round in 0..250_000 {
            if round % 500 == 0 {
                gpu.spin_us(200);
            }
            drop(span!("tiny", every = 1_000));
        }
    })
    .simulated()
    .run();
    let report = outcome.report();
    assert_eq!(
        [report.notes_of("account_estimated"), report.notes_of("account_late")],
        [[""; 0]; 2]
    );
    let (gpu, in_spans_ns) = (&report.gpus[0], idle_during(&report, "tiny"));
    assert!(in_spans_ns > 0 && in_spans_ns + gpu.idle_outside_ns == starved_ns(&report));
}
