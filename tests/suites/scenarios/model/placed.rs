//! Random programs whose work runs at chosen times, so that each device's account of time is known.

use std::time::Duration;

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Rows, Scenario, Setting, apply, case, simulator};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::{DEVICES, THREADS, Worker};
use crate::support::check_property;

const LABELS: u8 = 3;
/// How far the runtime's match of the two clocks may be off.
const SLACK_NS: u64 = 30_000;
const COMPUTE: usize = 0;
const COMMUNICATION: usize = 1;
const FILL: usize = 2;

/// Whether a moment counts, given which of those three kinds of work run.
type Rule = fn([bool; 3]) -> bool;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Step {
    Enter(u8),
    Exit,
    Work { device: usize, kind: usize, delay_us: u64, us: u64 },
    Sleep(u64),
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let work = (0..DEVICES, COMPUTE..=FILL, 0..2_000u64, 1..1_500u64);
    let step = prop_oneof![
        (0..LABELS).prop_map(Step::Enter),
        Just(Step::Exit),
        work.prop_map(|(device, kind, delay_us, us)| Step::Work { device, kind, delay_us, us }),
        (0..2_000u64).prop_map(Step::Sleep),
    ];
    prop::collection::vec((0..THREADS, step), 1..100)
}

/// The time from the first of `work` to the last at which `holds` is true of the kinds that run.
fn time_with(work: &[(usize, u64, u64)], within: (u64, u64), holds: Rule) -> u64 {
    let mut edges = Vec::from_iter(work.iter().flat_map(|it| [it.1, it.2]));
    edges.sort_unstable();
    let runs = |at: u64| {
        [0, 1, 2].map(|kind| work.iter().any(|it| it.0 == kind && (it.1..it.2).contains(&at)))
    };
    let pieces = edges.windows(2).filter(|piece| holds(runs(piece[0])));
    pieces.map(|piece| piece[1].min(within.1).saturating_sub(piece[0].max(within.0))).sum()
}

fn program(steps: Vec<(usize, Step)>) {
    let gpus = Vec::from_iter((0..DEVICES).map(Gpu::on_device));
    let workers = Vec::from_iter((0..THREADS).map(|_| Worker::start(gpus[0].clone())));
    drop(span!("start", stream = gpus[0].stream));
    let mut work: [Vec<(usize, u64, u64)>; DEVICES] = Default::default();
    let mut open: [Vec<u8>; THREADS] = Default::default();
    // From each time on, the innermost labels. They are not known while a span begins or ends.
    let mut innermost: Vec<(u64, Option<Vec<u8>>)> = vec![(0, Some(Vec::new()))];
    for (thread, step) in steps {
        let began_ns = simulator::now_ns();
        match step {
            Step::Enter(label) => {
                open[thread].push(label);
                workers[thread].run(false, move |spans| spans.push(span!("call", label = label)));
            }
            Step::Exit => {
                open[thread].pop();
                workers[thread].run(false, |spans| drop(spans.pop()));
            }
            Step::Work { device, kind, delay_us, us } => {
                let start_ns = began_ns + delay_us * 1_000;
                work[device].push((kind, start_ns, start_ns + us * 1_000));
                let gpu =
                    gpus[device].with_prefix(if kind == COMMUNICATION { "nccl_" } else { "" });
                workers[thread].run(false, move |_| {
                    let mut buffer = gpu.alloc_mib(1);
                    simulator::set(Setting::WorkAt(Some(start_ns)));
                    simulator::set(Setting::WorkTime(Some(Duration::from_micros(us))));
                    if kind == FILL {
                        gpu.stream.memset_zeros(&mut buffer).unwrap()
                    } else {
                        gpu.spin_us(us)
                    }
                    simulator::set(Setting::WorkAt(None));
                });
            }
            Step::Sleep(us) => std::thread::sleep(Duration::from_micros(us)),
        }
        if matches!(step, Step::Enter(_) | Step::Exit) {
            let labels = open.iter().filter_map(|labels| labels.last().copied()).collect();
            innermost.extend([(began_ns, None), (simulator::now_ns(), Some(labels))]);
        }
    }
    innermost.push((u64::MAX, None));

    let report = gpu_timed::snapshot();
    report.assert_balanced();
    for (device, work) in (0..).zip(&work) {
        let gpu = report.gpus.iter().find(|gpu| gpu.device == device).cloned().unwrap_or_default();
        let is_idle: Rule = |runs| runs == [false; 3];
        let rules: [(u64, Rule); 5] = [
            (gpu.compute_ns, |runs| runs[COMPUTE]),
            (gpu.communication_ns, |runs| runs[COMMUNICATION]),
            (gpu.exposed_communication_ns, |runs| runs[COMMUNICATION] && !runs[COMPUTE]),
            (gpu.exposed_copy_ns, |runs| runs == [false, false, true]),
            (gpu.idle_ns, is_idle),
        ];
        for (ns, holds) in rules {
            assert_eq!(ns, time_with(work, (0, u64::MAX), holds), "{gpu:?}");
        }
        let surely_idle = |is_wanted: &dyn Fn(&[u8]) -> bool| -> u64 {
            let known = innermost.windows(2).filter(|it| it[0].1.as_deref().is_some_and(is_wanted));
            known.map(|it| time_with(work, (it[0].0 + SLACK_NS, it[1].0 - SLACK_NS), is_idle)).sum()
        };
        let check = |ns: u64, is_wanted: &dyn Fn(&[u8]) -> bool| {
            let bounds = surely_idle(is_wanted)..=gpu.idle_ns - surely_idle(&|it| !is_wanted(it));
            assert!(bounds.contains(&ns), "{ns} is not in {bounds:?}: {gpu:?}");
        };
        check(gpu.idle_outside_ns, &<[u8]>::is_empty);
        for label in 0..LABELS {
            let rows = gpu.idle_during.iter();
            let own =
                rows.filter(|it| report.functions[it.function].label == Some(label.to_string()));
            check(own.map(|it| it.ns).sum(), &|labels| labels.contains(&label));
        }
    }
}

#[apply(case)]
fn random_work_at_known_times_gives_each_devices_account() {
    check_property(30, (steps(), 1..40u32), |(steps, records)| {
        let scenario = Scenario::with(steps, program).set(Setting::Devices(DEVICES));
        scenario
            .env("GPU_TIMED_KERNELS", "1")
            .env("CUPTI_STAND_IN", format!("buffer_records={records}"))
    });
}
