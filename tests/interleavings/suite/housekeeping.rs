//! What the housekeeping thread does, and what happens if it does not. It runs in every other race too.

use std::{
    model::{OwnThreads, alone, set_own_threads, sleep, spawn},
    time::{self, Duration},
};

use gpu_timed::{Stream, peek, reset, shutdown, snapshot, span};
use gpu_timed_tests::{Gpu, apply, case, simulator};

use crate::{
    races::worker,
    support::{Counts, check, explore, explore_without_context, live, outer},
};

#[apply(case)]
fn a_thread_whose_journal_is_full_reads_it_beside_a_report_and_its_successor_loses_nothing() {
    /// A journal holds 4,096 records, and each of these calls writes two.
    const CALLS: u64 = 2_200;
    check(|| {
        explore(2, |_| {
            set_own_threads(OwnThreads::Starved);
            let fill = || (0..CALLS).for_each(|_| drop(span!("host", stream = None::<Stream>)));
            let first = spawn(fill);
            first.join().unwrap();
            let successor = spawn(fill);
            while Counts::of("host", &peek()).calls < CALLS + 10 {
                sleep(Duration::ZERO);
            }
            set_own_threads(OwnThreads::Running);
            successor.join().unwrap();
            let report = snapshot();
            assert_eq!(Counts::of("host", &report).calls, 2 * CALLS);
            assert_eq!(report.function("host").unwrap().host.as_ref().unwrap().count, 2 * CALLS);
        });
    });
}

#[apply(case)]
fn events_are_made_and_used_again_while_spans_take_them() {
    /// Enough open calls to leave fewer events spare than the housekeeper wants.
    const OPEN: u64 = 300;
    check(|| {
        explore(5, |gpu| {
            let before = live()[1];
            let open =
                alone(|| Vec::from_iter((0..OPEN).map(|_| span!("open", stream = gpu.stream))));
            let busy = worker(gpu, 20);
            while live()[1] == before {
                sleep(Duration::ZERO);
            }
            open.into_iter().rev().for_each(drop);
            busy();
            let counts = ["open", "outer"].map(|name| Counts::of(name, &snapshot()));
            assert_eq!(counts, [OPEN, 20].map(Counts::all_timed));
        });
    });
}

#[apply(case)]
fn without_a_thread_spans_do_its_work_beside_reports_and_resets() {
    check(|| {
        set_own_threads(OwnThreads::Refused);
        explore(30, |gpu| {
            let early = worker(gpu, 2);
            reset();
            early();
            let before = Counts::of("outer", &snapshot());
            let busy = [worker(gpu, 6), worker(gpu, 6)];
            Counts::of("outer", &peek());
            busy.into_iter().for_each(|join| join());
            assert_eq!(Counts::of("outer", &snapshot()), Counts::all_timed(before.calls + 12));
        });
    });
}

fn wait_for_no_context() {
    while simulator::counters()["live_contexts"] > 0 {
        time::skip(Duration::from_millis(10));
        sleep(Duration::ZERO);
    }
}

#[apply(case)]
fn a_context_that_the_program_has_dropped_goes_unless_it_is_taken_up_again() {
    check(|| {
        explore_without_context(40, || {
            alone(|| outer(&Gpu::new()));
            let again = spawn(|| (0..2).for_each(|_| outer(&Gpu::new())));
            Counts::of("outer", &peek());
            again.join().unwrap();
            wait_for_no_context();
            assert_eq!(Counts::of("outer", &snapshot()), Counts::all_timed(3));
        });
    });
}

fn on_raw_stream(gpu: &Gpu) {
    // SAFETY: the stream and its context outlive the span.
    let stream =
        unsafe { Stream::from_raw(gpu.stream.cu_stream().cast(), gpu.context().cu_ctx().cast()) };
    drop(span!("raw", stream = stream));
}

#[apply(case)]
fn a_context_that_is_known_by_its_handle_may_rest_as_a_span_or_a_shutdown_comes() {
    check(|| {
        explore_without_context(15, || {
            let gpu = Gpu::new();
            alone(|| on_raw_stream(&gpu));
            // It is doubted after one pause, and rests after a second. The span comes ever later.
            for delay in 0..12 {
                time::skip(Duration::from_secs(1));
                (0..150).for_each(|_| sleep(Duration::ZERO));
                time::skip(Duration::from_secs(1));
                (0..delay * delay).for_each(|_| sleep(Duration::ZERO));
                on_raw_stream(&gpu);
                drop(alone(snapshot));
            }
            assert_eq!(Counts::of("raw", &snapshot()), Counts::all_timed(13));
            time::skip(Duration::from_secs(1));
            let dropper = spawn(move || drop(gpu));
            shutdown();
            dropper.join().unwrap();
            assert_eq!(simulator::counters()["live_contexts"], 0);
        });
    });
}
