//! Programs that a sampler gets wrong if a call's turn depends on its place.

use super::machine::{MS, Program, Step, US, judge};

fn repeat(program: &mut Program, times: u64, body: impl Fn(&mut Program)) {
    (0..times).for_each(|_| body(program));
}

fn kernels(program: &mut Program, times: u64, ns: u64) {
    repeat(program, times, |it| it.kernel("op", ns));
}

fn waited_for(program: &mut Program, times: u64, ns: u64) {
    repeat(program, times, |it| {
        it.kernel("op", ns);
        it.step(Step::Wait);
    });
}

/// One step of a model: 8 labelled layers of 6 kernels, and a wait.
fn model_step(program: &mut Program, kernel_ns: u64) {
    program.call("step", 0, |it| {
        (0..8).for_each(|layer| it.call("layer", layer, |it| kernels(it, 6, kernel_ns)));
    });
    program.step(Step::Wait);
}

#[test]
fn a_long_call_at_any_place_in_a_step() {
    for before in [0, 20, 47] {
        let program = Program::of(|it| {
            repeat(it, 1_200, |it| {
                kernels(it, before, 20 * US);
                it.kernel("op", MS);
                kernels(it, 47 - before, 20 * US);
                it.step(Step::Wait);
            });
        });
        assert!(judge("steps", &program).assert_true().cost < 0.01);
    }
}

#[test]
fn requests_with_pauses() {
    let program = Program::of(|it| {
        repeat(it, 600, |it| {
            it.kernel("op", 2 * MS);
            kernels(it, 31, 20 * US);
            it.wait_and_sleep(20 * MS);
        });
    });
    assert!(judge("requests", &program).assert_true().cost < 0.01);
}

#[test]
fn three_calls_well_apart_are_exact() {
    let program = Program::of(|it| {
        for ns in [200 * MS, MS, MS] {
            it.kernel("op", ns);
            it.wait_and_sleep(100 * MS);
        }
    });
    let op = &judge("three calls", &program).sites[0];
    assert!((op.total - 1.0).abs() < 0.001 && op.stated == 0.0, "{op:?}");
}

#[test]
fn two_calls_after_a_reset_are_exact() {
    let program = Program::of(|it| {
        kernels(it, 20_000, 5 * US);
        it.step(Step::Reset);
        kernels(it, 2, 100 * MS);
    });
    let op = &judge("after a reset", &program).sites[0];
    assert!((op.total - 1.0).abs() < 0.001 && op.stated == 0.0, "{op:?}");
}

#[test]
fn a_hot_function_that_turns_slow_is_seen_at_once() {
    let program = Program::of(|it| {
        kernels(it, 64_000, 5 * US);
        it.step(Step::Wait);
        waited_for(it, 20, 100 * MS);
    });
    judge("turns slow", &program).assert_true();
}

/// Nothing tells the first slow call from the quick ones. So it is nearly always missed, and once in
/// some hundred runs it stands for some hundred calls, which moves the mean of 200 runs by 10%.
#[test]
fn with_no_pause_before_it_only_the_first_slow_call_is_left_to_chance() {
    let program = Program::of(|it| {
        kernels(it, 64_000, 5 * US);
        waited_for(it, 20, 100 * MS);
    });
    let op = &judge("turns slow without warning", &program).sites[0];
    assert!((op.median - 1.0).abs() < 0.05 && op.covered >= 0.9, "{op:?}");
}

#[test]
fn calls_whose_time_is_dropped_add_nothing() {
    for (calls, one_kept_in) in [(50_000, 50), (22_000, 11)] {
        let program = Program::of(|it| {
            for call in 0..calls {
                let is_kept = call % one_kept_in == one_kept_in - 1;
                it.enter("op", 0, 1);
                it.step(if is_kept { Step::Launch(750 * US) } else { Step::Sleep(US) });
                it.exit(if is_kept { Step::Exit } else { Step::Discard });
                it.step(Step::Wait);
            }
        });
        judge("mostly dropped", &program).assert_true();
    }
}

#[test]
fn the_mean_is_that_of_all_calls() {
    let program = Program::of(|it| {
        kernels(it, 64_000, 15 * US);
        waited_for(it, 500, 2 * MS);
    });
    let mean_call = judge("two phases", &program).assert_true().sites[0].mean_call;
    assert!((mean_call - 1.0).abs() < 0.05);
}

#[test]
fn a_slow_first_call_and_a_change_of_workload_leave_the_total_true() {
    let program = Program::of(|it| {
        for (steps, kernel_ns) in [(1, 2 * MS), (800, 25 * US), (100, 300 * US)] {
            repeat(it, steps, |it| model_step(it, kernel_ns));
        }
    });
    judge("three phases", &program).assert_true();
}

#[test]
fn every_call_is_timed_when_that_fits() {
    let program = Program::of(|it| {
        repeat(it, 23, |it| {
            model_step(it, MS);
            it.step(Step::Sleep(120 * MS));
        });
    });
    let timed = judge("fits", &program).assert_true().sites.iter().map(|it| it.timed).sum::<f64>();
    assert_eq!(timed, 23.0 * 57.0);
}

#[test]
fn short_callers_take_turns_with_their_callees_in_bursts() {
    for (kernel_ns, pause_ns) in [(10 * US, 15 * MS), (10 * US, 2 * MS), (2 * US, 10 * MS)] {
        let program = Program::of(|it| {
            repeat(it, 1_500, |it| {
                model_step(it, kernel_ns);
                it.step(Step::Sleep(pause_ns));
            });
        });
        let verdicts = judge("bursts", &program);
        assert!((verdicts.sites[0].total - 1.0).abs() < 0.02);
        // On an idle stream, events cannot time a kernel of 2 µs, however they are sampled.
        if kernel_ns > 2 * US {
            verdicts.assert_true();
        }
    }
}

#[test]
fn calls_that_are_alike_come_out_far_closer_than_the_stated_error() {
    let program =
        Program::of(|it| it.call("serve", 0, |it| repeat(it, 1_500, |it| model_step(it, 40 * US))));
    let verdicts = judge("alike", &program);
    for site in &verdicts.assert_true().sites {
        assert!(site.spread < 0.02, "{site:?}");
    }
}

#[test]
fn sites_share_the_budget_however_many_labels_and_threads_they_have() {
    let program = Program::of(|it| {
        repeat(it, 20_000, |it| {
            it.kernel("one", 400 * US);
            it.step(Step::Wait);
        });
        for _ in 0..4 {
            it.new_thread();
            for call in 0..20_000 {
                it.call("many", call % 16, |it| it.step(Step::Launch(400 * US)));
                it.step(Step::Wait);
            }
        }
    });
    let verdicts = judge("shares", &program);
    let [one, many] = [0, 1].map(|site| verdicts.assert_true().sites[site].timed);
    assert!(many < 1.5 * one && verdicts.cost < 0.01);
}

#[test]
fn calls_inside_a_site_with_every_count_for_the_calls_that_it_leaves_out() {
    let program = Program::of(|it| {
        for step in 0..3_000_u64 {
            it.enter("step", 0, 8);
            kernels(it, 1 + step * step % 61, 30 * US);
            it.exit(Step::Exit);
            it.step(Step::Wait);
        }
    });
    judge("every", &program).assert_true();
}
