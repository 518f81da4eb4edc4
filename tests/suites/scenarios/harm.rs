//! What spans must not do to a program: serialise its threads, keep its contexts, or wait for its threads.

use std::{
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::{result, sys};
use gpu_timed::span;
use gpu_timed_tests::{Gpu, Graph, Rows, Scenario, Setting, apply, case, figure, simulator};

use crate::support::{Figures, empty, kernel, unnamed};

#[apply(case)]
fn spans_that_name_no_stream_leave_threads_on_their_own_streams_side_by_side() {
    let outcome = Scenario::new(|| {
        let (gpu, turn) = (Gpu::new(), Barrier::new(4));
        let hold = gpu.hold();
        let work = || {
            let gpu = gpu.on_per_thread_stream();
            let mark =
                || gpu.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).unwrap();
            let start = mark();
            (0..20).for_each(|_| _ = (turn.wait(), unnamed(&gpu, 5_000)));
            (start, mark())
        };
        let marks =
            thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|it| it.join().unwrap()));
        drop(hold);
        for (start, end) in marks {
            assert!(start.elapsed_ms(&end).unwrap() < 101.0);
        }
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("unnamed").counts(), (80, vec![]));
    outcome.assert_time("unnamed", outcome.row("unnamed").gpu_total(), 400_000, 80);
}

#[apply(case)]
fn a_span_that_names_no_stream_times_legacy_work_and_ends_no_other_threads_capture() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        unnamed(&gpu.on_legacy_stream(), 3_000);
        drop(hold);
        let own = gpu.on_per_thread_stream();
        // The other thread's call is open as the capture begins, and ends during it.
        let turn = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                gpu.context().bind_to_thread().unwrap();
                let span = span!("beside");
                turn.wait();
                turn.wait();
                drop(span);
            });
            turn.wait();
            Graph::begin_capture(&own);
            own.spin_us(1);
            turn.wait();
        });
        Graph::end_capture(&own).launch(&own);
    })
    .simulated()
    .run();
    outcome.assert_time("unnamed", outcome.row("unnamed").gpu_total(), 3_000, 1);
    assert_eq!(
        (outcome.counters()["broken_captures"], outcome.row("beside").counts()),
        (0, (1, vec![]))
    );
}

/// Waits until the device has no context, and says how long that took.
fn wait_for_release(what: &str) {
    let began = Instant::now();
    while simulator::device_memory(0).contexts > 0 {
        assert!(began.elapsed() < Duration::from_secs(20), "{what} is still held");
        thread::sleep(Duration::from_millis(1));
    }
    figure(format_args!("{what} went after {} ms", began.elapsed().as_millis()));
}

#[apply(case)]
fn a_dropped_context_is_let_go_and_its_calls_keep_their_times() {
    let program = |is_primary: bool| {
        for _ in 0..3 {
            let gpu = if is_primary { Gpu::new() } else { Gpu::in_created_context() };
            // It goes only with its context, and the device has no room for three.
            // SAFETY: nothing reads the memory.
            unsafe { result::malloc_sync(10 << 30) }.unwrap();
            let hold = gpu.hold();
            (0..5).for_each(|_| kernel(&gpu, 1_000));
            drop((hold, gpu));
            wait_for_release("a cudarc context");
        }
    };
    for (is_primary, kernels) in [(true, "0"), (false, "0"), (true, "1"), (false, "1")] {
        let scenario = Scenario::with(is_primary, program).set(Setting::DeviceBytes(24 << 30));
        let outcome = scenario.env("GPU_TIMED_KERNELS", kernels).run();
        assert_eq!(outcome.row("kernel").counts(), (15, vec![]));
        let times = outcome.row("kernel").gpu.unwrap();
        outcome.assert_time("kernel", times.p50_ns, 1_000, 1);
    }
}

#[apply(case)]
fn a_context_that_is_known_only_by_its_handle_goes_too_and_one_in_use_comes_back() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new().on_per_thread_stream();
        unnamed(&gpu, 100);
        thread::sleep(Duration::from_secs(2));
        unnamed(&gpu, 100);
        drop(gpu);
        wait_for_release("a context known by its handle");
        unnamed(&Gpu::new().on_per_thread_stream(), 100);
    })
    .simulated()
    .run();
    assert_eq!(outcome.row("unnamed").counts(), (3, vec![]));
}

/// Each creation would wait for the stuck thread, which waits for the hold, which ends after the spans.
#[apply(case)]
fn a_thousand_spans_wait_for_no_thread_that_is_stuck_in_the_driver() {
    let program = |reads_back: bool| {
        let (stuck, gpus) = (Gpu::new(), [(); 4].map(|()| Gpu::new()));
        empty(&gpus[0]);
        let hold = stuck.hold();
        thread::scope(|scope| {
            scope.spawn(|| {
                if reads_back {
                    stuck.read_back(4_096)
                } else {
                    (0..1_023).for_each(|_| stuck.spin_us(0))
                }
            });
            simulator::wait_for("stuck_threads", 1);
            // A thread's first span needs nothing made either.
            let spans =
                gpus.each_ref().map(|gpu| scope.spawn(move || (0..250).for_each(|_| empty(gpu))));
            spans.into_iter().for_each(|thread| thread.join().unwrap());
            drop(hold);
        });
    };
    for reads_back in [true, false] {
        let outcome =
            Scenario::with(reads_back, program).simulated().limit(Duration::from_secs(30)).run();
        assert_eq!(outcome.row("empty").counts(), (1_001, vec![]));
    }
}

#[apply(case)]
fn a_budget_holds_when_driver_calls_cost_three_or_ten_times_as_much() {
    // In a debug build, our own work hides much of the first factor.
    [3.0, 10.0].into_iter().for_each(budget_holds_at);
}

fn budget_holds_at(host_scale: f64) {
    /// What a budget may spend at its start, and owe at its end.
    const CREDIT: u64 = 512 + 512;
    Scenario::new(|| {
        let gpu = Gpu::new();
        // Without memory readings, nearly all of its cost is in the two records.
        let call = || drop(span!("empty", stream = gpu.stream, memory = false));
        let time_of_one = |_| {
            let began = Instant::now();
            call();
            began.elapsed()
        };
        // No timed call costs less than the quickest.
        let least_ns = (0..500).map(time_of_one).min().unwrap().as_nanos() as u64;
        gpu_timed::set_budget(0.01);
        gpu_timed::reset();
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(4) {
            call();
            (0..10).for_each(|_| gpu.spin_us(0));
        }
        let report = gpu_timed::snapshot();
        let timed = report.row("empty").counts().0;
        let share =
            (timed.saturating_sub(CREDIT) * least_ns) as f64 / report.process.wall_ns as f64;
        figure(format_args!("{timed} timed calls of {least_ns} ns or more: {:.2}%", 100.0 * share));
        assert!(timed > 100 && share <= 0.01);
    })
    .set(Setting::Costs(true))
    .set(Setting::HostScale(host_scale))
    .run();
}
