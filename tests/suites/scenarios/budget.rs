//! A budget chooses which calls to time, and the figures stay true.

use std::{thread, time::Duration};

use gpu_timed::{Report, gpu_timed, span};
use gpu_timed_tests::{Driver, Gpu, Outcome, Rows, Scenario, Setting, apply, case, simulator};

use crate::{
    estimates::{at_once, estimated, run_with, under_budget},
    support::{Figures, empty},
};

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

fn run_steps(gpu: &Gpu, steps: u32, us: u64) {
    (0..steps).for_each(|_| at_once(gpu, || step(gpu, us)));
}

fn timed_calls(report: &Report) -> u64 {
    report.functions.iter().map(|row| row.counts().0).sum()
}

/// The estimated total and self time of the rows of this name, in µs.
fn estimated_us(outcome: &Outcome, name: &str) -> [u64; 2] {
    ["total_ns", "self_ns"].map(|field| estimated(outcome, name, field) as u64 / 1_000)
}

#[track_caller]
fn assert_within(percent: u64, found: u64, expected: u64) {
    assert!(found.abs_diff(expected) * 100 <= expected * percent, "{found}, not {expected}");
}

/// The records' time on the device is within the budget, but for the credit and the debt that it allows.
#[track_caller]
fn assert_kept(report: &Report) {
    let cost_ns = 2 * RECORD.as_nanos() as u64 * timed_calls(report).saturating_sub(1_024);
    assert!(cost_ns * 100 <= report.process.wall_ns, "{cost_ns} ns of {:?}", report.process);
}

#[apply(case)]
fn under_a_root_that_lasts_the_run_every_depth_gets_true_times() {
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        let _root = span!("serve", stream = gpu.stream);
        drop(span!("load"));
        run_steps(&gpu, 1_000, 40);
    }));
    let report = outcome.report();
    assert_kept(&report);
    assert_eq!(["serve", "load"].map(|name| report.row(name).counts().0), [1, 1]);
    for (name, calls, us) in [("step", 1_000, 1_920), ("layer", 8_000, 240), ("kernel", 48_000, 40)]
    {
        let rows = report.rows(name);
        assert_eq!(rows.iter().map(|row| row.calls).sum::<u64>(), calls);
        assert!(rows.iter().map(|row| row.counts().0).sum::<u64>() >= 20, "{name}");
        for row in rows {
            let median_ns = row.gpu.as_ref().unwrap().estimated.as_ref().unwrap().p50_ns;
            assert!(median_ns.abs_diff(us * 1_000) <= us * 30 + 2_000, "{name}: {median_ns} ns");
        }
        assert_within(25, estimated_us(&outcome, name)[0], 1_920_000);
    }
    // The time is all the kernels', though the steps that were timed held no timed kernel.
    let [step, layer, kernel] =
        ["step", "layer", "kernel"].map(|name| estimated_us(&outcome, name));
    assert_eq!(kernel[1], kernel[0]);
    assert!(step[1] + layer[1] < kernel[0] / 3, "{step:?} {layer:?} {kernel:?}");
    assert!(report.notes_of("budget")[0].contains("Memory figures cover only the timed calls"));
    assert!(report.notes_of("overhead").is_empty());
}

#[apply(case)]
fn when_every_call_fits_the_estimates_are_the_measured_figures() {
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        // Even a debug build's spans cost less than 1% of this.
        for _ in 0..23 {
            run_steps(&gpu, 1, 100);
            thread::sleep(Duration::from_millis(400));
        }
    }));
    let report = outcome.report();
    assert_eq!(timed_calls(&report), 23 * 57);
    for times in report.functions.iter().flat_map(|row| row.gpu.iter().chain(&row.host)) {
        let it = times.estimated.as_ref().unwrap();
        assert_eq!(
            [it.total_ns, it.self_ns, it.p95_ns, it.error_ns],
            [times.total_ns, times.self_ns, times.p95_ns, 0]
        );
    }
}

#[apply(case)]
fn a_short_caller_is_timed_without_its_callees_events() {
    let program = || {
        let gpu = Gpu::new();
        for _ in 0..600 {
            run_steps(&gpu, 1, 5);
            thread::sleep(Duration::from_millis(2));
        }
    };
    // With the records of its callees, a step would take 464 µs.
    let median_ns = estimated(&run_with("0.1%", Scenario::new(program)), "step", "p50_ns");
    assert!((230e3..250e3).contains(&median_ns), "{median_ns}");
}

#[apply(case)]
fn a_self_time_loses_only_the_calls_inside_it_on_its_stream() {
    let outcome = under_budget(Scenario::new(|| {
        let gpu = Gpu::new();
        let other = gpu.on_new_stream();
        for _ in 0..3_000 {
            let mut span = span!("first", stream = gpu.stream);
            gpu.spin_us(60);
            // It opens before the first closes, and is still not inside it.
            let first = std::mem::replace(&mut span, span!("second", stream = gpu.stream));
            drop(first);
            gpu.spin_us(40);
            crate::support::kernel(&other, 30);
        }
    }));
    for name in ["first", "second"] {
        let [total_us, self_us] = estimated_us(&outcome, name);
        assert!(total_us == self_us && outcome.row(name).counts().0 < 3_000, "{name}");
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
    assert_kept(&report);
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
    let program = || {
        let gpu = Gpu::new();
        (0..4_000).for_each(|_| at_once(&gpu, || descend(&gpu, 5)));
    };
    // The truth is 1 s. With each depth counted, it would be 3 s.
    let [total_us, self_us] = estimated_us(&run_with("5%", Scenario::new(program)), "descend");
    assert!(
        (500_000..2_000_000).contains(&total_us) && self_us <= total_us,
        "{total_us}, {self_us}"
    );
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
            (0..2_000).for_each(|_| empty(&gpu));
        })
        .env("GPU_TIMED_BUDGET", variable)
        .simulated()
        .run();
        assert_eq!(outcome.row("empty").counts().0 < 2_000, is_sampled, "{variable:?} {share}");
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
            // Two records, of which the one that follows a kernel costs 1.6 times the other.
            let is_near = ["259", "260"].map(|us| note.contains(&format!("about {us} µs")));
            assert!(is_near.contains(&true), "{note}");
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
