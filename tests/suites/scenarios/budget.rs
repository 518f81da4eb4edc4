//! A budget chooses which calls to time, and the figures stay true.

use std::{thread, time::Duration};

use gpu_timed::{Report, gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, Outcome, Rows, Scenario, Setting, apply, case, simulator};

use crate::support::{Figures, empty};

const RECORD: Duration = Duration::from_micros(2);

#[gpu_timed(stream = gpu.stream)]
fn step(gpu: &Gpu, us: u64) {
    (0..8).for_each(|index| layer(gpu, index, us));
}

#[gpu_timed(label = index)]
fn layer(gpu: &Gpu, index: u32, us: u64) {
    (0..6).for_each(|_| kernel(gpu, us));
}

#[gpu_timed]
fn kernel(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

/// Each step is queued whole before it runs, so that a busy host leaves no gaps in it.
fn run_steps(gpu: &Gpu, steps: u32, us: u64) {
    for _ in 0..steps {
        let hold = gpu.hold();
        step(gpu, us);
        drop(hold);
        gpu.synchronize();
    }
}

fn under_budget(scenario: Scenario) -> Outcome {
    scenario.set(Setting::RecordTime(RECORD)).env("GPU_TIMED_BUDGET", "1%").run()
}

fn timed_calls(report: &Report) -> u64 {
    report.functions.iter().map(|row| row.counts().0).sum()
}

/// The estimated total and self time of the rows of this name, in µs.
fn estimated_us(outcome: &Outcome, name: &str) -> [u64; 2] {
    let json = outcome.json("report.json");
    let rows = json["functions"].as_array().unwrap().iter();
    let rows =
        rows.filter(|row| row["name"].as_str().unwrap().ends_with(name) && row["calls"] != 0);
    ["total_ns", "self_ns"].map(|key| {
        rows.clone().map(|row| row["gpu"]["estimated"][key].as_u64().unwrap()).sum::<u64>() / 1_000
    })
}

#[track_caller]
fn assert_within(percent: u64, found: u64, expected: u64) {
    assert!(found.abs_diff(expected) * 100 <= expected * percent, "{found}, not {expected}");
}

/// The records' time on the device is within the budget, but for the burst that it allows.
#[track_caller]
fn assert_kept(report: &Report, paths: u64) {
    let cost_ns = 2 * RECORD.as_nanos() as u64 * timed_calls(report).saturating_sub(paths + 16);
    assert!(cost_ns * 100 <= report.process.wall_ns, "{cost_ns} ns of {:?}", report.process);
}

#[apply(case)]
fn under_a_root_that_lasts_the_run_every_depth_gets_true_times() {
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        let _root = span!("serve", stream = gpu.stream);
        drop(span!("load"));
        run_steps(&gpu, 500, 40);
    }));
    let report = outcome.report();
    assert_kept(&report, 19);
    assert_eq!(["serve", "load"].map(|name| report.row(name).counts().0), [1, 1]);
    for (name, calls, us) in [("step", 500, 1_920), ("layer", 4_000, 240), ("kernel", 24_000, 40)] {
        let rows = report.rows(name);
        assert_eq!(rows.iter().map(|row| row.calls).sum::<u64>(), calls);
        assert!(rows.iter().map(|row| row.counts().0).sum::<u64>() >= 20, "{name}");
        for row in rows {
            let median_ns = row.gpu.as_ref().unwrap().p50_ns;
            assert!(median_ns.abs_diff(us * 1_000) <= us * 30 + 2_000, "{name}: {median_ns} ns");
        }
        assert_within(3, estimated_us(&outcome, name)[0], 960_000);
    }
    // The time is all the kernels', though the steps that were timed held no timed kernel.
    assert_within(3, estimated_us(&outcome, "kernel")[1], 960_000);
    assert!(estimated_us(&outcome, "step")[1] + estimated_us(&outcome, "layer")[1] < 50_000);
    assert!(report.notes_of("budget")[0].contains("Memory figures cover only the timed calls"));
    assert!(report.notes_of("overhead").is_empty() && outcome.stderr.contains("~ sampled"));
}

#[apply(case)]
fn a_slow_first_call_and_a_change_of_workload_leave_the_total_true() {
    let scenario = Scenario::new(|| {
        let gpu = Gpu::new();
        run_steps(&gpu, 1, 2_000);
        run_steps(&gpu, 800, 25);
        run_steps(&gpu, 100, 300);
    });
    // A debug build's spans are costly, and with 1% each path would be timed only twenty times.
    let outcome = scenario.set(Setting::RecordTime(RECORD)).env("GPU_TIMED_BUDGET", "5%").run();
    // The long steps are timed far more often than the short ones, so a plain mean would be too high.
    for name in ["step", "kernel"] {
        assert_within(15, estimated_us(&outcome, name)[0], 48 * (2_000 + 20_000 + 30_000));
    }
}

#[apply(case)]
fn threads_share_one_budget() {
    let report = under_budget(Scenario::new(|| {
        let first = Gpu::new();
        thread::scope(|scope| {
            for gpu in (0..4).map(|_| first.on_new_stream()) {
                scope.spawn(move || (0..200).for_each(|_| step(&gpu, 100)));
            }
        });
    }))
    .report();
    assert_kept(&report, 4 * 17);
    assert!(report.row("step").counts().0 >= 10 && report.row("kernel").counts().0 >= 10);
    assert_eq!(report.row("kernel").calls, 38_400);
}

#[apply(case)]
fn rare_requests_get_a_time_at_every_depth() {
    let report = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        for _ in 0..40 {
            run_steps(&gpu, 1, 10);
            thread::sleep(Duration::from_millis(25));
        }
    }))
    .report();
    for row in report.functions.iter().filter(|row| row.calls > 0) {
        assert!(row.counts().0 >= 4, "{} {:?}: {:?}", row.name, row.label, row.counts());
    }
}

#[apply(case)]
fn a_sites_own_every_wins() {
    let report = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        (0..20_000).for_each(|_| drop(span!("own", stream = gpu.stream, every = 2)));
    }))
    .report();
    assert_eq!(report.row("own").counts(), (10_000, vec![("sampled_out", 10_000)]));
}

#[apply(case)]
fn a_recursion_is_estimated_once() {
    #[gpu_timed(stream = gpu.stream)]
    fn descend(gpu: &Gpu, depth: u32) {
        gpu.spin_us(50);
        if depth > 1 {
            descend(gpu, depth - 1);
        }
    }
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        for _ in 0..2_000 {
            drop((gpu.hold(), descend(&gpu, 5)));
            gpu.synchronize();
        }
    }));
    assert_within(3, estimated_us(&outcome, "descend")[0], 500_000);
}

#[apply(case)]
fn the_variable_wins_over_the_function_and_a_bad_share_is_refused() {
    for (variable, share, is_sampled, warns) in [
        ("", 0.01, true, false),
        ("off", 0.01, false, false),
        (" 0.5 % ", 1.0, true, false),
        ("", -1.0, false, true),
        ("5", 1.0, false, true),
    ] {
        let outcome = Scenario::with(share, |share| {
            gpu_timed::set_budget(share);
            let gpu = Gpu::new();
            (0..900).for_each(|_| empty(&gpu));
        })
        .env("GPU_TIMED_BUDGET", variable)
        .simulated()
        .run();
        assert_eq!(outcome.row("empty").counts().0 < 900, is_sampled, "{variable:?} {share}");
        assert_eq!(outcome.stderr.contains("gpu-timed: ignoring"), warns, "{variable:?} {share}");
    }
}

#[apply(case)]
fn without_a_budget_costly_events_get_a_note_with_their_measured_cost() {
    for (us, steps, is_noted) in [(10, 100, true), (1_000, 20, false)] {
        let report = Scenario::with((steps, us), |(steps, us)| {
            let gpu = Gpu::new();
            // So costly that a busy host cannot make it a small share of the wall time.
            let record = Duration::from_micros(if us == 10 { 100 } else { 2 });
            simulator::set(Setting::RecordTime(record));
            run_steps(&gpu, steps, us);
        })
        .simulated()
        .run()
        .report();
        let notes = report.notes_of("overhead");
        assert_eq!(notes.len(), usize::from(is_noted), "{notes:?}");
        for note in notes {
            let is_near = ["99.", "100 µs"].map(|ns| note.contains(&format!("a measured {ns}")));
            assert!(is_near.contains(&true) && note.contains("GPU_TIMED_BUDGET=1%"), "{note}");
        }
    }
}

#[apply(case)]
fn counting_that_is_over_the_budget_gets_a_note() {
    let report = Scenario::new(|| (0..20_000).for_each(|_| drop(span!("hot"))))
        .driver(Driver::Absent)
        .env("GPU_TIMED_BUDGET", "0.001%")
        .run()
        .report();
    assert_eq!((report.notes_of("counting").len(), report.row("hot").host_count()), (1, 20_000));
}
