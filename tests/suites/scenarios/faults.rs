//! Any driver call may fail at any point, and the program never notices.

use std::collections::BTreeSet;

use gpu_timed::{Report, span};
use gpu_timed_tests::{
    Driver, Gpu, Lasting, Rows, Scenario, Setting, apply, case,
    simulator::{self, shielded},
    tables,
};

use crate::support::{Figures, empty, kernel};

const STATUS: i32 = 5;
const ROUNDS: u64 = 3;
const CALLS_A_ROUND: u64 = 40;
const KERNEL_US: u64 = 200;

/// A code that CUDA documents, a sticky one, and one from a driver of the future.
const FAILURES: [(i32, Lasting); 4] =
    [(2, Lasting::Once), (700, Lasting::Sticky), (12_345, Lasting::Once), (999, Lasting::Always)];

/// Reaches every path of the runtime that calls the driver. Its own calls are shielded, and go on
/// after an error, so that the same spans run whatever fails.
fn workload(failure: Option<(String, u64, i32, Lasting)>) {
    let gpus = {
        let (elsewhere, gpu) = (Gpu::on_device(1), Gpu::new());
        [gpu.on_legacy_stream(), elsewhere.on_per_thread_stream(), elsewhere, gpu]
    };
    let buffer = gpus[3].alloc_mib(8);
    // Nothing can restore the context once the driver refuses every pop.
    let can_pop =
        !matches!(&failure, Some((call, .., Lasting::Always)) if call.starts_with("cuCtxPop"));
    let current = || shielded(|| cudarc::driver::result::ctx::get_current().unwrap());
    if let Some((call, nth, code, lasting)) = failure {
        simulator::set(Setting::Fail { call, nth, code, lasting });
    }
    let own = Some(gpus[3].context().cu_ctx());
    let before = simulator::counters();
    let launch = |gpu: &Gpu| shielded(|| gpu.try_spin_us(KERNEL_US).is_ok());
    for round in 0..ROUNDS {
        shielded(|| gpus[3].context().bind_to_thread().unwrap());
        let hold = gpus[3].hold();
        let guessed = span!("guessed");
        launch(&gpus[0]);
        drop(guessed);
        for gpu in gpus.iter().cycle().take(CALLS_A_ROUND as usize) {
            let outer = span!("outer", stream = gpu.stream);
            assert!(current() == own || !can_pop, "after an entry");
            let inner = span!("inner");
            launch(gpu);
            shielded(|| gpus[3].context().bind_to_thread().unwrap());
            drop((inner, outer));
            assert!(current() == own || !can_pop, "after an exit");
        }
        drop(hold);
        match round {
            0 => drop(gpu_timed::snapshot()),
            1 => {
                gpu_timed::shutdown();
                gpu_timed::set_enabled(true);
            }
            _ => (),
        }
    }
    std::fs::write("before.json", serde_json::to_string(&before).unwrap()).unwrap();
    println!("the result");
    std::mem::forget((gpus, buffer));
    std::process::exit(STATUS);
}

fn scenario(failure: Option<(String, u64, i32, Lasting)>, variant: &str) -> Scenario {
    let scenario = Scenario::with(failure, workload).set(Setting::Devices(2));
    match variant {
        "pool" => scenario.env("GPU_TIMED_OUTPUT", "report.json"),
        "device and timeline" => scenario
            .env("GPU_TIMED_MEMORY", "device")
            .env("GPU_TIMED_OUTPUT", "report.json,timeline.trace.json"),
        _ => scenario.env("GPU_TIMED_OUTPUT", "report.json").driver(Driver::Simulator11_8),
    }
}

/// The calls that the runtime makes, and how often.
fn calls_of_the_runtime(variant: &str) -> Vec<(String, u64)> {
    let outcome = scenario(None, variant).run_to_status(STATUS);
    assert_eq!(check_rows(&outcome.report(), variant), 0);
    let before = serde_json::from_str(&outcome.file("before.json")).unwrap();
    let made = outcome.counters().clone() - before;
    let calls = made.calls().into_iter().map(|(call, count)| (call.to_owned(), count as u64));
    calls.filter(|(call, _)| !["cuLaunchKernel", "cuCtxSetCurrent"].contains(&&**call)).collect()
}

/// Checks that no call and no host time is lost, and that no time is wrong. Returns the errors.
#[track_caller]
fn check_rows(report: &Report, what: &str) -> u64 {
    let mut errors = 0;
    let each = ROUNDS * CALLS_A_ROUND;
    for (name, calls) in [("guessed", ROUNDS), ("outer", each), ("inner", each)] {
        let rows = report.rows(name);
        let sum =
            |of: fn(&gpu_timed::report::Function) -> u64| rows.iter().map(|row| of(row)).sum();
        assert_eq!((sum(|row| row.calls), sum(|row| row.host_count())), (calls, calls), "{what}");
        for row in rows {
            errors += row.untimed.get("error").unwrap_or(&0);
            let expected = |reason: &String| reason == "error" || name == "guessed";
            assert!(row.untimed.keys().all(expected), "{what}: {name} has {:?}", row.untimed);
            if let Some(gpu) = &row.gpu {
                let true_ns = KERNEL_US * 990..KERNEL_US * 1_010;
                let plausible = true_ns.contains(&gpu.min_ns) && true_ns.contains(&gpu.max_ns);
                assert!(plausible, "{what}: {name} took {} to {} ns", gpu.min_ns, gpu.max_ns);
            }
        }
    }
    errors
}

fn sweep(variant: &str, skip: &BTreeSet<String>) {
    let mut runs = 0;
    let mut calls = calls_of_the_runtime(variant);
    calls.retain(|(call, _)| !skip.contains(call));
    let mut last = None;
    for (call, count) in &calls {
        let points = BTreeSet::from([1, 2, count / 3, count / 2 + 1, *count]);
        for (index, &nth) in points.range(1..=*count).enumerate() {
            // Every kind of failure at the first use, and two kinds in turn at the others.
            for (code, lasting) in FAILURES.into_iter().skip(index % 2).step_by(index.min(1) + 1) {
                let what = format!("{variant}: use {nth} of {call} gives {code}, {lasting:?}");
                let running = scenario(Some((call.clone(), nth, code, lasting)), variant).spawn();
                let (outcome, violations) = running.wait_for_violations();
                let ending =
                    (outcome.status.code(), &*outcome.stdout, &*outcome.stderr, &*violations);
                assert_eq!(ending, (Some(STATUS), "the result\n", "", ""), "{what}");
                assert!(outcome.elapsed.as_secs() < 10, "{what}: it waited for a failed device");
                let report = outcome.report();
                let errors = check_rows(&report, &what);
                let notes = report.notes_of("driver_error");
                assert!(notes.len() <= 1 && (errors == 0 || notes.len() == 1), "{what}: {notes:?}");
                for note in notes {
                    // After a sticky error, any call may be the first to be noticed.
                    let names_it =
                        lasting == Lasting::Sticky || note.contains(call.trim_end_matches("_v2"));
                    assert!(names_it && note.contains(&code.to_string()), "{what}: {note}");
                }
                // A call that fails only once may be tried again.
                let is_vital = ["cuEventCreate", "cuEventRecord"].contains(&call.as_str());
                if is_vital && lasting != Lasting::Once && variant == "pool" {
                    assert!(errors > 0, "{what}: no call counts as an error");
                }
                runs += 1;
                last = Some(outcome);
            }
        }
    }
    let calls = calls.len();
    last.unwrap()
        .figure(format_args!("{variant}: {runs} failures in {calls} driver calls, no harm"));
}

fn calls_swept_with_pools() -> BTreeSet<String> {
    calls_of_the_runtime("pool").into_iter().map(|(call, _)| call).collect()
}

#[apply(case)]
fn every_driver_call_may_fail() {
    sweep("pool", &BTreeSet::new());
}

#[apply(case)]
fn every_driver_call_of_device_mode_and_the_timeline_may_fail() {
    let mut skip = calls_swept_with_pools();
    skip.retain(|call| !call.starts_with("cuEvent") && call != "cuMemGetInfo_v2");
    sweep("device and timeline", &skip);
}

#[apply(case)]
fn a_cuda_11_8_driver_works_and_its_calls_may_fail() {
    sweep("11.8", &calls_swept_with_pools());
}

#[apply(case)]
fn a_failed_record_never_yields_a_recycled_events_old_time() {
    for nth in [1, 2] {
        let outcome = Scenario::with(nth, |nth| {
            let gpu = Gpu::new();
            (0..600).for_each(|_| empty(&gpu));
            drop(gpu_timed::snapshot());
            simulator::set(Setting::fail("cuEventRecord", nth, 999, Lasting::Once));
            let _hold = gpu.hold();
            (0..3).for_each(|_| kernel(&gpu, 500));
        })
        .simulated()
        .run();
        assert_eq!(outcome.row("kernel").counts(), (2, vec![("error", 1)]));
        outcome.assert_time("kernel", outcome.row("kernel").gpu_total(), 1_000, 2);
    }
}

#[apply(case)]
fn a_failed_memory_call_loses_the_memory_figure_but_not_the_time() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let _buffer = gpu.alloc_mib(4);
        simulator::set(Setting::fail("cuMemPoolGetAttribute", 1, 999, Lasting::Always));
        kernel(&gpu, 10);
    })
    .simulated()
    .run();
    let report = outcome.report();
    assert_eq!((report.row("kernel").counts(), &report.row("kernel").memory), ((1, vec![]), &None));
    assert!(matches!(report.notes_of("driver_error")[..], [text] if text.contains("cuMemPoolGet")));
}

#[apply(case)]
fn a_kernel_fault_reaches_the_program_and_gives_no_time() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        let hold = gpu.hold();
        let faulty = span!("faulty", stream = gpu.stream);
        gpu.fault();
        drop(faulty);
        drop(hold);
        println!("{}", gpu.stream.synchronize().unwrap_err().0 as u32);
        (0..3).for_each(|_| empty(&gpu));
    })
    .faults_the_gpu()
    .run();
    let report = outcome.report();
    assert_eq!((outcome.stdout.as_str(), tables(&outcome.stderr)), ("700\n", 1));
    assert_eq!(report.row("faulty").counts(), (0, vec![("error", 1)]));
    let after = report.row("empty");
    assert_eq!((after.counts(), after.host_count()), ((0, vec![("error", 3)]), 3));
    assert!(matches!(report.notes_of("driver_error")[..], [text] if text.contains("700")));
}

#[apply(case)]
fn a_driver_that_shuts_down_first_still_leaves_host_times() {
    let outcome = Scenario::new(|| kernel(&Gpu::new(), 50_000))
        .set(Setting::Flaw(gpu_timed_tests::Flaw::EarlyShutdown))
        .run();
    let row = outcome.row("kernel");
    assert_eq!((row.counts(), row.host_count()), ((0, vec![("error", 1)]), 1));
}
