//! Tracing that starts and stops while the program runs. The stand-in ends the process at any switch
//! that crashed or hung the real CUPTI.

use std::{
    fs,
    pin::pin,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use cudarc::driver::sys::CUstreamCaptureMode;
use gpu_timed::{Report, gpu_timed, peek, set_kernels, snapshot, span};
use gpu_timed_tests::{
    Gpu, Graph, MIB, Rows, Scenario, Setting, apply, case, cupti::Subscriber, figure, simulator,
};
use serde_json::json;

use crate::support::{MS, Work, advance, assert_kernels, kernel, pause, start};

fn with_setting(setting: &str, program: fn()) -> Scenario {
    Scenario::new(program).env("GPU_TIMED_KERNELS", setting)
}

fn on_standby(program: fn()) -> Scenario {
    with_setting("standby", program)
}

fn trace<T>(work: impl FnOnce() -> T) -> T {
    assert!(set_kernels(true));
    let value = work();
    assert!(set_kernels(false));
    value
}

fn traced_ns(report: &Report) -> u64 {
    json!(report)["process"]["traced_ns"].as_u64().expect("only a part is traced")
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(1));
    }
}

fn is_tracing() -> bool {
    traced_ns(&peek()) < traced_ns(&peek())
}

/// Other threads may wait for their streams meanwhile.
fn capture_relaxed(gpu: &Gpu, work: impl FnOnce()) -> Graph {
    gpu.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
    work();
    Graph::end_capture(gpu)
}

/// Two layers, with kernels of 1 and 2 times this length.
fn layers(gpu: &Gpu, us: u64) {
    for layer in 1..=2 {
        let _span = span!("layer", stream = gpu.stream, label = layer);
        gpu.spin_us(us * layer);
    }
}

#[gpu_timed(stream = gpu.stream)]
async fn task(gpu: &Gpu) {
    gpu.spin_us(4);
    pause().await;
    kernel(gpu, 5);
}

/// Each part of each device's time must have its cause, and none may be outside the traced time.
#[track_caller]
fn assert_accounts_add_up(report: &Report) {
    report.assert_balanced();
    for gpu in &report.gpus {
        let (queued_ns, unused_ns) = (gpu.queued_ns.unwrap(), gpu.unused_ns.unwrap());
        let in_spans_ns: u64 = gpu.idle_during.iter().map(|it| it.ns).sum();
        assert_eq!(in_spans_ns + gpu.idle_outside_ns + queued_ns, gpu.idle_ns + unused_ns);
        assert!(gpu.window_ns + unused_ns <= traced_ns(report) + MS, "{gpu:?}");
    }
}

#[apply(case)]
fn a_server_that_is_switched_a_thousand_times_loses_no_call_and_no_record() {
    switch_a_server::<true>();
}

/// Without replays no record outlasts a trace, so each that CUPTI makes must be in the report.
#[apply(case)]
fn the_same_server_without_replays_counts_every_record_that_was_made() {
    switch_a_server::<false>();
}

fn switch_a_server<const REPLAYS: bool>() {
    const SWITCHES: u64 = 1_000;
    // Three launches of 3 to 5 µs, and a graph's two nodes.
    let kernels_in_request = if REPLAYS { 5 } else { 3 };
    /// It goes up before and after each switch, so 2 modulo 4 means that records are sure to be on.
    static PHASE: AtomicU64 = AtomicU64::new(0);
    static REQUESTS: AtomicU64 = AtomicU64::new(0);

    /// Gives its captures, and the requests that were wholly traced and that may have been in part.
    fn serve(gpu: &Gpu, replays: bool, captures_again: bool) -> [u64; 3] {
        let (mut graph, mut counts) = (capture_relaxed(gpu, || layers(gpu, 1)), [1, 0, 0]);
        for number in (1..).take_while(|_| PHASE.load(SeqCst) < 2 * SWITCHES) {
            let (before, request) = (PHASE.load(SeqCst), span!("request", stream = gpu.stream));
            let mut task = pin!(task(gpu));
            assert!(!advance(task.as_mut()));
            kernel(gpu, 3);
            replays.then(|| graph.launch(gpu));
            assert!(advance(task));
            drop(request);
            let is_in = |phase: u64| PHASE.load(SeqCst) == before && before % 4 == phase;
            counts[1] += u64::from(is_in(2));
            counts[2] += u64::from(!is_in(0));
            REQUESTS.fetch_add(1, SeqCst);
            if number % 4 == 0 && replays {
                // Switches come during allocations, fills and copies too.
                let buffer = gpu.stream.alloc_zeros::<u8>(1 << 16).unwrap();
                gpu.stream.clone_dtoh(&buffer).unwrap();
            }
            if number % 4 == 0 {
                gpu.synchronize();
                sleep(Duration::from_millis(2));
            }
            if number % 16 == 0 && captures_again {
                graph = capture_relaxed(gpu, || layers(gpu, 1));
                counts[0] += 1;
            }
        }
        gpu.synchronize();
        counts
    }

    let program = || {
        let gpus = [(); 4].map(|()| start().on_new_stream());
        let counts = thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|at| {
                let gpu = &gpus[at];
                scope.spawn(move || serve(gpu, REPLAYS, at < 2))
            });
            for switch in 0..SWITCHES {
                let so_far = REQUESTS.load(SeqCst);
                wait_until(|| REQUESTS.load(SeqCst) > so_far + 8);
                PHASE.fetch_add(1, SeqCst);
                assert!(set_kernels(switch % 2 == 0));
                PHASE.fetch_add(1, SeqCst);
                (switch % 99 == 98).then(|| assert_accounts_add_up(&peek()));
            }
            threads.map(|thread| thread.join().unwrap())
        });
        let [captures, least, most] =
            [0, 1, 2].map(|at| counts.iter().map(|it| it[at]).sum::<u64>());
        fs::write("truth", json!([REQUESTS.load(SeqCst), captures, least, most]).to_string())
            .unwrap();
    };
    let scenario = on_standby(program).env("GPU_TIMED_BUDGET", "1%");
    let outcome =
        scenario.env("CUPTI_STAND_IN", "dump=records").limit(Duration::from_secs(600)).run();
    let [requests, captures, least, most]: [u64; 4] =
        serde_json::from_value(outcome.json("truth")).unwrap();
    let report = outcome.report();
    assert_accounts_add_up(&report);
    let calls = |name: &str| report.rows(name).iter().map(|row| row.calls).sum::<u64>();
    assert_eq!(
        ["request", "task", "kernel", "layer"].map(calls),
        [requests, requests, 2 * requests, 2 * captures]
    );
    for row in &report.functions {
        let is_expected =
            |why: &String| ["sampled_out", "switched", "captured"].contains(&why.as_str());
        assert!(row.untimed.keys().all(is_expected), "{row:#?}");
    }

    let work = report.row("request").all();
    assert_eq!((report.unrecorded(), report.outside_spans.unwrap().kernels), (None, 0));
    assert!((least..=most).contains(&(work.kernels / kernels_in_request)) && least > 0);
    if outcome.driver.is_simulator() && !REPLAYS {
        const RECORD_BYTES: u64 = 224;
        assert_eq!(
            work.kernels * RECORD_BYTES,
            outcome.dir.join("records").metadata().unwrap().len()
        );
    }
    let [first, second] = [0, 1].map(|at| report.rows("layer")[at].own());
    assert_kernels(&outcome, first, second.kernels, second.kernels);
    assert_kernels(&outcome, second, first.kernels, 2 * first.kernels);
    assert_eq!(report.notes_of("account_late"), [""; 0]);
    let all_calls: u64 = report.functions.iter().map(|row| row.calls).sum();
    outcome.figure(format_args!(
        "{SWITCHES} switches: {all_calls} calls and {} records",
        work.kernels
    ));
}

#[apply(case)]
fn standby_subscribes_at_the_first_call_and_without_a_setting_nothing_ever_does() {
    let outcome = on_standby(|| {
        drop(span!("first"));
        assert!(Subscriber::is_taken());
        kernel(&Gpu::new(), 100);
    })
    .run();
    let report = outcome.report();
    assert_eq!((traced_ns(&report), &report.kernels, report.gpus.len()), (0, &None, 0));
    assert_eq!(
        (report.row("kernel").launched, outcome.row("kernel").gpu.unwrap().count),
        (None, 1)
    );

    let outcome = with_setting("0", || {
        let gpu = start();
        assert_eq!([set_kernels(true), set_kernels(false)], [false, true]);
        kernel(&gpu, 100);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("cupti"));
    })
    .run();
    assert_eq!(outcome.report().kernels, None);
}

#[apply(case)]
fn a_stuck_launch_does_not_hold_the_other_threads_and_the_switch_follows_it() {
    static LAUNCHES: AtomicU64 = AtomicU64::new(0);
    on_standby(|| {
        let (gpu, mut longest) = (start(), Duration::ZERO);
        let other = gpu.on_new_stream();
        for is_on in [true, false] {
            let (hold, is_over) = (gpu.hold(), AtomicBool::new(false));
            thread::scope(|scope| {
                scope.spawn(|| (0..20).for_each(|_| gpu.spin_us(1)));
                simulator::wait_for("stuck_threads", 1);
                // Captured launches pass the fence too, and fill no queue.
                scope.spawn(|| {
                    capture_relaxed(&other, || {
                        while !is_over.load(SeqCst) {
                            let began = Instant::now();
                            other.spin_us(1);
                            longest = longest.max(began.elapsed());
                            LAUNCHES.fetch_add(1, SeqCst);
                            sleep(Duration::from_micros(300));
                        }
                    })
                });
                wait_until(|| LAUNCHES.swap(0, SeqCst) > 0);
                assert!(!set_kernels(is_on));
                assert!(LAUNCHES.load(SeqCst) > 20 && is_tracing() != is_on);
                drop(hold);
                wait_until(|| is_tracing() == is_on);
                is_over.store(true, SeqCst);
            });
            gpu.synchronize();
        }
        figure(format_args!("beside a stuck thread, the longest launch took {longest:.1?}"));
    })
    .set(Setting::Queue(Some(8)))
    .run();
}

#[apply(case)]
fn a_thread_whose_queue_is_always_full_of_long_kernels_is_caught_between_two_launches() {
    on_standby(|| {
        let (gpu, is_over) = (start(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    gpu.spin_us(400_000);
                }
            });
            let have_switched = [true, false].repeat(4).into_iter().all(|is_on| {
                simulator::wait_for("stuck_threads", 1);
                set_kernels(is_on)
            });
            is_over.store(true, SeqCst);
            assert!(have_switched);
        });
    })
    .set(Setting::Queue(Some(2)))
    .run();
}

#[apply(case)]
fn a_cupti_that_cannot_stop_says_so_and_a_period_stays_on_standby() {
    for version in ["version=19", "version=26", "version=130000"] {
        let old = |scenario: Scenario| scenario.simulated().env("CUPTI_STAND_IN", version).run();
        let outcome = old(on_standby(|| {
            let gpu = start();
            assert_eq!([false, true, false].map(set_kernels), [true, true, false]);
            kernel(&gpu, 100);
        }));
        assert_kernels(&outcome, outcome.row("kernel").all(), 1, 100);

        let outcome = old(with_setting("20ms/40ms", || {
            kernel(&start(), 100);
            sleep(Duration::from_millis(100));
        }));
        assert_eq!(outcome.stderr.matches("has a period, and stays on standby").count(), 1);
        assert_eq!(
            (traced_ns(&outcome.report()), outcome.row("kernel").gpu.unwrap().count),
            (0, 1)
        );
    }
    for version in ["version=27", "version=130001"] {
        on_standby(|| trace(|| ())).simulated().env("CUPTI_STAND_IN", version).run();
    }
}

#[apply(case)]
fn a_graph_that_was_captured_on_standby_is_split_by_layer_in_every_trace() {
    let outcome = on_standby(|| {
        let gpu = start();
        let graph = Graph::capture(&gpu, || layers(&gpu, 1_000));
        let replay = |times: u32| {
            let _span = span!("replay", stream = gpu.stream);
            (0..times).for_each(|_| graph.launch(&gpu));
            gpu.synchronize();
        };
        trace(|| replay(1));
        gpu_timed::reset();
        for times in [2, 3] {
            replay(7);
            trace(|| replay(times));
        }
    })
    .run();
    let report = outcome.report();
    assert_kernels(&outcome, report.row("replay").all(), 10, 15_000);
    for (label, us) in [("1", 5_000), ("2", 10_000)] {
        let row = report.functions.iter().find(|row| row.label.as_deref() == Some(label));
        assert_kernels(&outcome, row.unwrap().own(), 5, us);
    }
}

#[apply(case)]
fn a_graph_that_runs_on_after_a_trace_does_not_lengthen_its_last_traced_replay() {
    let outcome = on_standby(|| {
        let gpu = start();
        let graphs = [(); 2].map(|()| Graph::capture(&gpu, || layers(&gpu, 1_000)));
        for _ in 0..2 {
            // The stream is never idle, so CUPTI keeps its buffer past the end of the trace.
            let hold = gpu.hold();
            trace(|| graphs.iter().for_each(|graph| graph.launch(&gpu)));
            (0..4).for_each(|turn| graphs[turn % 2].launch(&gpu));
            drop(hold);
            // Records stop soon after that.
            let dumped = || fs::metadata("records").map_or(0, |file| file.len());
            wait_until(|| {
                let before = (gpu.synchronize(), gpu_timed::snapshot(), dumped()).2;
                graphs[0].launch(&gpu);
                (gpu.synchronize(), gpu_timed::snapshot(), dumped()).2 == before
            });
        }
    })
    .env("CUPTI_STAND_IN", "dump=records")
    .run();
    let report = outcome.report();
    assert_eq!(report.unrecorded(), None);
    for (label, us) in [("1", 4_000), ("2", 8_000)] {
        let row = report.functions.iter().find(|row| row.label.as_deref() == Some(label));
        assert_kernels(&outcome, row.unwrap().own(), 4, us);
    }
}

#[apply(case)]
fn a_thread_that_waits_through_a_switch_keeps_its_later_launches_apart() {
    let outcome = on_standby(|| {
        let gpu = start();
        for is_on in [true, false, true, false, true] {
            let hold = gpu.hold();
            thread::scope(|scope| {
                scope.spawn(|| {
                    sleep(Duration::from_millis(50));
                    assert!(set_kernels(is_on));
                    drop(hold);
                });
                gpu.synchronize();
            });
            trace(|| {
                layers(&gpu, 1_000);
                gpu.synchronize();
            });
            assert!(set_kernels(is_on));
        }
    })
    .run();
    let report = outcome.report();
    assert_eq!(report.unrecorded(), None);
    for (label, us) in [("1", 5_000), ("2", 10_000)] {
        let row = report.functions.iter().find(|row| row.label.as_deref() == Some(label));
        assert_kernels(&outcome, row.unwrap().own(), 5, us);
    }
}

#[apply(case)]
fn a_switch_waits_for_a_thread_that_is_in_a_copy() {
    on_standby(|| {
        let gpu = start();
        let buffer = gpu.stream.alloc_zeros::<u8>(1 << 20).unwrap();
        let hold = gpu.hold();
        gpu.spin_us(1);
        thread::scope(|scope| {
            scope.spawn(|| gpu.stream.clone_dtoh(&buffer).unwrap());
            simulator::wait_for("stuck_threads", 1);
            let has_switched = set_kernels(true);
            drop(hold);
            assert!(!has_switched);
            wait_until(is_tracing);
        });
    })
    .simulated()
    .run();
}

#[apply(case)]
fn a_call_that_spans_a_switch_is_timed_whole_or_counted_as_switched() {
    let outcome = on_standby(|| {
        let gpu = start();
        for states in ["01", "10", "010", "101"] {
            assert!(set_kernels(states.starts_with('1')));
            let hold = gpu.hold();
            let span = span!("call", stream = gpu.stream, label = states);
            for state in states.chars() {
                assert!(set_kernels(state == '1'));
                gpu.spin_us(1_000);
            }
            drop((span, hold));
            gpu.synchronize();
        }
    })
    .simulated()
    .run();
    let report = outcome.report();
    assert_eq!(report.rows("call").len(), 4);
    for row in report.rows("call") {
        let states = row.label.as_deref().unwrap();
        let traced = states.matches('1').count() as u64;
        assert_kernels(&outcome, row.all(), traced, traced * 1_000);
        match states.starts_with('0') {
            true => {
                _ = outcome.assert_time(
                    states,
                    row.gpu.as_ref().unwrap().total_ns,
                    states.len() as u64 * 1_000,
                    3,
                )
            }
            false => assert_eq!(json!(row.untimed), json!({ "switched": 1 })),
        }
    }
}

#[apply(case)]
fn kernel_figures_are_those_of_the_traced_time_and_spans_use_events_between() {
    let outcome = on_standby(|| {
        let (gpu, mut inside_ns, mut around_ns) = (start(), 0, 0);
        let steps = |count: u32, us: u64| {
            (0..count).for_each(|_| kernel(&gpu, us));
            gpu.synchronize();
        };
        for _ in 0..3 {
            steps(20, 5_000);
            sleep(Duration::from_millis(100));
            let began = Instant::now();
            inside_ns += trace(|| {
                let began = Instant::now();
                steps(10, 2_000);
                began.elapsed().as_nanos() as u64
            });
            around_ns += began.elapsed().as_nanos() as u64;
        }
        let traced_ns = traced_ns(&snapshot());
        assert!((inside_ns * 99 / 100..around_ns * 101 / 100).contains(&traced_ns), "{traced_ns}");
    })
    .run();
    let report = outcome.report();
    assert_accounts_add_up(&report);
    let row = report.row("kernel");
    assert_kernels(&outcome, row.all(), 30, 60_000);
    assert_eq!(
        (json!(row)["traced"]["calls"].as_u64(), row.gpu.as_ref().unwrap().count),
        (Some(30), 90)
    );
    assert_eq!(report.gpus[0].compute_ns, row.all().kernel_ns);
}

#[apply(case)]
fn work_that_was_queued_before_a_trace_is_not_idle_time() {
    // The busy stream's first traced work starts during the trace or after it, alone or beside another's.
    for shape in [(true, false), (false, false), (true, true), (false, true)] {
        let scenario = Scenario::with(shape, |(outlasts_queue, has_neighbour): (bool, bool)| {
            let gpu = start();
            let other = gpu.on_new_stream();
            kernel(&gpu, 1_500_000);
            trace(|| {
                kernel(&gpu, 100_000);
                for _ in 0..10 {
                    has_neighbour.then(|| kernel(&other, 100));
                    sleep(Duration::from_millis(30));
                }
                outlasts_queue.then(|| gpu.synchronize());
            });
        });
        let report = scenario.env("GPU_TIMED_KERNELS", "standby").simulated().run().report();
        assert_accounts_add_up(&report);
        let not_busy_ns: u64 =
            report.gpus.iter().map(|it| it.idle_ns + it.unused_ns.unwrap()).sum();
        assert!(not_busy_ns < 250 * MS, "{shape:?}: {:?}", report.gpus);
    }
}

#[apply(case)]
fn a_trace_that_begins_during_a_wait_calls_the_device_unused_only_if_no_call_is_on_it() {
    on_standby(|| {
        let gpu = start();
        let unused_in = |work: &dyn Fn()| {
            let earlier = snapshot();
            work();
            snapshot().since(&earlier).gpus.iter().map(|gpu| gpu.unused_ns.unwrap()).sum::<u64>()
        };
        let pause = || sleep(Duration::from_millis(300));
        let busy_ns = unused_in(&|| {
            let _step = span!("step", stream = gpu.stream);
            gpu.spin_us(300_000);
            trace(|| gpu.synchronize());
        });
        assert!(busy_ns == 0 && unused_in(&|| trace(pause)) >= 300 * MS, "{busy_ns}");
    })
    .run();
}

#[apply(case)]
fn one_short_trace_leaves_the_marks_and_notes_of_the_other_calls_and_counts_its_refusals() {
    let outcome = on_standby(|| {
        let gpu = start();
        let _weights = gpu.alloc_mib(64);
        let slow_host = || {
            let _span = span!("slow_host", stream = gpu.stream);
            sleep(Duration::from_millis(5));
            gpu.spin_us(10);
        };
        (0..20).for_each(|_| slow_host());
        drop(Graph::capture(&gpu, || kernel(&gpu, 10)));
        trace(|| {
            kernel(&gpu, 10);
            assert!(gpu.stream.alloc_zeros::<u8>(1 << 40).is_err());
        });
    })
    .env("GPU_TIMED_OUTPUT", "stderr,report.json,report.prom")
    .simulated()
    .run();
    assert!(outcome.stderr.contains("^ follows host"), "{}", outcome.stderr);
    assert_eq!(outcome.report().notes_of("captured").len(), 1);
    let page = outcome.file("report.prom");
    let refused = page.lines().find(|line| line.starts_with("gpu_timed_failed_allocations_total"));
    assert!(refused.is_some_and(|line| line.ends_with(" 1")), "{page}");
}

#[apply(case)]
fn holders_are_known_only_if_traced_from_the_start_and_growth_in_any_trace() {
    let program = || {
        let (gpu, mut kept) = (start(), Vec::new());
        let _weights = {
            let _span = span!("weights", stream = gpu.stream);
            gpu.alloc_mib(64)
        };
        let mut steps = || {
            for _ in 0..40 {
                let _step = span!("step", stream = gpu.stream);
                let _scratch = gpu.alloc_mib(8);
                let _span = span!("log");
                kept.push(gpu.alloc_mib(2));
            }
        };
        steps();
        assert!(set_kernels(true));
        steps();
        gpu_timed::report();
        std::process::exit(0);
    };
    for (setting, held_bytes) in [("1", Some(160 * MIB)), ("standby", None)] {
        let report = with_setting(setting, program).run().report();
        let log = report.row("log");
        assert_eq!((log.held_bytes, log.growing_bytes), (held_bytes, Some(2 * MIB)), "{setting}");
        assert_eq!(report.row("weights").held_bytes, held_bytes.map(|_| 64 * MIB));
        assert_eq!(report.row("step").memory.as_ref().unwrap().peak_bytes, (64 + 160 + 8) * MIB);
    }
}

#[apply(case)]
fn a_period_traces_its_part_again_and_again_and_a_shutdown_ends_it() {
    let outcome = with_setting("100ms/400ms", || {
        let gpu = start();
        let work_until = |is_on: bool| {
            while is_tracing() != is_on {
                kernel(&gpu, 1_000);
                gpu.synchronize();
            }
        };
        [false, true].repeat(3).into_iter().for_each(work_until);
        gpu_timed::shutdown();
        assert!(!is_tracing());
    })
    .run();
    let report = outcome.report();
    assert_accounts_add_up(&report);
    let (row, traced_ns) = (report.row("kernel"), traced_ns(&report));
    assert!(traced_ns >= 190 * MS && report.process.wall_ns >= 1_100 * MS, "{traced_ns}");
    assert!(report.process.wall_ns >= traced_ns + 400 * MS && row.all().kernels < row.calls);
    assert_kernels(&outcome, row.all(), row.all().kernels, row.all().kernels * 1_000);
    assert_eq!(report.unrecorded(), None);
}

#[apply(case)]
fn a_bad_setting_gets_one_warning_and_spans_use_events() {
    for value in ["sometimes", "2s", "2/60", "0s/1m", "1m/2s", "2s/", "1s/2s/3s", "-1s/1m"] {
        let outcome = with_setting(value, || {
            kernel(&Gpu::new(), 100);
            assert!(!set_kernels(true));
        });
        let outcome = outcome.simulated().run();
        let warning = format!("ignoring {value:?} in GPU_TIMED_KERNELS: expected 1, 0, standby");
        assert_eq!(outcome.stderr.matches(&warning).count(), 1);
        assert_eq!(outcome.row("kernel").gpu.unwrap().count, 1);
    }
    for value in [" Standby ", "2S / 1M", "1m/1m", "500000years/900000years"] {
        let outcome = with_setting(value, || assert!(set_kernels(true))).simulated().run();
        assert!(!outcome.stderr.contains("ignoring"));
    }
}
