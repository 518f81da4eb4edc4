//! Why a GPU had no work, and what the host was doing.

use std::{
    sync::{Barrier, mpsc},
    thread,
    time::Duration,
};

use gpu_timed::{Report, span};
use gpu_timed_tests::{Gpu, Graph, Outcome, Setting, apply, case, simulator};
use serde_json::Value;

use crate::support::{MS, kernel, start, traced};

fn ns(of: &Value, key: &str) -> u64 {
    of[key].as_u64().unwrap_or(0)
}

fn account(outcome: &Outcome) -> Value {
    outcome.json("report.json")["gpus"][0].take()
}

fn idle_during(report: &Report, name: &str) -> u64 {
    let all = report.gpus[0].idle_during.iter();
    all.filter(|it| report.functions[it.function].name == name).map(|it| it.ns).sum()
}

/// Keeps the processor for this much of the thread's own time.
fn compute_ms(ms: u64) {
    let own_ns = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place to write to.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        time.tv_sec as u64 * 1_000 * MS + time.tv_nsec as u64
    };
    let until_ns = own_ns() + ms * MS;
    while own_ns() < until_ns {}
}

#[apply(case)]
fn gaps_between_kernels_that_were_queued_long_before_are_not_the_hosts() {
    let outcome = traced(|| {
        let gpu = start();
        let _hold = gpu.hold();
        (0..500).for_each(|_| kernel(&gpu, 10));
        thread::sleep(Duration::from_millis(1));
    })
    .set(Setting::KernelGap(Duration::from_nanos(1_700)))
    .run();
    let gpu = account(&outcome);
    assert_eq!(
        ["idle_ns", "queued_ns", "queued_gaps"].map(|key| ns(&gpu, key)),
        [499 * 1_700, 499 * 1_700, 499]
    );
    assert_eq!(outcome.counters()["cuEventRecord"], 0, "the mode records no events");
}

#[apply(case)]
fn threads_that_wait_on_channels_are_no_cause_beside_the_one_that_launches() {
    let outcome = traced(|| {
        let (gpu, all) = (start(), &Barrier::new(4));
        thread::scope(|scope| {
            let waiters = [(); 3].map(|()| {
                let (sender, inbox) = mpsc::channel::<()>();
                scope.spawn(move || {
                    let _span = span!("waits");
                    all.wait();
                    inbox.recv()
                });
                sender
            });
            let launcher = span!("launches", stream = gpu.stream);
            all.wait();
            (0..40).for_each(|_| _ = (gpu.spin_us(4), compute_ms(5)));
            drop((waiters, launcher));
        });
    })
    .run();
    let report = outcome.report();
    let [waits, launches] = ["waits", "launches"].map(|name| idle_during(&report, name));
    assert!(launches >= 195 * MS && waits < launches / 2, "{waits} and {launches}");
    assert!(outcome.stderr.contains(" was in: launches "), "{}", outcome.stderr);
}

#[apply(case)]
fn time_that_another_process_has_the_gpu_is_queued_time() {
    let outcome = traced(|| {
        let gpu = start();
        kernel(&gpu, 1_000);
        simulator::set(Setting::Occupy(0, Duration::from_secs(1)));
        kernel(&gpu, 1_000);
    })
    .simulated()
    .run();
    let gpu = account(&outcome);
    assert!(
        ns(&gpu, "queued_ns") > ns(&gpu, "idle_ns") / 2 && ns(&gpu, "idle_ns") > 999 * MS,
        "{gpu}"
    );
}

#[apply(case)]
fn the_time_after_the_last_kernel_is_unused_and_has_its_function() {
    let outcome = traced(|| {
        let gpu = start();
        kernel(&gpu, 50_000);
        gpu.synchronize();
        let _span = span!("write_files");
        thread::sleep(Duration::from_secs(1));
    })
    .run();
    assert!(ns(&account(&outcome), "unused_ns") >= 999 * MS);
    assert!(idle_during(&outcome.report(), "write_files") >= 999 * MS);
    assert!(outcome.stderr.contains("unused 9"), "{}", outcome.stderr);
}

#[apply(case)]
fn of_four_devices_that_meet_in_an_all_reduce_the_late_one_is_named_only_if_there_is_one() {
    let program = |(prefix, late_us): (String, u64)| {
        drop(start());
        let gpus = Vec::from_iter((0..4).map(Gpu::on_device));
        let _hold = gpus[0].hold();
        thread::scope(|scope| {
            for (device, gpu) in gpus.iter().enumerate() {
                let (reducer, us) =
                    (gpu.with_prefix(&prefix), 50_000 + if device == 2 { late_us } else { 0 });
                scope.spawn(move || {
                    let _span = span!("step", stream = gpu.stream);
                    gpu.spin_us(us);
                    reducer.spin_us(100_000 - us);
                });
            }
        });
    };
    for (prefix, globs, late_us, late) in [
        ("ncclAllReduce_", "", 30_000, Some(2)),
        ("ncclAllReduce_", "", 100, None),
        ("my_sum_", "other, my_sum_*", 30_000, Some(2)),
        ("my_sum_", "", 30_000, None),
    ] {
        let scenario = gpu_timed_tests::Scenario::with((prefix.to_owned(), late_us), program);
        let scenario = scenario.env("GPU_TIMED_KERNELS", "1").env("GPU_TIMED_COMMUNICATION", globs);
        let outcome = scenario.set(Setting::Devices(4)).run();
        assert_eq!(outcome.json("report.json")["late_device"].as_u64(), late, "{prefix}");
    }
}

#[apply(case)]
fn a_rows_host_time_is_split_into_launching_allocating_loading_and_waiting() {
    let outcome = traced(|| {
        let gpu = start();
        simulator::set(Setting::LoadTime(Duration::from_millis(30)));
        let _span = span!("forward", stream = gpu.stream);
        let slow = |call: &str, ms: u64| {
            simulator::set(Setting::Delay(call.to_owned(), Duration::from_millis(ms)))
        };
        drop(gpu.with_prefix("other_"));
        slow("cuMemAllocAsync", 20);
        drop(gpu.alloc_mib(1));
        slow("cuLaunchKernel", 10);
        gpu.spin_us(900_000);
        gpu.synchronize();
    })
    .simulated()
    .run();
    let row = serde_json::to_value(outcome.row("forward")).unwrap();
    let parts =
        ["launch_ns", "allocate_ns", "load_ns", "blocked_ns"].map(|key| ns(&row["launched"], key));
    assert!(
        parts.iter().zip([10, 20, 30, 100]).all(|(&ns, least_ms)| ns >= least_ms * MS * 99 / 100),
        "{parts:?}"
    );
    assert!(parts.iter().sum::<u64>() <= ns(&row["host"], "total_ns"));
}

#[apply(case)]
fn kernels_have_their_tails_and_shape_and_copies_their_pageable_bytes() {
    let outcome = traced(|| {
        let gpu = start();
        let _span = span!("step", stream = gpu.stream);
        (0..99).for_each(|_| gpu.spin_us(100));
        gpu.spin_shaped_us(5_000, [4, 2, 1], [64, 1, 1]);
        gpu.read_back(4_096);
        gpu.read_back_pinned(1_024);
    })
    .simulated()
    .run();
    let json = outcome.json("report.json");
    let kernel = &json["kernels"][0];
    assert_eq!([&kernel["grid"], &kernel["block"]].map(Value::to_string), ["[4,2,1]", "[64,1,1]"]);
    assert!(
        ns(kernel, "max_ns") == 5 * MS && ns(kernel, "p95_ns").abs_diff(100_000) <= 1_000,
        "{kernel}"
    );
    let launched = serde_json::to_value(outcome.row("step").launched).unwrap();
    assert_eq!(["d2h_bytes", "pageable_bytes"].map(|key| ns(&launched, key)), [5_120, 4_096]);
}

#[apply(case)]
fn rates_are_over_kernel_time_and_a_captured_row_has_one() {
    let outcome = traced(|| {
        let gpu = start();
        let mlp = |name: &str| {
            let _span = span!("mlp", label = name, stream = gpu.stream, flops = 2e9);
            gpu.spin_us(1_000);
            thread::sleep(Duration::from_millis(5));
        };
        (0..3).for_each(|_| mlp("eager"));
        let graph = Graph::capture(&gpu, || mlp("captured"));
        (0..5).for_each(|_| graph.launch(&gpu));
    })
    .env("GPU_TIMED_OUTPUT", "report.json,report.txt")
    .simulated()
    .run();
    let text = outcome.file("report.txt");
    for name in ["[eager]", "[captured]"] {
        assert!(text.lines().any(|line| line.contains(name) && line.ends_with(" 2.00")), "{text}");
    }
}

#[apply(case)]
fn a_streams_first_wait_for_traced_work_is_in_its_time() {
    let outcome = traced(|| {
        let gpu = Gpu::new();
        let side = gpu.on_new_stream();
        kernel(&gpu, 300_000);
        let _span = span!("joins", stream = side.stream);
        side.stream.join(&gpu.stream).unwrap();
        side.spin_us(1_000);
    })
    .simulated()
    .run();
    let ns = outcome.row("joins").gpu.unwrap().total_ns;
    assert!((100 * MS..=302 * MS).contains(&ns), "{ns}");
}
