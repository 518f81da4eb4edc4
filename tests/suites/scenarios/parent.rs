//! `Parent`: work that is handed to another thread or task stays under its caller.

use std::{
    panic::{RefUnwindSafe, UnwindSafe, catch_unwind},
    pin::pin,
    sync::{Arc, Barrier, mpsc},
    task::{Context, Waker},
    thread,
    time::Duration,
};

use cudarc::driver::CudaStream;
use gpu_timed::{Parent, Report, Stream, gpu_timed, measure, report::StreamChoice, span};
use gpu_timed_tests::{Gpu, Outcome, Rows, Scenario, Setting, apply, case, simulator};
use rayon::prelude::*;

use crate::support::{Figures, empty, kernel, unnamed};

const MS: u64 = 1_000_000;

fn in_both_modes(program: fn(), check: impl Fn(&Outcome, &Report)) {
    for kernels in ["0", "1"] {
        let outcome = Scenario::new(program).env("GPU_TIMED_KERNELS", kernels).simulated().run();
        check(&outcome, &outcome.report());
    }
}

/// Each path of the tree that has calls, in short names, with their number.
fn tree(report: &Report) -> Vec<(String, u64)> {
    let paths = (0..report.tree.len()).filter(|&at| report.tree[at].calls > 0).map(|at| {
        let outward = std::iter::successors(Some(at), |&at| report.tree[at].parent);
        let rows = outward.map(|at| &report.functions[report.tree[at].function]);
        let mut names = Vec::from_iter(rows.map(|row| row.name.rsplit("::").next().unwrap()));
        names.reverse();
        (names.join(" > "), report.tree[at].calls)
    });
    let mut paths = Vec::from_iter(paths);
    paths.sort();
    paths
}

#[track_caller]
fn assert_tree(report: &Report, expected: &[(&str, u64)]) {
    assert_eq!(tree(report), Vec::from_iter(expected.iter().map(|&(path, n)| (path.into(), n))));
}

fn elsewhere<T: Send>(parent: &Parent, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|threads| threads.spawn(|| parent.scope(work)).join().unwrap())
}

fn sleep_ms(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

/// Half of it is in a span, and half is not.
fn shard(gpu: &Gpu) {
    unnamed(gpu, 1_000);
    gpu.spin_us(500);
}

#[apply(case)]
fn every_way_to_hand_work_over_keeps_it_under_its_caller() {
    const WAYS: [&str; 5] = ["blocking", "channel", "rayon", "scoped", "spawn"];
    fn program() {
        let gpu = &Gpu::new();
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let _hold = gpu.hold();
        for way in WAYS {
            let _span = span!("load", label = way, stream = gpu.stream);
            let parent = Parent::current();
            let each = (0..8).map(|_| (parent.clone(), gpu.clone()));
            let join = |tasks: Vec<tokio::task::JoinHandle<()>>| {
                tasks.into_iter().for_each(|task| tokio.block_on(task).unwrap());
            };
            match way {
                "rayon" => (0..8).into_par_iter().for_each(|_| parent.scope(|| shard(gpu))),
                "scoped" => thread::scope(|threads| {
                    (0..8).for_each(|_| drop(threads.spawn(|| parent.scope(|| shard(gpu)))));
                }),
                "channel" => {
                    let (jobs, inbox) = mpsc::channel::<(Parent, Gpu)>();
                    let serve = |(parent, gpu): (Parent, Gpu)| parent.scope(|| shard(&gpu));
                    let worker = thread::spawn(move || inbox.into_iter().for_each(serve));
                    each.for_each(move |job| jobs.send(job).unwrap());
                    worker.join().unwrap();
                }
                "spawn" => join(Vec::from_iter(each.map(|(parent, gpu)| {
                    tokio.spawn(parent.wrap(async move {
                        tokio::task::yield_now().await;
                        shard(&gpu);
                    }))
                }))),
                _ => join(Vec::from_iter(each.map(|(parent, gpu)| {
                    tokio.spawn_blocking(move || parent.scope(|| shard(&gpu)))
                }))),
            }
        }
    }
    in_both_modes(program, |outcome, report| {
        assert_tree(report, &[[("load", 1); 5], [("load > unnamed", 8); 5]].concat());
        let inner = report.row("unnamed");
        assert_eq!((inner.stream, inner.counts()), (Some(StreamChoice::Inherited), (40, vec![])));
        for row in report.rows("load") {
            outcome.assert_time("load", row.gpu_total(), 12_000, 16);
            if let Some((all, own)) = row.launched.zip(row.self_launched) {
                assert_eq!([all.kernels, own.kernels], [16, 8]);
                assert_eq!([all.kernel_ns, own.kernel_ns], [12 * MS, 4 * MS]);
            }
        }
        assert_eq!(report.outside_spans.unwrap_or_default().kernels, 0);
        assert_eq!(report.notes_of("other_threads"), [""; 0]);
    });
}

#[apply(case)]
fn requests_that_share_a_worker_each_get_their_own_kernels() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let (jobs, inbox) = mpsc::channel();
        for (name, us) in [("short", 300), ("long", 5_000)] {
            let jobs = jobs.clone();
            thread::spawn(move || {
                for _ in 0..20 {
                    let _span = span!("request", label = name);
                    let (reply, replied) = mpsc::channel();
                    jobs.send((Parent::current(), us, reply)).unwrap();
                    replied.recv().unwrap()
                }
            });
        }
        drop(jobs);
        let _own = span!("worker");
        for (parent, us, reply) in inbox {
            parent.scope(|| gpu.spin_us(us));
            gpu.spin_us(10);
            reply.send(()).unwrap();
        }
    })
    .env("GPU_TIMED_KERNELS", "1")
    .simulated()
    .run();
    let report = outcome.report();
    let work = |row: &gpu_timed::report::Function| row.launched.unwrap().kernel_ns;
    let mut requests = Vec::from_iter(report.rows("request").into_iter().map(work));
    requests.sort();
    assert_eq!((requests, work(report.row("worker"))), (vec![6 * MS, 100 * MS], 400_000));
}

#[apply(case)]
fn a_step_that_waits_for_a_model_thread_has_only_its_own_self_time_and_no_overlap() {
    #[gpu_timed(stream = gpu.stream)]
    fn forward(gpu: &Gpu) {
        let _activations = gpu.alloc_mib(8);
        gpu.spin_us(20_000);
        gpu.synchronize();
    }
    fn program() {
        let ((batches, inbox), (outbox, results)) = (mpsc::channel::<Parent>(), mpsc::channel());
        thread::spawn(move || {
            let gpu = Gpu::new();
            for parent in inbox {
                parent.scope(|| {
                    forward(&gpu);
                    outbox.send(()).unwrap();
                });
            }
        });
        for _ in 0..5 {
            let _step = span!("step");
            sleep_ms(2);
            batches.send(Parent::current()).unwrap();
            results.recv().unwrap();
        }
    }
    in_both_modes(program, |outcome, report| {
        assert_tree(report, &[("step", 5), ("step > forward", 5)]);
        let [step, forward] = ["step", "forward"].map(|it| report.row(it).host.clone().unwrap());
        assert!(step.self_ns >= 10 * MS && step.self_ns + forward.total_ns <= step.total_ns);
        assert_eq!(report.row("forward").mib(), (8, 8, 0));
        assert!(!outcome.stderr.contains("overlapped"));
        assert_eq!(report.notes_of("other_threads"), [""; 0]);
    });
}

/// Sleeps are never short, so each bound holds however slow the machine is.
#[apply(case)]
fn host_self_time_stands_still_once_for_callees_that_run_side_by_side_or_outlast_it() {
    let outcome = Scenario::new(|| {
        let callee = |parent: Parent, started: Arc<Barrier>, ms| {
            thread::spawn(move || {
                let _span = parent.scope(|| span!("callee"));
                started.wait();
                sleep_ms(ms);
            })
        };
        for shape in ["parallel", "waits in a span", "submitted", "outlasted"] {
            let outer = span!("outer", label = shape);
            sleep_ms(20);
            let submit = (shape == "submitted").then(|| span!("submit"));
            let count = if shape == "parallel" { 4 } else { 1 };
            let started = Arc::new(Barrier::new(count + 1));
            let ms = if shape == "outlasted" { 200 } else { 100 };
            let threads =
                Vec::from_iter((0..count).map(|_| callee(Parent::current(), started.clone(), ms)));
            started.wait();
            drop(submit);
            let wait = (shape == "waits in a span").then(|| span!("wait"));
            if shape == "outlasted" {
                sleep_ms(100);
                drop(outer);
            }
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            drop(wait);
        }
    })
    .run();
    let report = outcome.report();
    assert_eq!(report.rows("outer").len(), 4);
    for row in report.rows("outer") {
        let host = row.host.as_ref().unwrap();
        assert!((20 * MS..=host.total_ns - 100 * MS).contains(&host.self_ns), "{row:#?}");
    }
}

#[apply(case)]
fn callees_side_by_side_on_one_stream_count_once_in_their_caller_the_shares_and_the_flame_graph() {
    let outcome = Scenario::new(|| {
        let gpu = &Gpu::new();
        let _hold = gpu.hold();
        kernel(gpu, 4_000);
        let _span = span!("load", stream = gpu.stream);
        let (parent, together) = (Parent::current(), Barrier::new(4));
        // They end in the order in which they began, so each sees another's entry or exit.
        let in_turn = |turn, act: &mut dyn FnMut()| {
            for now in 0..4 {
                (now == turn).then(&mut *act);
                together.wait();
            }
        };
        let work = |turn| {
            let mut span = None;
            in_turn(turn, &mut || span = Some(span!("shard")));
            in_turn(turn, &mut || gpu.spin_us(1_000));
            in_turn(turn, &mut || drop(span.take()));
        };
        let (parent, work) = (&parent, &work);
        thread::scope(|threads| {
            (0..4).for_each(|turn| drop(threads.spawn(move || parent.scope(|| work(turn)))))
        });
    })
    .env("GPU_TIMED_OUTPUT", "stderr,report.json,report.html")
    .simulated()
    .run();
    assert!(outcome.stderr.contains("8.00 ms in spans"));
    let load = outcome.stderr.lines().find(|line| line.starts_with("load")).unwrap();
    assert!(load.contains("50.0%"), "{load}");
    let page = outcome.file("report.html");
    let page = page.split("class=\"scroll host\"").next().unwrap();
    let widths = page.split("--width:").skip(1).filter_map(|rest| rest.get(..5)?.parse().ok());
    let widths: Vec<f64> = widths.collect();
    assert!(widths.len() == 3 && widths.iter().all(|it| (it - 0.5).abs() < 0.01), "{widths:?}");
    let report = outcome.report();
    assert_eq!(outcome.json("report.json")["functions"][2]["shared_calls"], 4);
    outcome.assert_time("load", report.row("load").gpu_total(), 4_000, 4);
    assert_eq!(report.row("load").gpu.as_ref().unwrap().self_ns, 0);
}

#[apply(case)]
fn a_parent_outlives_its_call_its_stream_a_reset_and_a_shutdown() {
    let outcome = Scenario::new(|| {
        let base = Gpu::new();
        let parent_on = |gpu: &Gpu| {
            let _span = span!("parent", stream = gpu.stream);
            Parent::current()
        };
        let call = |parent, case: &str| elsewhere(parent, || drop(span!("child", label = case)));
        let (parent, gone) = (parent_on(&base), parent_on(&base.on_new_stream()));
        let streams = simulator::counters()["live_streams"];
        gpu_timed::reset();
        call(&parent, "ended");
        call(&gone, "gone");

        let future = parent_on(&base.on_new_stream()).wrap(async {});
        let held = base.on_new_stream();
        let holding = parent_on(&held).wrap(async { drop(span!("child", label = "polled late")) });
        drop(held);
        assert_eq!(
            simulator::counters()["live_streams"],
            streams,
            "a future keeps no stream alive"
        );
        gpu_timed::shutdown();
        assert_eq!(simulator::counters()["live_streams"], 1);
        call(&parent, "off");
        gpu_timed::set_enabled(true);
        call(&parent, "shut down");
        let poll = thread::spawn(|| pin!(holding).poll(&mut Context::from_waker(Waker::noop())));
        assert!(poll.join().unwrap().is_ready());
        drop(future);
    })
    .set(Setting::ReuseHandles(false))
    .run();
    let report = outcome.report();
    let rows =
        report.rows("child").into_iter().map(|it| (it.label.as_deref().unwrap(), it.counts()));
    let expected = [
        ("ended", (1, vec![])),
        ("gone", (0, vec![("no_stream", 1)])),
        ("shut down", (0, vec![("no_device", 1)])),
        ("polled late", (0, vec![("no_device", 1)])),
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    assert!(tree(&report).iter().all(|(path, _)| path.starts_with("parent")));
}

#[apply(case)]
fn a_borrowed_stream_does_not_travel_and_a_raw_one_only_while_its_call_is_open() {
    #[gpu_timed]
    fn lends(stream: &CudaStream) {
        elsewhere(&Parent::current(), || drop(span!("of_lent")));
        stream.synchronize().unwrap();
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        lends(&gpu.stream);
        // SAFETY: the stream outlives the span, and the context is a primary one.
        let raw = unsafe {
            Stream::from_raw(gpu.stream.cu_stream().cast(), gpu.context().cu_ctx().cast())
        };
        let span = span!("raw", stream = raw);
        let parent = Parent::current();
        let call = || elsewhere(&parent, || drop(span!("of_raw")));
        call();
        drop((span, gpu));
        call();
    })
    .set(Setting::ReuseHandles(false))
    .run();
    assert_eq!(outcome.row("of_lent").counts(), (0, vec![("no_stream", 1)]));
    assert_eq!(outcome.row("of_raw").counts(), (1, vec![("no_stream", 1)]));
}

#[apply(case)]
fn warm_up_sampling_and_measure_travel() {
    #[gpu_timed(stream = gpu.stream, skip_first = 2, every = 4)]
    fn step(gpu: &Gpu) {
        elsewhere(&Parent::current(), || unnamed(gpu, 100));
    }
    fn program() {
        let gpu = Gpu::new();
        empty(&gpu);
        let ((), report) = measure(|| (0..42).for_each(|_| step(&gpu)));
        assert_tree(&report, &[("step", 42), ("step > unnamed", 42)]);
        let (report, inner) = (&report, report.row("unnamed"));
        assert_eq!(inner.counts(), report.row("step").counts());
        assert_eq!(inner.untimed["warmup"], 2);
        assert!(inner.launched.is_none_or(|work| work.kernels == 40));

        let ((), report) = measure(|| elsewhere(&Parent::current(), || kernel(&gpu, 100)));
        assert_tree(&report, &[("kernel", 1)]);
        assert_eq!(report.notes_of("no_calls"), [""; 0]);
        let (_future, report) = measure(|| async { kernel(&gpu, 100) });
        assert!(report.notes_of("no_calls")[0].contains("future"));
    }
    in_both_modes(program, |_, _| ());
}

#[apply(case)]
fn a_parent_that_a_budget_left_out_still_gives_its_place_and_its_stream() {
    #[gpu_timed(stream = gpu.stream)]
    fn step(gpu: &Gpu) -> Parent {
        Parent::current()
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let parents = Vec::from_iter((0..5_000).map(|_| step(&gpu)));
        let call_under = |parent: &Parent| parent.scope(|| drop(span!("child")));
        parents.iter().for_each(call_under);
        thread::spawn(move || parents.iter().for_each(call_under)).join().unwrap();
    })
    .env("GPU_TIMED_BUDGET", "0.0001%")
    .run();
    assert!(outcome.row("step").untimed["sampled_out"] > 4_000);
    assert_tree(&outcome.report(), &[("step", 5_000), ("step > child", 10_000)]);
    assert_eq!(outcome.row("child").stream, Some(StreamChoice::Inherited));
}

#[apply(case)]
fn a_scope_sets_the_threads_own_spans_aside_and_restores_them_even_after_a_panic() {
    fn has_every_auto_trait(_: &(impl Send + Sync + Unpin + UnwindSafe + RefUnwindSafe)) {}
    let outcome = Scenario::new(|| {
        let outside = Parent::current();
        has_every_auto_trait(&outside);
        let first = {
            let _span = span!("first");
            Parent::current()
        };
        let _own = span!("own");
        for parent in [outside, Parent::default()] {
            parent.scope(|| drop(span!("root")));
        }
        let again = first.scope(Parent::current);
        let fails = || {
            let _span = span!("fails");
            panic!("in a scope");
        };
        assert!(catch_unwind(|| again.scope(fails)).is_err());
        drop(span!("after"));
    })
    .run();
    let expected =
        [("first", 1), ("first > fails", 1), ("own", 1), ("own > after", 1), ("root", 2)];
    assert_tree(&outcome.report(), &expected);
}

#[apply(case)]
fn work_that_was_not_handed_over_gets_one_note_with_the_line_to_add() {
    fn program() {
        let gpu = Gpu::new();
        let _span = span!("load", stream = gpu.stream);
        thread::scope(|threads| {
            threads.spawn(|| {
                gpu.spin_us(5_000);
                unnamed(&gpu, 1_000);
            });
        });
    }
    in_both_modes(program, |_, report| {
        let [note] = report.notes_of("other_threads")[..] else { panic!("{:?}", report.notes) };
        let cause = if report.kernels.is_some() { "outside spans" } else { "unnamed" };
        assert!(note.contains(cause) && note.contains("Parent::current()"), "{note}");
    });
    let on_one_thread = Scenario::new(|| unnamed(&Gpu::new(), 1_000)).run();
    assert_eq!(on_one_thread.report().notes_of("other_threads"), [""; 0]);
}

#[apply(case)]
fn a_parent_that_each_step_passes_to_the_next_makes_no_recursion() {
    let program = || {
        let (gpu, mut parent) = (Gpu::new(), Parent::default());
        for _ in 0..100 {
            parent = parent.scope(|| {
                let _step = span!("step", stream = gpu.stream);
                kernel(&gpu, 2_000);
                gpu.synchronize();
                Parent::current()
            });
        }
    };
    in_both_modes(program, |_, report| {
        for name in ["step", "kernel"] {
            let times = report.row(name).gpu.as_ref().unwrap();
            assert!(
                times.total_ns >= 199 * MS && times.total_ns / 100 == times.mean_ns,
                "{times:?}"
            );
        }
        assert_tree(report, &[("step", 100), ("step > kernel", 100)]);
    });
}

#[apply(case)]
fn tasks_that_wait_to_run_use_up_no_open_calls() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _span = span!("spawner", stream = gpu.stream);
        let tasks =
            Vec::from_iter((0..40_000).map(|_| Parent::current().wrap(async { empty(&gpu) })));
        for task in tasks {
            assert!(pin!(task).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
    })
    .run();
    assert_eq!(outcome.row("empty").counts(), (40_000, vec![]));
}
