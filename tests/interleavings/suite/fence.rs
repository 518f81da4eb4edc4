//! Launches against the switching of records. The model's CUPTI fails at any overlap of the two.

use std::{
    model::{sleep, spawn},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{self, Duration},
};

use gpu_timed::{peek, set_kernels, shutdown, snapshot, span};
use gpu_timed_tests::{Gpu, apply, case};

use crate::{
    cupti::{self, KERNEL_NS},
    support::{BUDGET, Counts, check_with, explore},
};

const STANDBY: (&str, &str) = ("GPU_TIMED_KERNELS", "standby");

fn step(gpu: &Gpu, meanwhile: impl FnOnce()) -> u64 {
    let _span = span!("step", stream = gpu.stream);
    cupti::launch(meanwhile).into()
}

/// A thread that makes this many steps. Joining it gives the number that were traced.
fn launcher(gpu: &Gpu, steps: u64) -> impl FnOnce() -> u64 + use<> {
    let gpu = gpu.on_new_stream();
    let thread = spawn(move || (0..steps).map(|_| step(&gpu, || ())).sum());
    || thread.join().unwrap()
}

/// Each call must have a time or a reason, and each traced launch its record, in its span.
#[track_caller]
fn assert_exact(calls: u64, traced: u64) {
    let report = snapshot();
    let counts = Counts::of("step", &report);
    assert_eq!(
        (counts.calls, counts.timed + counts.sampled_out + counts.switched),
        (calls, calls),
        "{report}"
    );
    let work = report.function("step").unwrap().launched.unwrap_or_default();
    assert_eq!((work.kernels, work.kernel_ns), (traced, traced * KERNEL_NS), "{report}");
    assert!(report.notes.iter().all(|note| !note.kind.starts_with("kernels_")), "{report}");
}

#[apply(case)]
fn no_launch_overlaps_a_switch_and_each_traced_one_has_its_record() {
    for variables in [&[STANDBY][..], &[STANDBY, BUDGET]] {
        check_with(variables, || {
            explore(60, |gpu| {
                // Their journals are new, or those of ended threads.
                let launchers = [launcher(gpu, 12), launcher(gpu, 12)];
                assert_eq!([true, false, true].map(set_kernels), [true; 3]);
                let traced = step(gpu, || ());
                assert!(traced == 1 && set_kernels(false));
                assert_exact(25, traced + launchers.map(|join| join()).iter().sum::<u64>());
            });
        });
    }
}

#[apply(case)]
fn threads_that_do_nothing_but_launch_never_slip_through_the_fence() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    check_with(&[STANDBY], || {
        explore(10, |_| {
            IS_OVER.store(false, SeqCst);
            let launch = || {
                let launches = (1..).take_while(|_| !IS_OVER.load(SeqCst));
                launches
                    .map(|count: u32| {
                        count.is_multiple_of(8).then(|| sleep(Duration::ZERO));
                        u64::from(cupti::launch(|| ()))
                    })
                    .sum::<u64>()
            };
            let launchers = [spawn(launch), spawn(launch)];
            assert!([true, false].repeat(20).into_iter().all(set_kernels));
            IS_OVER.store(true, SeqCst);
            let traced: u64 = launchers.map(|thread| thread.join().unwrap()).iter().sum();
            assert_eq!(snapshot().outside_spans.unwrap().kernels, traced);
        });
    });
}

#[apply(case)]
fn two_threads_may_switch_at_once_beside_a_report() {
    check_with(&[STANDBY], || {
        explore(60, |gpu| {
            let (join, other) = (launcher(gpu, 10), spawn(|| [true, false].map(set_kernels)));
            let reader = spawn(|| Counts::of("step", &peek()));
            let _ = [true, false].map(set_kernels);
            other.join().unwrap();
            reader.join().unwrap();
            assert!(!cupti::is_on());
            assert_exact(10, join());
        });
    });
}

#[apply(case)]
fn a_thread_that_is_stuck_in_a_launch_holds_up_the_switch_and_no_other_thread() {
    check_with(&[STANDBY], || {
        explore(8, |gpu| {
            let mut traced = 0;
            for is_on in [true, false] {
                let (own, is_stuck) = (gpu.on_new_stream(), Arc::new(AtomicBool::new(false)));
                let flag = is_stuck.clone();
                let stuck = spawn(move || {
                    step(&own, || {
                        flag.store(true, SeqCst);
                        while flag.load(SeqCst) {
                            sleep(Duration::MAX);
                        }
                    })
                });
                while !is_stuck.load(SeqCst) {
                    sleep(Duration::ZERO);
                }
                let switcher = spawn(move || set_kernels(is_on));
                // Long enough for the fence to go up, and far less than `set_kernels` tries for.
                let began = time::Instant::now();
                for _ in 0..4 {
                    (0..100).for_each(|_| sleep(Duration::ZERO));
                    traced += step(gpu, || ());
                }
                assert!(began.elapsed() < Duration::from_millis(500) && cupti::is_on() != is_on);
                is_stuck.store(false, SeqCst);
                traced += stuck.join().unwrap();
                assert!(switcher.join().unwrap() && cupti::is_on() == is_on);
            }
            assert_eq!(traced, 5);
            assert_exact(10, traced);
        });
    });
}

#[apply(case)]
fn the_housekeeper_switches_for_a_period_until_a_shutdown() {
    check_with(&[("GPU_TIMED_KERNELS", "20us/50us")], || {
        explore(40, |gpu| {
            let launchers = [launcher(gpu, 15), launcher(gpu, 15)];
            for is_on in [true, false] {
                while cupti::is_on() != is_on {
                    sleep(Duration::ZERO);
                }
            }
            assert_exact(30, launchers.map(|join| join()).iter().sum());
            let join = launcher(gpu, 5);
            shutdown();
            assert!(!cupti::is_on());
            join();
        });
    });
}
