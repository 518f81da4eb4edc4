//! Each test sets two or three threads against each other.

use std::{
    model::spawn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, peek, reset, set_default_stream, shutdown, snapshot, span};
use gpu_timed_tests::{Gpu, apply, case};

use crate::support::{Counts, check, explore, inner, live, outer};

/// Enough for several of the housekeeper's rounds.
const MANY: u64 = 18;

/// A thread that calls `outer` on a stream of its own, which goes when it ends.
pub fn worker(gpu: &Gpu, calls: u64) -> impl FnOnce() + use<> {
    let gpu = gpu.on_new_stream();
    let thread = spawn(move || (0..calls).for_each(|_| outer(&gpu)));
    || thread.join().unwrap()
}

#[gpu_timed]
async fn task(stream: Arc<CudaStream>) {
    drop(stream);
    inner();
    let mut has_paused = false;
    std::future::poll_fn(|_| match std::mem::replace(&mut has_paused, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
    inner();
}

/// A task that has been polled once, and holds the only share of its stream.
pub fn paused_task(gpu: &Gpu) -> Pin<Box<impl Future<Output = ()> + Send + use<>>> {
    let mut task = Box::pin(task(gpu.on_new_stream().stream));
    assert!(!poll(task.as_mut()));
    task
}

pub fn poll(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[apply(case)]
fn reports_beside_spans_add_up_and_never_go_back() {
    check(|| {
        explore(40, |gpu| {
            let workers = [worker(gpu, MANY), worker(gpu, 2)];
            let mut before = Counts::default();
            for report in [peek, snapshot, peek] {
                let now = Counts::of("outer", &report());
                assert!(now.calls >= before.calls && now.timed >= before.timed, "{now:?}");
                before = now;
            }
            workers.into_iter().for_each(|join| join());
            for name in ["outer", "inner"] {
                assert_eq!(Counts::of(name, &snapshot()), Counts::all_timed(MANY + 2));
            }
        });
    });
}

#[apply(case)]
fn a_snapshot_has_every_call_that_ended_before_it_whoever_else_is_reading() {
    check(|| {
        explore(100, |gpu| {
            let reader = spawn(|| Counts::of("outer", &peek()));
            let busy = worker(gpu, 1);
            drop(span!("mine", stream = gpu.stream));
            assert_eq!(Counts::of("mine", &snapshot()), Counts::all_timed(1));
            reader.join().unwrap();
            busy();
            assert_eq!(Counts::of("outer", &snapshot()), Counts::all_timed(1));
        });
    });
}

#[apply(case)]
fn a_measurement_has_its_own_calls_and_no_other_threads() {
    check(|| {
        explore(60, |gpu| {
            let (busy, reader) = (worker(gpu, 2), spawn(|| Counts::of("outer", &peek())));
            let ((), measured) = gpu_timed::measure(|| outer(gpu));
            assert_eq!(Counts::of("outer", &measured), Counts::all_timed(1));
            busy();
            reader.join().unwrap();
            assert_eq!(Counts::of("outer", &snapshot()), Counts::all_timed(3));
        });
    });
}

#[apply(case)]
fn a_reset_forgets_whole_calls_and_none_that_begins_after_it() {
    check(|| {
        explore(100, |gpu| {
            drop(span!("before", stream = gpu.stream));
            let (busy, reader) = (worker(gpu, 2), spawn(|| Counts::of("outer", &peek())));
            reset();
            drop(span!("after", stream = gpu.stream));
            busy();
            reader.join().unwrap();
            let report = snapshot();
            assert_eq!(Counts::of("before", &report), Counts::default());
            assert_eq!(Counts::of("after", &report), Counts::all_timed(1));
            for counts in ["outer", "inner"].map(|name| Counts::of(name, &report)) {
                assert!(counts.calls <= 2 && counts == Counts::all_timed(counts.calls), "{report}");
            }
        });
    });
}

#[apply(case)]
fn a_shutdown_beside_spans_leaves_no_event_and_touches_no_dead_stream() {
    check(|| {
        explore(200, |gpu| {
            let own = gpu.on_new_stream();
            // Only the runtime keeps this stream alive.
            let by_default = spawn(move || {
                set_default_stream(&own.stream);
                drop(own);
                inner();
            });
            let busy = worker(gpu, 2);
            shutdown();
            assert_eq!(live()[1], 0, "events as the shutdown returns");
            by_default.join().unwrap();
            busy();
            assert_eq!(live(), [2, 0], "only the suite's stream and this race's are left");
            let counts = Counts::of("outer", &snapshot());
            assert!(counts.calls <= 2 && counts.calls == counts.timed + counts.unfinished);
        });
    });
}

#[apply(case)]
fn a_task_that_ends_on_another_thread_is_counted_once() {
    check(|| {
        explore(100, |gpu| {
            let (mut finished, cancelled) = (paused_task(gpu), paused_task(gpu));
            let other = spawn(move || {
                assert!(poll(finished.as_mut()));
                drop(cancelled);
            });
            outer(gpu);
            assert_eq!(Counts::of("task", &peek()).calls, 2);
            other.join().unwrap();
            let report = snapshot();
            assert_eq!(Counts::of("task", &report), Counts { calls: 2, ..Counts::all_timed(1) });
            assert_eq!(Counts::of("inner", &report), Counts::all_timed(4));
        });
    });
}

#[apply(case)]
fn a_task_that_ends_on_another_thread_may_meet_a_shutdown() {
    check(|| {
        explore(200, |gpu| {
            let mut task = paused_task(gpu);
            let other = spawn(move || assert!(poll(task.as_mut())));
            shutdown();
            assert_eq!(live()[1], 0, "events as the shutdown returns");
            other.join().unwrap();
            assert_eq!(Counts::of("task", &snapshot()).calls, 1);
        });
    });
}

#[apply(case)]
fn a_thread_that_ends_leaves_its_calls_and_its_task_to_the_next() {
    check(|| {
        explore(100, |gpu| {
            let own = gpu.on_new_stream();
            let first = spawn(move || {
                outer(&own);
                paused_task(&own)
            });
            let second = worker(gpu, 1);
            Counts::of("outer", &peek());
            let mut task = first.join().unwrap();
            let third = worker(gpu, 1);
            assert!(poll(task.as_mut()));
            second();
            third();
            let report = snapshot();
            let counts = ["outer", "task", "inner"].map(|name| Counts::of(name, &report));
            assert_eq!(counts, [3, 1, 5].map(Counts::all_timed));
        });
    });
}
