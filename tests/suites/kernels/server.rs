//! Reports of a program that has many threads, or that never stops launching.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Barrier,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Graph, MIB, Rows, Scenario, Unrecorded, apply, case, figure};

use crate::{
    allocator::LIVE_BYTES,
    support::{Work, assert_kernels, kernel, start, traced},
};

/// Starts a thread that keeps two kernels queued for ever. Gives the number that have finished.
pub fn serve(gpu: &Gpu, us: u64) -> Arc<AtomicU64> {
    let (gpu, finished) = (gpu.on_new_stream(), Arc::new(AtomicU64::new(0)));
    let count = finished.clone();
    thread::spawn(move || {
        let mut queued = VecDeque::new();
        // The driver fails once the process is exiting.
        let mut step = || {
            let request = span!("request", stream = gpu.stream);
            gpu.try_spin_us(us).ok()?;
            drop(request);
            queued.push_back(gpu.stream.record_event(None).ok()?);
            if queued.len() == 2 {
                queued[0].synchronize().ok()?;
                count.fetch_add(1, SeqCst);
                queued.pop_front();
            }
            Some(())
        };
        while step().is_some() {}
        std::mem::forget((queued, gpu));
    });
    while finished.load(SeqCst) < 3 {
        thread::sleep(Duration::from_millis(1));
    }
    finished
}

/// CUPTI 13 has a buffer for each thread, 12.9 has if it is asked, and 12.0 has one for all.
const VERSIONS: [&str; 3] = ["version=130200", "version=28", "version=19"];
/// Far above what a report takes, and far below the 10 s that it may wait.
const QUICK: Duration = Duration::from_secs(4);

#[apply(case)]
fn a_snapshot_of_a_busy_server_is_quick_says_what_lags_and_loses_nothing() {
    let program = || {
        let finished = serve(&start(), 50_000);
        for report in [gpu_timed::snapshot, gpu_timed::peek, gpu_timed::snapshot] {
            let (at_least, began) = (finished.load(SeqCst), Instant::now());
            let report = report();
            assert!(began.elapsed() < QUICK, "{:?}", began.elapsed());
            let unrecorded = report.unrecorded().unwrap_or_default();
            assert!(report.row("request").all().kernels + unrecorded.late >= at_least);
            assert_eq!(unrecorded.missing, 0);
            assert!(!report.notes_of("unfinished").concat().contains("after 10 s"));
            assert_eq!(report.notes_of("kernels_late").len(), usize::from(unrecorded.late > 0));
        }
        println!("{}", finished.load(SeqCst));
    };
    for scenario in for_each_version(program) {
        let outcome = scenario.run();
        let finished: u64 = outcome.stdout.trim().parse().unwrap();
        assert!(outcome.row("request").all().kernels >= finished);
        assert!(outcome.elapsed < 2 * QUICK, "{:?}", outcome.elapsed);
    }
}

/// The first is for a GPU too.
fn for_each_version(program: fn()) -> impl Iterator<Item = Scenario> {
    let older = VERSIONS[1..].iter();
    std::iter::once(traced(program))
        .chain(older.map(move |it| traced(program).simulated().env("CUPTI_STAND_IN", it)))
}

#[apply(case)]
fn the_exit_of_a_busy_server_is_quick_and_has_every_finished_kernel() {
    let program = || {
        let finished = serve(&start(), 20_000);
        // These go on during the exit, which must be the only one to force a flush.
        thread::spawn(|| {
            loop {
                drop(gpu_timed::snapshot());
            }
        });
        thread::sleep(Duration::from_millis(200));
        println!("{}", finished.load(SeqCst));
    };
    for scenario in for_each_version(program) {
        let outcome = scenario.run();
        let (report, finished) = (outcome.report(), outcome.stdout.trim().parse().unwrap());
        let row = report.row("request");
        assert!(row.all().kernels >= row.gpu.as_ref().unwrap().count.max(finished), "{row:?}");
        let unrecorded = report.unrecorded().unwrap_or_default();
        assert!(unrecorded.late == 0 && unrecorded.missing <= 2, "{unrecorded:?}");
        assert!(outcome.elapsed < QUICK, "{:?}", outcome.elapsed);
    }
}

#[apply(case)]
fn a_snapshot_beside_a_busy_thread_still_has_the_callers_own_kernels() {
    let program = || {
        let gpu = start();
        serve(&gpu, 20_000);
        let _span = span!("own", stream = gpu.stream);
        gpu.on_new_stream().spin_us(200_000);
        assert_eq!(gpu_timed::snapshot().row("own").all().kernels, 1);
    };
    for version in &VERSIONS[..2] {
        traced(program).simulated().env("CUPTI_STAND_IN", version).run();
    }
}

#[apply(case)]
fn a_snapshot_of_a_quiet_program_waits_for_the_kernels_of_every_thread() {
    let program = || {
        let gpu = start();
        let graph = Graph::capture(&gpu, || (0..7_000).for_each(|_| gpu.spin_us(20)));
        thread::scope(|scope| {
            scope.spawn(|| gpu.on_new_stream().spin_us(100_000));
            scope.spawn(|| graph.launch(&gpu));
        });
        let report = gpu_timed::snapshot();
        assert_eq!((report.outside_spans.unwrap().kernels, report.unrecorded()), (7_001, None));
    };
    for scenario in for_each_version(program) {
        scenario.run();
    }
}

#[apply(case)]
fn a_replay_that_has_given_only_some_of_its_records_is_late() {
    traced(|| {
        let gpu = start();
        let graph = Graph::capture(&gpu, || {
            (0..7_000).for_each(|_| gpu.spin_us(0));
            gpu.spin_us(1_000_000_000);
        });
        graph.launch(&gpu);
        let report = gpu_timed::peek();
        assert_eq!(report.outside_spans.unwrap().kernels, 0, "a replay counts whole");
        assert_eq!(report.unrecorded(), Some(Unrecorded { late: 1, ..Default::default() }));
    })
    .env("GPU_TIMED_OUTPUT", "none")
    .simulated()
    .run();
}

#[apply(case)]
fn the_exit_completes_a_file_whose_kernel_figures_lagged() {
    let outcome = traced(|| {
        let gpu = start();
        let (other, hold) = (gpu.on_new_stream(), gpu.hold());
        drop(span!("host"));
        thread::scope(|scope| {
            scope.spawn(|| other.spin_us(100));
        });
        thread::scope(|scope| {
            let report = scope.spawn(gpu_timed::report);
            while !report.is_finished() {
                other.spin_us(0);
                thread::sleep(Duration::from_millis(20));
            }
        });
        drop(hold);
    })
    .simulated()
    .run();
    assert!(outcome.stderr.contains("lag"));
    let report = outcome.report();
    assert_eq!((report.outside_spans.unwrap().kernel_ns, report.unrecorded()), (100_000, None));
}

fn heap_bytes() -> u64 {
    // SAFETY: it has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as u64
}

/// The threads take turns, so that each has a buffer that is part full all the time.
fn launch_on_threads((threads, each): (usize, u64)) {
    let (gpu, barrier) = (start(), Barrier::new(threads));
    let most_bytes = AtomicU64::new(0);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let gpu = gpu.on_new_stream();
                let _span = span!("worker", stream = gpu.stream);
                for _ in 0..each / 500 {
                    (0..500).for_each(|_| gpu.spin_us(1));
                    if barrier.wait().is_leader() {
                        most_bytes.fetch_max(heap_bytes(), SeqCst);
                    }
                }
            });
        }
    });
    let mib = most_bytes.into_inner() / MIB;
    figure(format_args!("{threads} threads of {each} launches: at most {mib} MiB"));
    // The tables double when the scheduler first holds the reader back, which can be late in a run.
    // So this is a ceiling: two buffers a thread, with the stand-in's copy and our tables for them.
    assert!(mib <= 10 * threads as u64);
}

fn assert_exact_on_threads(threads: usize, each: u64) {
    let scenario = Scenario::with((threads, each), launch_on_threads).simulated();
    let outcome = scenario.env("GPU_TIMED_KERNELS", "1").limit(Duration::from_secs(900)).run();
    let (report, all) = (outcome.report(), threads as u64 * each);
    assert_kernels(&outcome, report.row("worker").all(), all, all);
    assert_eq!((report.outside_spans.unwrap().kernels, report.unrecorded()), (0, None));
}

#[apply(case)]
fn the_launches_of_many_threads_keep_their_spans() {
    assert_exact_on_threads(64, 4_000);
}

#[apply(case)]
#[ignore = "takes half a minute in a debug build"]
fn up_to_256_threads_are_exact_and_under_the_ceiling() {
    assert_exact_on_threads(256, 10_000);
}

/// Does so many units of work twice, and checks by how much the heap grew for each of the later ones. Each
/// thousand is read before the next begins, so no table grows because the reader fell behind.
fn assert_nothing_is_kept(units: i64, most_bytes: i64, unit: impl Fn()) {
    let least_bytes = || {
        let level = |_| {
            (0..1_000).for_each(|_| unit());
            drop(gpu_timed::snapshot());
            LIVE_BYTES.load(SeqCst)
        };
        // A spare buffer or two may come and go.
        Vec::from_iter((0..units / 1_000).map(level)).into_iter().rev().take(10).min().unwrap()
    };
    let (before, after) = (least_bytes(), least_bytes());
    figure(format_args!("{:.1} bytes are kept of each", (after - before) as f64 / units as f64));
    assert!(after - before < most_bytes * units);
}

#[apply(case)]
fn nothing_is_kept_of_a_launch_a_call_or_an_allocation() {
    let program = || {
        let gpu = start();
        assert_nothing_is_kept(50_000, 10, || _ = (gpu.alloc_mib(1), kernel(&gpu, 1)));
    };
    traced(program).simulated().run();
}

#[apply(case)]
fn nothing_is_kept_of_a_thread_that_served_one_request() {
    let program = || {
        let gpu = start().on_per_thread_stream();
        assert_nothing_is_kept(15_000, 50, || {
            thread::scope(|scope| _ = scope.spawn(|| kernel(&gpu, 1)).join())
        });
    };
    traced(program).simulated().run();
}

#[apply(case)]
fn the_housekeeping_thread_starts_later_if_it_could_not_at_first() {
    fn limit_address_space(bytes: u64) {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a limit.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) }, 0);
    }
    fn has_housekeeper() -> bool {
        let names =
            std::fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path().join("comm"));
        names
            .filter_map(|path| std::fs::read_to_string(path).ok())
            .any(|name| name == "gpu-timed\n")
    }
    let program = || {
        drop(span!("host"));
        let gpu = Gpu::new();
        let pages: u64 = std::fs::read_to_string("/proc/self/statm")
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        // There is room for the events, and none for a thread's stack.
        limit_address_space(pages * 4_096 + 3 * MIB / 2);
        kernel(&gpu, 1);
        limit_address_space(libc::RLIM_INFINITY);
        assert!(!has_housekeeper());
        (0..3_000).for_each(|_| kernel(&gpu, 1));
        while !has_housekeeper() {
            thread::sleep(Duration::from_millis(1));
        }
    };
    let outcome = Scenario::new(program).simulated().limit(Duration::from_secs(30)).run();
    assert_eq!(outcome.row("kernel").gpu.unwrap().count, 3_001);
}

#[apply(case)]
fn the_buffers_of_threads_that_have_ended_come_back_without_a_report() {
    let program = || {
        let gpu = start();
        (0..600).for_each(|_| thread::scope(|scope| _ = scope.spawn(|| kernel(&gpu, 1))));
        let began = Instant::now();
        while std::fs::metadata("records").map_or(0, |file| file.len()) < 400 * 224 {
            assert!(began.elapsed() < Duration::from_secs(20), "CUPTI still has the buffers");
            thread::sleep(Duration::from_millis(5));
        }
    };
    let outcome = traced(program).simulated().env("CUPTI_STAND_IN", "dump=records").run();
    assert_kernels(&outcome, outcome.row("kernel").all(), 600, 600);
}

#[apply(case)]
fn an_idle_threads_launches_outlast_any_number_of_calls_that_get_no_record() {
    let program = || {
        let gpu = start();
        let graph = Graph::capture(&gpu, || (0..7_000).for_each(|_| gpu.spin_us(0)));
        let [mut buffer, source] = [(); 2].map(|()| gpu.stream.alloc_zeros::<u8>(8).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| {
                let _span = span!("idle", stream = gpu.stream);
                graph.launch(&gpu);
                gpu.stream.memcpy_dtod(&source, &mut buffer).unwrap();
            });
        });
        let _span = span!("busy", stream = gpu.stream);
        for turn in 0..160_000 {
            gpu.stream.memset_zeros(&mut buffer).unwrap();
            if turn % 4 == 0 {
                gpu.stream.memcpy_dtod(&source, &mut buffer).unwrap();
            }
        }
    };
    let outcome = traced(program).simulated().env("CUPTI_STAND_IN", "unrecorded_fills=on").run();
    let [idle, busy] = ["idle", "busy"].map(|name| outcome.row(name).all());
    assert_eq!((idle.kernels, idle.d2d_count, busy.d2d_count), (7_000, 1, 40_000));
    assert_eq!(outcome.report().unrecorded(), None);
}

#[apply(case)]
fn missing_launches_are_told_from_late_ones_and_never_fall_but_at_a_reset() {
    let program = || {
        let gpu = start();
        let lacks = |report: gpu_timed::Report| report.unrecorded().map(|it| (it.missing, it.late));
        (0..11).for_each(|_| kernel(&gpu, 10));
        assert_eq!(lacks(gpu_timed::snapshot()), Some((3, 0)));
        assert_eq!(lacks(gpu_timed::peek()), Some((3, 0)));
        let hold = gpu.hold();
        (0..2).for_each(|_| kernel(&gpu, 10));
        assert_eq!(lacks(gpu_timed::peek()), Some((3, 2)));
        drop(hold);
        assert_eq!(lacks(gpu_timed::snapshot()), Some((3, 0)));
        gpu_timed::reset();
        assert_eq!(lacks(gpu_timed::snapshot()), None);
    };
    for setting in ["drop_every=4", "untimed_every=4"] {
        traced(program).simulated().env("CUPTI_STAND_IN", setting).run();
    }
}
