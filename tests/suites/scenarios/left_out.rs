//! Calls that a budget leaves out still do all that the calls around and inside them rely on.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Barrier},
    task::{Context, Poll, Waker},
    thread,
};

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, report::StreamChoice, span};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, Setting, apply, case, simulator};

use crate::support::{Figures, unnamed};

/// Enough calls that the next is all but sure to be left out.
const MANY: u64 = 20_000;

fn run(program: fn()) -> Outcome {
    Scenario::new(program)
        .env("GPU_TIMED_BUDGET", "0.0001%")
        .set(Setting::ReuseHandles(false))
        .run()
}

#[gpu_timed]
fn owning(stream: Arc<CudaStream>, body: impl FnOnce()) {
    drop(stream);
    body();
}

#[gpu_timed(stream = stream)]
fn lending(stream: &CudaStream, body: impl FnOnce()) {
    body();
}

#[gpu_timed]
fn middle(body: impl FnOnce()) {
    body();
}

#[apply(case)]
fn a_callee_that_is_timed_gets_its_stream_and_its_path() {
    let report = run(|| {
        let gpu = Gpu::new();
        for call in 0..=MANY {
            let rare = || {
                if call == MANY {
                    unnamed(&gpu, 5_000);
                }
            };
            owning(gpu.stream.clone(), || middle(rare));
            lending(&gpu.stream, || middle(rare));
        }
    })
    .report();
    let row = report.row("unnamed");
    assert_eq!((row.counts(), row.stream), ((2, vec![]), Some(StreamChoice::Inherited)));
    assert!(row.gpu_total() > 9_900_000 && report.row("middle").counts().0 < MANY / 10);
    let nodes = report.tree.iter().map(|node| (node.parent, node.calls));
    let all = MANY + 1;
    let expected =
        [(None, all), (Some(0), all), (None, all), (Some(2), all), (Some(1), 1), (Some(3), 1)];
    assert_eq!(Vec::from_iter(nodes), expected);
}

#[apply(case)]
fn a_stream_that_goes_during_the_call_is_not_used_or_kept() {
    run(|| {
        let gpu = Gpu::new();
        for call in 0..=MANY {
            owning(gpu.on_new_stream().stream, || {
                if call == MANY {
                    drop(span!("inside"));
                }
            });
        }
        gpu_timed::shutdown();
        assert_eq!(simulator::counters()["live_streams"], 1);
    });
}

#[apply(case)]
fn open_calls_count_as_unfinished_and_a_reset_or_a_shutdown_may_come_inside_them() {
    run(|| {
        let (gpu, barrier) = (Gpu::new(), Barrier::new(2));
        let pause = || [(); 2].map(|()| barrier.wait());
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..3 {
                    (0..MANY).for_each(|_| owning(gpu.stream.clone(), || middle(|| ())));
                    owning(gpu.stream.clone(), || middle(|| _ = (pause(), middle(|| ()))));
                    pause();
                }
            });
            let counts = || {
                let row = gpu_timed::snapshot().rows("owning").first().map(|&row| row.clone());
                row.map_or((0, 0), |it| {
                    (it.calls, it.untimed.get("unfinished").copied().unwrap_or(0))
                })
            };
            let paused = |work: &dyn Fn()| _ = (barrier.wait(), work(), barrier.wait());
            paused(&|| assert_eq!(counts(), (MANY + 1, 1)));
            paused(&|| assert_eq!(counts(), (MANY + 1, 0)));
            paused(&gpu_timed::reset);
            paused(&|| assert_eq!(counts(), (0, 0)));
            paused(&|| {
                gpu_timed::shutdown();
                assert_eq!(Arc::strong_count(&gpu.stream), 1);
                gpu_timed::set_enabled(true);
            });
            paused(&|| {
                assert_eq!((counts().0, simulator::counters()["live_events"]), (MANY + 1, 0))
            });
        });
    });
}

#[apply(case)]
fn panics_leaked_guards_tasks_and_measurements_inside_them_are_as_ever() {
    #[gpu_timed]
    async fn task() {
        let _held = span!("held");
        let mut has_paused = false;
        let mut is_ready = move || std::mem::replace(&mut has_paused, true);
        std::future::poll_fn(|_| if is_ready() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
    let report = run(|| {
        let gpu = Gpu::new();
        let inside = |body: &mut dyn FnMut()| owning(gpu.stream.clone(), body);
        for call in 0..MANY {
            let mut task = Box::pin(task());
            let mut poll = || _ = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            inside(&mut poll);
            inside(&mut || middle(|| ()));
            inside(&mut poll);
            let is_rare = call % 1_000 == 999;
            inside(&mut || {
                let span = span!("leaked");
                if is_rare {
                    std::mem::forget(span)
                }
            });
            if is_rare {
                let fail = || inside(&mut || middle(|| resume_unwind(Box::new(()))));
                assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
                inside(&mut || {
                    let measured = gpu_timed::measure(|| (0..50).for_each(|_| middle(|| ()))).1;
                    assert_eq!(measured.row("middle").counts(), (50, vec![]));
                });
            }
        }
    })
    .report();
    let name = |node: &gpu_timed::report::TreeNode| {
        report.functions[node.function].name.rsplit("::").next()
    };
    let nodes = report.tree.iter().map(|it| (name(it).unwrap(), it.parent, it.calls, it.panicked));
    let expected = [
        ("owning", None, 4 * MANY + 40, Some(20)),
        ("task", Some(0), MANY, None),
        ("held", Some(1), MANY, None),
        ("middle", Some(0), MANY + 20 + 20 * 50, Some(20)),
        ("leaked", Some(0), MANY, None),
    ];
    assert_eq!(Vec::from_iter(nodes), expected);
    assert_eq!(report.row("leaked").untimed["unfinished"], 20);
}

#[apply(case)]
fn one_that_names_another_stream_still_shows_a_guess_to_be_wrong() {
    let outcome = run(|| {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        #[gpu_timed(every = 1)]
        async fn guessing(stream: Option<Gpu>) {
            (0..MANY).for_each(|_| middle(|| ()));
            if let Some(gpu) = stream {
                owning(gpu.stream, || ());
            }
        }
        (0..MANY).for_each(|_| owning(gpu.stream.clone(), || ()));
        for named in [None, Some(gpu.clone()), Some(other)] {
            let task = std::pin::pin!(guessing(named));
            assert!(task.poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
    });
    assert_eq!(outcome.row("guessing").counts(), (2, vec![("no_stream", 1)]));
}

#[apply(case)]
fn more_paths_than_tallies_are_counted_exactly_while_reports_are_taken() {
    const ROUNDS: u64 = 40;
    let report = run(|| {
        let gpu = Gpu::new();
        let visit = |path: u32| {
            let _outer = span!("outer", stream = gpu.stream, label = path / 50);
            let _inner = span!("inner", label = path % 50);
            (0..3).for_each(|_| middle(|| ()));
        };
        thread::scope(|scope| {
            let work = || (0..ROUNDS).for_each(|_| (0..2_500).for_each(visit));
            let (threads, mut before) = ([(); 2].map(|()| scope.spawn(work)), (0, 0));
            while !threads.iter().all(|thread| thread.is_finished()) {
                let report = gpu_timed::peek();
                let Some(row) = report.function("middle") else { continue };
                let now = (row.calls, row.untimed.get("sampled_out").copied().unwrap_or(0));
                assert!(now.0 >= before.0 && now.1 >= before.1, "{now:?} after {before:?}");
                before = now;
            }
        });
    })
    .report();
    let of_middle =
        report.tree.iter().filter(|it| report.functions[it.function].name.ends_with("middle"));
    assert_eq!(Vec::from_iter(of_middle.map(|it| it.calls)), [6 * ROUNDS; 2_500]);
    assert!(!report.row("middle").untimed.contains_key("unfinished"));
}

#[apply(case)]
fn a_guard_that_replaces_another_is_counted_once_and_beside_it() {
    let report = run(|| {
        let gpu = Gpu::new();
        for _ in 0..MANY {
            let mut _phase = span!("first", stream = gpu.stream);
            _phase = span!("second", stream = gpu.stream);
        }
    })
    .report();
    let nodes = report.tree.iter().map(|node| (node.parent, node.calls));
    assert_eq!(Vec::from_iter(nodes), [(None, MANY); 2]);
    assert!(report.functions.iter().all(|row| !row.untimed.contains_key("unfinished")));
}

#[apply(case)]
fn a_leak_is_given_for_each_call_of_a_step_that_is_mostly_left_out() {
    let outcome = Scenario::new(|| {
        let (gpu, mut kept) = (Gpu::new(), Vec::new());
        for _ in 0..400 {
            let _step = span!("step", stream = gpu.stream, every = 8);
            kept.push(gpu.alloc_mib(1));
        }
    })
    .run();
    let report = serde_json::to_value(outcome.report()).unwrap();
    assert_eq!(report["memory"][0]["growing"][0]["bytes"], 1 << 20, "{}", outcome.stderr);
}
