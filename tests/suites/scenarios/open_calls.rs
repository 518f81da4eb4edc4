//! A report names the innermost calls that have not returned.

use std::{
    pin::pin,
    sync::mpsc,
    task::{Context, Waker},
    thread,
    time::{Duration, Instant},
};

use gpu_timed::{Report, gpu_timed, peek, span};
use gpu_timed_tests::{Gpu, Rows, Scenario, apply, case};

use crate::support::empty;

const STUCK_FOR: Duration = Duration::from_millis(300);

fn paths(report: &Report) -> Vec<String> {
    let name = |&row: &usize| {
        let row = &report.functions[row];
        row.label.as_deref().unwrap_or(row.name.rsplit("::").next().unwrap())
    };
    let names = report.open_calls.iter().map(|call| Vec::from_iter(call.path.iter().map(name)));
    names.map(|names| names.join(" > ")).collect()
}

#[gpu_timed]
fn wait_for_peer(waits: &mpsc::Sender<()>) {
    waits.send(()).unwrap();
    loop {
        thread::park();
    }
}

#[gpu_timed(stream = gpu.stream)]
fn step(gpu: &Gpu, waits: Option<&mpsc::Sender<()>>) {
    waits.into_iter().for_each(wait_for_peer);
}

/// Makes many quick steps, and then one that never ends.
fn gets_stuck() {
    let (gpu, (waits, is_waiting)) = (Gpu::new(), mpsc::channel());
    empty(&gpu);
    let began = Instant::now();
    thread::spawn(move || {
        (0..5_000).for_each(|_| step(&gpu, None));
        step(&gpu, Some(&waits));
    });
    is_waiting.recv().unwrap();
    thread::sleep(STUCK_FOR);
    let report = peek();
    assert_eq!(paths(&report).last().unwrap(), "step > wait_for_peer");
    assert_ages(&report, began, 2);
}

fn assert_ages(report: &Report, began: Instant, thread: u64) {
    for call in &report.open_calls {
        // The two clocks may differ a little.
        let ages = STUCK_FOR.mul_f64(0.99)..began.elapsed().mul_f64(1.01);
        assert!(
            ages.contains(&Duration::from_nanos(call.age_ns)) && call.thread == thread,
            "{call:?}"
        );
    }
}

fn assert_named(table: &str) {
    let line = table.lines().find(|line| line.starts_with("Still open")).unwrap();
    let line = line.replace(concat!(module_path!(), "::"), "");
    assert!(
        line.starts_with("Still open: step > wait_for_peer, ") && line.ends_with('s'),
        "{line}"
    );
}

#[apply(case)]
fn a_stuck_call_is_named_with_its_path_and_its_age() {
    let outcome = Scenario::new(gets_stuck).run();
    assert_eq!(paths(&outcome.report()), ["step > wait_for_peer"]);
    assert_named(&outcome.stderr);
}

#[apply(case)]
fn under_a_budget_a_stuck_call_has_the_callers_that_were_left_out() {
    let outcome = Scenario::new(gets_stuck).env("GPU_TIMED_BUDGET", "0.0001%").run();
    assert!(outcome.row("step").untimed["sampled_out"] > 4_000);
    assert_eq!(paths(&outcome.report()), ["step > wait_for_peer"]);
    assert_named(&outcome.stderr);
}

#[apply(case)]
fn a_stuck_call_that_the_budget_left_out_is_named_too() {
    #[gpu_timed(stream = gpu.stream)]
    async fn request(gpu: &Gpu, is_stuck: bool) {
        if is_stuck {
            std::future::pending::<()>().await;
        }
    }

    Scenario::new(|| {
        let (gpu, mut context) = (Gpu::new(), Context::from_waker(Waker::noop()));
        let hot = || span!("hot", stream = gpu.stream);
        for _ in 0..20_000 {
            assert!(pin!(request(&gpu, false)).poll(&mut context).is_ready());
            drop(hot());
        }
        let began = Instant::now();
        let mut stuck = pin!(request(&gpu, true));
        assert!(stuck.as_mut().poll(&mut context).is_pending());
        let hot = hot();
        thread::sleep(STUCK_FOR);
        let report = peek();
        assert_eq!(paths(&report), ["request", "hot"]);
        assert_ages(&report, began, 1);
        drop(hot);
        assert_eq!(paths(&peek()), ["request"]);
    })
    .env("GPU_TIMED_BUDGET", "0.0001%")
    .run();
}

#[apply(case)]
fn calls_are_grouped_by_path_and_none_is_listed_that_has_returned_or_was_reset() {
    Scenario::new(|| {
        let _forgotten = span!("forgotten");
        gpu_timed::reset();
        assert_eq!(paths(&peek()), [""; 0]);

        let outside = gpu_timed::Parent::default();
        let open = |label: usize| outside.scope(|| span!("call", label = label.min(20)));
        // Ending these first makes the later calls take the thread's slots in reverse.
        drop(Vec::from_iter((0..2_000).map(|_| open(20))));
        let mut calls = Vec::from_iter((0..2_000).map(|label| {
            thread::sleep(Duration::from_micros(if label < 20 { 100 } else { 0 }));
            open(label)
        }));
        assert_eq!(paths(&peek()), Vec::from_iter((0..21).map(|label| label.to_string())));
        calls.drain(..3);
        let report = peek();
        assert_eq!(paths(&report), Vec::from_iter((3..21).map(|label| label.to_string())));
        let counts = Vec::from_iter(report.open_calls.iter().map(|call| call.count));
        assert_eq!(counts, [vec![1; 17], vec![1_980]].concat());
        report.assert_balanced();
    })
    .run();
}

#[apply(case)]
fn among_twelve_workers_the_stuck_call_is_named_and_all_are_counted() {
    #[gpu_timed]
    fn worker(waits: &mpsc::Sender<()>, is_stuck: bool) {
        if is_stuck {
            wait_for_peer(waits);
        }
        waits.send(()).unwrap();
        loop {
            thread::park();
        }
    }
    let outcome = Scenario::new(|| {
        for index in 0..12 {
            let (waits, is_waiting) = mpsc::channel();
            thread::spawn(move || worker(&waits, index == 11));
            is_waiting.recv().unwrap();
        }
    })
    .run();
    let report = outcome.report();
    assert_eq!(paths(&report), ["worker", "worker > wait_for_peer"]);
    assert_eq!(Vec::from_iter(report.open_calls.iter().map(|call| call.count)), [11, 1]);
    let lines =
        String::from_iter(outcome.stderr.lines().filter(|line| line.starts_with("Still open")));
    assert!(lines.contains("wait_for_peer") && lines.contains("12 in all"), "{lines}");
}
