//! `exit()` in a signal handler. The process ends with its own status, and leaves a report with a
//! note or one line that says why not.

use std::{cell::Cell, fs, hint::black_box, process::Command, ptr, thread, time::Duration};

use gpu_timed::{MemoryReading, MemorySource, Report, Run, span};
use gpu_timed_tests::{
    Driver, Gpu, Outcome, Rows, Running, Scenario, Setting, annotated_plugin, apply, case,
    simulator, tables,
};

use crate::support::{ON_ALLOCATION, kernel, on_host};

const STATUS: i32 = 7;

fn exit_on_alarm() {
    extern "C" fn exit(_: i32) {
        // SAFETY: it is not safe, but C hosts do it, and that is what is being tested.
        unsafe { libc::exit(STATUS) }
    }
    // SAFETY: the handler has the type that `signal` takes.
    unsafe { libc::signal(libc::SIGALRM, exit as *const () as usize) };
}

fn alarm_after_us(us: u64) {
    let time = |us: u64| libc::timeval { tv_sec: 0, tv_usec: us as _ };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(us) };
    // SAFETY: the pointer is to a timer's setting.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &raw const timer, ptr::null_mut()) };
}

fn raise_alarm() {
    // SAFETY: raising a signal has no precondition.
    unsafe { libc::raise(libc::SIGALRM) };
}

fn start(scenario: Scenario) -> Running {
    scenario.limit(Duration::from_secs(60)).spawn()
}

/// Gives the report that the exit wrote, or `None` if it said why there is none.
#[track_caller]
fn what_is_left(outcome: &Outcome) -> Option<Report> {
    assert_eq!(outcome.status.code(), Some(STATUS), "{}", outcome.status);
    let excuses = outcome.stderr.lines().filter(|line| line.starts_with("gpu-timed: no report"));
    match excuses.count() {
        0 => {
            let report = outcome.report();
            assert_eq!(report.notes_of("interrupted").len(), 1, "{:?}", report.notes);
            assert!(report.functions.iter().any(|row| row.calls > 0));
            Some(report)
        }
        1 => None,
        lines => panic!("{lines} lines say why there is no report"),
    }
}

#[apply(case)]
fn a_program_that_was_waiting_gets_every_time() {
    let outcome = start(Scenario::new(|| {
        let gpu = Gpu::new();
        (0..3).for_each(|_| kernel(&gpu, 100_000));
        exit_on_alarm();
        alarm_after_us(1_000);
        thread::sleep(Duration::from_secs(100));
    }))
    .wait();
    let report = what_is_left(&outcome).expect("a report");
    assert_eq!((report.row("kernel").gpu.as_ref().unwrap().count, tables(&outcome.stderr)), (3, 1));
}

#[apply(case)]
fn an_interrupted_driver_call_costs_only_the_last_times() {
    let program = |call: String| {
        let gpu = Gpu::new();
        (0..40).for_each(|_| kernel(&gpu, 1));
        drop(gpu_timed::snapshot());
        (0..5).for_each(|_| kernel(&gpu, 1));
        exit_on_alarm();
        simulator::set(Setting::SignalIn(call));
        loop {
            kernel(&gpu, 1);
            drop(gpu_timed::peek());
        }
    };
    // The first is the program's own. The last is made with the pending calls locked, whenever the
    // program's `peek` comes before the housekeeping thread.
    let calls =
        ["cuLaunchKernel", "cuEventRecord", "cuMemPoolGetAttribute", "cuEventElapsedTime_v2"];
    for running in calls.map(|call| start(Scenario::with(call.to_owned(), program).simulated())) {
        let outcome = running.wait();
        let report = what_is_left(&outcome).expect("a report");
        let (calls, timed) =
            (report.row("kernel").calls, report.row("kernel").gpu.as_ref().unwrap().count);
        assert!(calls >= 46 && (calls - 6..calls).contains(&timed), "{timed} of {calls}");
        assert!(report.notes_of("interrupted")[0].contains("driver no longer answered"));
    }
}

#[apply(case)]
fn the_kernels_mode_keeps_the_records_that_it_had() {
    let program = || {
        let gpu = Gpu::new();
        (0..3).for_each(|_| kernel(&gpu, 1));
        drop(gpu_timed::snapshot());
        exit_on_alarm();
        simulator::set(Setting::SignalIn("cuLaunchKernel".to_owned()));
        kernel(&gpu, 1);
    };
    let outcome = start(Scenario::new(program).env("GPU_TIMED_KERNELS", "1").simulated()).wait();
    let report = what_is_left(&outcome).expect("a report");
    assert_eq!(report.row("kernel").launched.expect("the mode's figures").kernels, 3);
}

/// The runtime allocates under each of its locks.
#[apply(case)]
fn under_any_lock_a_good_file_is_kept_or_bettered() {
    thread_local!(static LEFT: Cell<u32> = const { Cell::new(0) });
    let program = |nth: u32| {
        (0..3).for_each(|_| on_host());
        gpu_timed::report();
        exit_on_alarm();
        on_host();
        LEFT.set(nth);
        ON_ALLOCATION.set(Some(|| {
            if LEFT.replace(LEFT.get().wrapping_sub(1)) == 0 {
                raise_alarm();
            }
        }));
        drop(span!("new", label = 1));
        loop {
            drop(gpu_timed::peek());
            on_host();
            gpu_timed::report();
            on_host();
        }
    };
    let (mut reports, mut excuses): (u32, u32) = (0, 0);
    let allocations = Vec::from_iter((0..32).chain((32..2_000).step_by(200)));
    for some in allocations.chunks(14) {
        let scenario = |&nth: &u32| start(Scenario::with(nth, program).driver(Driver::Absent));
        for outcome in Vec::from_iter(some.iter().map(scenario)).into_iter().map(Running::wait) {
            *(if what_is_left(&outcome).is_some() { &mut reports } else { &mut excuses }) += 1;
            assert!(outcome.row("on_host").calls >= 3);
        }
    }
    assert!(reports > 0 && excuses > 0, "{reports} reports, and {excuses} lines");
}

#[apply(case)]
fn a_handler_that_interrupts_malloc_gets_one_line() {
    let program = |has_threads: bool| {
        // glibc locks its heap only once there has been a second thread.
        if has_threads {
            thread::spawn(|| ()).join().unwrap();
        }
        let _run = Run::start("runs");
        on_host();
        exit_on_alarm();
        alarm_after_us(2_000);
        let mut blocks = [ptr::null_mut(); 64];
        for turn in 0_usize.. {
            let block = &mut blocks[turn % 61];
            // SAFETY: each block is freed once.
            unsafe {
                libc::free(*block);
                *block = black_box(libc::malloc(2_000 + turn % 7 * 500));
            }
        }
    };
    let mut excuses: u32 = 0;
    for round in 0..40 {
        let outcome = start(Scenario::with(round % 2 == 0, program).driver(Driver::Absent)).wait();
        if what_is_left(&outcome).is_none() {
            assert!(outcome.stderr.contains("while memory was being allocated"));
            excuses += 1;
        }
    }
    assert!(excuses > 0, "no signal landed in malloc");
}

/// In glibc, `memmem` lies a few kilobytes from `malloc`.
#[apply(case)]
fn a_handler_that_interrupts_a_neighbour_of_malloc_gets_its_report() {
    let program = || {
        let (text, word) = (vec![b'a'; 1 << 22], [vec![b'a'; 300], vec![b'b']].concat());
        on_host();
        exit_on_alarm();
        alarm_after_us(20_000);
        loop {
            // SAFETY: each length is that of its slice.
            black_box(unsafe {
                libc::memmem(text.as_ptr().cast(), text.len(), word.as_ptr().cast(), word.len())
            });
        }
    };
    for _ in 0..5 {
        let outcome = start(Scenario::new(program).driver(Driver::Absent)).wait();
        assert!(what_is_left(&outcome).is_some());
    }
}

/// In such a host, the address of `free` is that of a stub among the host's own code.
#[apply(case)]
#[ignore = "needs a C compiler"]
fn a_host_at_a_fixed_address_that_points_to_free_gets_its_report() {
    let folder = tempfile::tempdir().unwrap();
    let (source, host) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/suites/hosts/fixed_host.c"),
        folder.path().join("host"),
    );
    let mut compile = Command::new("cc");
    compile.args(["-fno-pic", "-no-pie", source, "-ldl", "-o"]).arg(&host);
    assert!(compile.status().unwrap().success());
    let mut command = Command::new(host);
    command.arg(annotated_plugin().unwrap());
    assert!(
        what_is_left(&start(Scenario::command(command).driver(Driver::Absent)).wait()).is_some()
    );
}

#[apply(case)]
fn a_timer_signal_in_a_loop_of_spans_always_leaves_a_report_or_a_line() {
    let program = |us: u64| {
        let gpu = Gpu::new();
        let work = || drop(span!("loop", stream = gpu.stream));
        (0..1_000).for_each(|_| work());
        exit_on_alarm();
        alarm_after_us(us);
        loop {
            work();
        }
    };
    let scenario = |round: u64| start(Scenario::with(1_000 + 37 * round, program).simulated());
    let outcomes = Vec::from_iter((0..40).map(scenario)).into_iter().map(Running::wait);
    let reports = Vec::from_iter(outcomes.filter_map(|outcome| what_is_left(&outcome)));
    assert!(reports.len() >= 20 && reports.iter().all(|report| report.row("loop").calls >= 800));
    println!("    [simulator] {} of 40 interrupted runs left a report", reports.len());
}

#[apply(case)]
fn a_memory_source_may_exit() {
    struct Exiting;
    impl MemorySource for Exiting {
        fn read(&self, _: u32) -> Option<MemoryReading> {
            std::process::exit(STATUS)
        }
    }
    let outcome = start(Scenario::new(|| {
        let gpu = Gpu::new();
        kernel(&gpu, 100);
        gpu_timed::set_memory_source(Exiting);
        kernel(&gpu, 100);
    }))
    .wait();
    let report = what_is_left(&outcome).expect("a report");
    assert_eq!((report.row("kernel").calls, report.row("kernel").gpu.is_some()), (2, true));
}

#[apply(case)]
fn a_run_is_finished_from_a_signal_handler_too() {
    let outcome = start(Scenario::new(|| {
        println!("{}", Run::start("runs").unwrap().dir().display());
        on_host();
        exit_on_alarm();
        raise_alarm();
    }))
    .wait();
    assert!(what_is_left(&outcome).is_some());
    let folder = outcome.dir.join(outcome.stdout.trim());
    assert!(fs::read_to_string(folder.join("run.log")).unwrap().ends_with("exited\n"));
    assert!(fs::read_to_string(folder.join("report.json")).unwrap().contains("interrupted"));
}
