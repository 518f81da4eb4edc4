//! What the table says with no setting at all, on the H100's costs where those matter.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Barrier,
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use gpu_timed::{Parent, gpu_timed, span};
use gpu_timed_tests::{Gpu, MIB, Outcome, Scenario, Setting, apply, case, simulator};

use crate::support::kernel;

fn first_lines(outcome: &Outcome) -> &str {
    outcome.stderr.split("\n\n").nth(1).unwrap()
}

/// A row's total as it is shown.
fn shown_ns(outcome: &Outcome, name: &str) -> u64 {
    let times = serde_json::to_value(outcome.row(name).gpu).unwrap();
    let ns = |key: &str| times[key].as_u64().unwrap_or(0);
    ns("total_ns") - ns("startup_ns") - ns("overhead_ns")
}

#[apply(case)]
fn a_first_call_that_loads_a_module_has_a_line_and_no_place_in_the_order() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        gpu_timed_tests::simulator::set(Setting::LoadTime(Duration::from_secs(2)));
        for step in 0..20 {
            let _step = span!("step", stream = gpu.stream);
            let draw = span!("draw");
            if step == 0 {
                drop(gpu.with_prefix("other_"));
            }
            gpu.spin_us(13);
            drop(draw);
            let _filter = span!("filter");
            gpu.spin_us(20_000);
        }
    })
    .simulated()
    .run();
    let lines = first_lines(&outcome);
    assert!(lines.contains("self time: filter") && lines.contains("Start-up"), "{lines}");
    assert!(outcome.row("draw").gpu.unwrap().total_ns > 1_900_000_000, "JSON keeps the reading");
    assert!(shown_ns(&outcome, "step") < 1_000_000_000);
    let step = outcome.stderr.lines().find(|line| line.starts_with("step")).unwrap();
    assert!(!step.contains('^'), "the stream was idle only in the start-up: {step}");
}

#[apply(case)]
fn a_caller_reads_the_same_whether_or_not_its_kernels_have_spans() {
    compare_callers(1.0);
}

#[apply(case)]
fn a_host_that_records_more_slowly_than_the_stream_is_not_taken_for_a_dearer_record() {
    compare_callers(3.0);
}

fn compare_callers(host_scale: f64) {
    let scenario = Scenario::new(|| {
        let gpu = Gpu::new();
        (0..100).for_each(|_| kernel(&gpu, 5));
        drop(gpu_timed::snapshot());
        let _hold = gpu.hold();
        gpu.spin_us(5);
        let bare = span!("bare", stream = gpu.stream);
        (0..100).for_each(|_| gpu.spin_us(5));
        drop(bare);
        let _annotated = span!("annotated", stream = gpu.stream);
        (0..100).for_each(|_| kernel(&gpu, 5));
    })
    .set(Setting::Costs(true));
    let outcome = if host_scale > 1.0 {
        scenario.set(Setting::HostScale(host_scale)).simulated()
    } else {
        scenario
    }
    .run();
    let [bare, annotated] = ["bare", "annotated"].map(|name| shown_ns(&outcome, name));
    outcome.figure(format_args!("100 kernels of 5 µs: {bare} ns bare, {annotated} ns in spans"));
    assert!(bare.abs_diff(annotated) <= bare / 10);
}

#[apply(case)]
fn tasks_that_share_a_stream_count_its_time_once_and_are_marked() {
    #[gpu_timed(name = "request", stream = gpu.stream)]
    async fn request(gpu: &Gpu) {
        for _ in 0..25 {
            gpu.spin_us(1_000);
            let mut has_paused = false;
            poll_fn(|_| {
                if std::mem::replace(&mut has_paused, true) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
        }
    }
    let program = |has_parent: bool| {
        let gpu = Gpu::new();
        let _hold = gpu.hold();
        let _serve = has_parent.then(|| span!("serve", stream = gpu.stream));
        let task = |_| {
            Box::pin(Parent::current().wrap(request(&gpu))) as Pin<Box<dyn Future<Output = ()>>>
        };
        let mut tasks = Vec::from_iter((0..16).map(task));
        while !tasks.is_empty() {
            tasks.retain_mut(|task| {
                task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
            });
        }
    };
    for has_parent in [false, true] {
        let outcome = Scenario::with(has_parent, program).simulated().run();
        assert!(outcome.stderr.contains("400 ms in spans"), "{}", outcome.stderr);
        let row = serde_json::to_value(outcome.row("request")).unwrap();
        assert_eq!(row["shared_calls"], 16);
    }
}

fn growth(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stderr.lines();
    lines
        .filter(|line| ["Growing", "leaves", "rose"].iter().any(|word| line.contains(word)))
        .collect()
}

#[apply(case)]
fn buffers_that_are_dropped_in_batches_are_no_leak() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let produce = |_| {
            let _span = span!("produce", stream = gpu.stream);
            gpu.alloc_mib(8)
        };
        (0..10).for_each(|_| drop(Vec::from_iter((0..10).map(produce))));
    })
    .run();
    assert_eq!(growth(&outcome), [""; 0]);
}

#[apply(case)]
fn a_leak_on_two_threads_is_the_devices_rise() {
    let outcome = Scenario::new(|| {
        let (gpu, turn) = (Gpu::new(), Barrier::new(2));
        let leak = || {
            for _ in 0..50 {
                let _span = span!("request", stream = gpu.stream);
                turn.wait();
                std::mem::forget(gpu.alloc_mib(8));
                turn.wait();
            }
        };
        thread::scope(|scope| [(); 2].map(|()| _ = scope.spawn(leak)));
    })
    .run();
    let growing = &outcome.json("report.json")["memory"][0]["growing"][0];
    let bytes = growing["bytes"].as_u64().unwrap() * growing["calls"].as_u64().unwrap();
    assert!(bytes.abs_diff(800 * MIB) <= 40 * MIB, "{growing}");
    assert_eq!(growth(&outcome).len(), 1, "{}", outcome.stderr);
}

#[apply(case)]
fn a_thread_that_is_held_up_in_an_exit_does_not_hide_a_leak() {
    let outcome = Scenario::new(|| {
        let (gpu, turn) = (Gpu::new(), Barrier::new(2));
        let leak = || {
            let span = span!("request", stream = gpu.stream);
            std::mem::forget(gpu.alloc_mib(8));
            span
        };
        // The housekeeping thread's rounds grow long, so that one round reads all that follows.
        drop(leak());
        thread::sleep(Duration::from_millis(100));
        (0..14).for_each(|_| drop(leak()));
        thread::scope(|scope| {
            scope.spawn(|| {
                let _span = leak();
                simulator::set(Setting::Delay("cuEventRecord".into(), Duration::from_millis(4)));
                turn.wait();
            });
            turn.wait();
            thread::sleep(Duration::from_millis(1));
            (0..10).for_each(|_| drop(leak()));
        });
    })
    .simulated()
    .run();
    assert_eq!(growth(&outcome).len(), 1, "{}", outcome.stderr);
}

#[apply(case)]
fn a_trainer_that_leaks_in_one_function_has_the_amount_and_not_a_list_of_all() {
    let outcome = Scenario::new(|| {
        let (gpu, mut kept) = (Gpu::new(), Vec::new());
        for _ in 0..30 {
            let (_step, mut activations) = (span!("step", stream = gpu.stream), Vec::new());
            macro_rules! layers {
                ($($name:literal)*) => { $(activations.push((span!($name), gpu.alloc_mib(16)).1);)* };
            }
            layers!("embed" "norm" "query" "key" "value" "softmax" "gate" "up" "down");
            drop(activations);
            let _span = span!("log_metrics");
            kept.push(gpu.alloc_mib(8));
        }
    })
    .run();
    let lines = growth(&outcome);
    assert!(
        matches!(lines[..], [line] if line.contains("8.00 MiB") && !line.contains("from ")),
        "{}",
        outcome.stderr
    );
}
