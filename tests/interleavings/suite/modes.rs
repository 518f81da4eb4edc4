//! Races under a budget, and in the kernels mode.

use std::model::spawn;

use gpu_timed::{MemoryReading, MemorySource, peek, reset, shutdown, snapshot, span};
use gpu_timed_tests::{apply, case};

use crate::{
    races::{paused_task, poll, worker},
    support::{BUDGET, Counts, EVERY, KERNELS, check_with, explore, live, outer},
};

/// Enough that a budget leaves out most.
const CALLS: u64 = 12;

fn with_sampling(program: fn()) {
    check_with(&[BUDGET], program);
    check_with(&[EVERY, KERNELS], program);
}

#[apply(case)]
fn calls_that_are_left_out_are_counted_once_and_never_go_back() {
    with_sampling(|| {
        explore(30, |gpu| {
            let workers = [worker(gpu, CALLS), worker(gpu, CALLS)];
            let mut before = [Counts::default(); 2];
            for report in [peek, snapshot, peek, peek] {
                let report = report();
                for (name, before) in ["outer", "inner"].into_iter().zip(&mut before) {
                    let now = Counts::of(name, &report);
                    assert!(now.calls >= before.calls && now.sampled_out >= before.sampled_out);
                    assert!(now.calls <= 2 * CALLS, "{now:?}");
                    *before = now;
                }
            }
            workers.into_iter().for_each(|join| join());
            for counts in ["outer", "inner"].map(|name| Counts::of(name, &snapshot())) {
                assert_eq!(
                    (counts.calls, counts.timed + counts.sampled_out),
                    (2 * CALLS, 2 * CALLS)
                );
                assert!(counts.sampled_out > 0);
            }
        });
    });
}

#[apply(case)]
fn a_reset_forgets_calls_that_are_left_out() {
    with_sampling(|| {
        explore(40, |gpu| {
            (0..CALLS).for_each(|_| drop(span!("before", stream = gpu.stream)));
            let (busy, reader) = (worker(gpu, CALLS), spawn(|| Counts::of("outer", &peek())));
            reset();
            (0..CALLS).for_each(|_| drop(span!("after", stream = gpu.stream)));
            busy();
            reader.join().unwrap();
            let report = snapshot();
            let [before, after, outer] =
                ["before", "after", "outer"].map(|it| Counts::of(it, &report));
            assert_eq!((before.calls, after.calls), (0, CALLS));
            assert!(outer.calls <= CALLS && outer.unfinished == 0, "{outer:?}");
        });
    });
}

#[apply(case)]
fn a_shutdown_beside_calls_that_are_left_out_leaves_nothing_alive() {
    with_sampling(|| {
        explore(60, |gpu| {
            let busy = worker(gpu, CALLS);
            (0..CALLS / 2).for_each(|_| outer(gpu));
            shutdown();
            assert_eq!(live()[1], 0, "events as the shutdown returns");
            busy();
            assert_eq!(live(), [2, 0], "only the suite's stream and this race's are left");
            assert!(Counts::of("outer", &snapshot()).calls <= CALLS + CALLS / 2);
        });
    });
}

#[apply(case)]
fn a_task_that_moves_under_a_budget_is_counted_once() {
    with_sampling(|| {
        explore(30, |gpu| {
            let mut tasks = Vec::from_iter((0..CALLS).map(|_| paused_task(gpu)));
            let other = spawn(move || assert!(tasks.iter_mut().all(|it| poll(it.as_mut()))));
            (0..CALLS).for_each(|_| outer(gpu));
            assert_eq!(Counts::of("task", &peek()).calls, CALLS);
            other.join().unwrap();
            let inner = Counts::of("inner", &snapshot());
            assert_eq!((inner.calls, inner.unfinished), (3 * CALLS, 0));
        });
    });
}

#[apply(case)]
fn a_span_that_watches_all_devices_may_meet_a_new_memory_source_and_a_shutdown() {
    struct Constant;
    impl MemorySource for Constant {
        fn read(&self, _: u32) -> Option<MemoryReading> {
            Some(MemoryReading::new(1, 1))
        }
    }
    check_with(&[KERNELS], || {
        explore(60, |gpu| {
            let on_host = spawn(|| drop(span!("host", stream = None::<gpu_timed::Stream>)));
            let (busy, source) = (worker(gpu, 1), spawn(|| gpu_timed::set_memory_source(Constant)));
            assert!(peek().kernels.is_some());
            shutdown();
            [on_host, source].into_iter().for_each(|thread| thread.join().unwrap());
            busy();
            assert!(Counts::of("host", &snapshot()).calls <= 1);
        });
    });
}
