//! Random programs in the kernels mode, against the rules applied to each microsecond in turn.

use std::collections::BTreeMap;

use crate::{
    report::Report,
    sampler::Random,
    script::{MS, Pace, Script, US, causes, row, stream, transfer, work},
    stats::{HostPart, LaunchKind, Transfer},
};

const PROGRAMS: u64 = 300;
const THREADS: usize = 4;
const DEVICES: usize = 2;
/// Stream `n` is on device `n % DEVICES`.
const STREAMS: usize = 4;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const LATENCY_US: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Compute,
    Communication,
    Copy,
}

/// All times here are in microseconds.
#[derive(Clone, Copy)]
struct Ran {
    kind: Kind,
    stream: usize,
    thread: usize,
    began: u64,
    launched: u64,
    start: u64,
    end: u64,
}

#[derive(Default)]
struct Truth {
    work: Vec<Ran>,
    /// By thread: from each time on, its innermost function and whether it sleeps.
    turns: [Vec<(u64, Option<&'static str>, bool)>; THREADS],
    /// Each call's function, stream, entry and exit.
    calls: Vec<(&'static str, usize, u64, u64)>,
}

fn generate(seed: u64) -> (Script, Truth) {
    let (mut script, mut truth, mut random) =
        (Script::traced(), Truth::default(), Random(seed << 32));
    let mut below = |limit: usize| random.below(limit as u32) as usize;
    let mut open: [Vec<(&str, usize, u64)>; THREADS] = Default::default();
    // Since when a thread has been asleep, and whether that is inside the driver.
    let mut asleep: [Option<(u64, bool)>; THREADS] = Default::default();
    let (mut now, mut free, threads) = (100, [0; STREAMS], 1 + below(THREADS));
    let on = |number: usize| stream((number % DEVICES) as u16, number as u32);
    // A report does not wait for a thread's records on a stream that the thread has never used.
    for (thread, stream) in
        (0..threads).flat_map(|thread| (0..STREAMS).map(move |stream| (thread, stream)))
    {
        script.enter(thread, 1, "first", on(stream));
        script.exit(thread, 1);
    }
    // If a stream's first work waited, the reader would take it that untraced work came before.
    for (stream, at) in (0..STREAMS).zip(1..) {
        let kernel = script.kernel("gemm", on(stream), (at + 5) * US, (at + 6) * US);
        script.launch(0, (LaunchKind::Kernel, true), (at * US, at * US), [kernel]);
        truth.work.push(Ran {
            kind: Kind::Compute,
            stream,
            thread: 0,
            began: at,
            launched: at,
            start: at + 5,
            end: at + 6,
        });
    }
    let steps = Vec::from_iter((0..20 + below(200)).map(|_| (below(threads), below(10))));
    let ending = (0..threads).flat_map(|thread| [(thread, 2); 64]);
    for (thread, step) in steps.into_iter().chain(ending) {
        now += 6 + below(30) as u64;
        match asleep[thread].take() {
            Some((since, true)) => {
                script.call(thread, HostPart::Synchronizing, since * US, now * US)
            }
            Some((since, false)) => script.sleep(thread, since * US, now * US),
            None => {}
        }
        match step {
            0 | 1 => {
                let (name, stream) = (NAMES[below(NAMES.len())], below(STREAMS));
                script.enter(thread, now * US, name, on(stream));
                open[thread].push((name, stream, now));
            }
            2 | 3 => {
                if let Some((name, stream, entered)) = open[thread].pop() {
                    script.exit(thread, now * US);
                    truth.calls.push((name, stream, entered, now));
                }
            }
            4 | 5 => asleep[thread] = Some((now, step == 4)),
            _ => {
                let (stream, kind) =
                    (below(STREAMS), [Kind::Compute, Kind::Communication, Kind::Copy][below(3)]);
                let start = (free[stream] + below(3) as u64).max(now + 3 + below(25) as u64);
                let end = start + 1 + below(if seed.is_multiple_of(2) { 20 } else { 400 }) as u64;
                let (launch, ran) = match kind {
                    Kind::Copy => (
                        LaunchKind::Copy,
                        work(transfer(Transfer::ToDevice, 8), on(stream), start * US, end * US),
                    ),
                    _ => {
                        let name = if kind == Kind::Compute { "gemm" } else { "nccl_sum" };
                        (LaunchKind::Kernel, script.kernel(name, on(stream), start * US, end * US))
                    }
                };
                script.launch(
                    thread,
                    (launch, kind != Kind::Copy),
                    (now * US, (now + 3) * US),
                    [ran],
                );
                let launched = if kind == Kind::Copy { now } else { now + 3 };
                truth.work.push(Ran { kind, stream, thread, began: now, launched, start, end });
                free[stream] = end;
            }
        }
        truth.turns[thread].push((
            now,
            open[thread].last().map(|call| call.0),
            asleep[thread].is_some(),
        ));
    }
    (script, truth)
}

impl Truth {
    /// The functions that a moment goes to.
    fn blamed(&self, at: u64, launcher: Option<usize>) -> Vec<&'static str> {
        let of = |is_launcher: bool, must_be_awake: bool| {
            let threads = (0..THREADS).filter(|&thread| (Some(thread) == launcher) == is_launcher);
            let turns =
                threads.filter_map(|thread| self.turns[thread].iter().rfind(|turn| turn.0 <= at));
            Vec::from_iter(turns.filter(|turn| !must_be_awake || !turn.2).filter_map(|turn| turn.1))
        };
        let ranked = [of(true, true), of(false, true), of(true, false), of(false, false)];
        ranked.into_iter().find(|names| !names.is_empty()).unwrap_or(vec!["(outside)"])
    }

    /// Every part of a device's account, in nanoseconds.
    fn account(&self, device: usize, until: u64) -> BTreeMap<String, f64> {
        let mut work = Vec::from_iter(self.work.iter().filter(|it| it.stream % DEVICES == device));
        work.sort_by_key(|it| (it.start, it.end));
        let mut parts: BTreeMap<String, f64> = BTreeMap::new();
        let mut add = |part: &str, share: usize| {
            *parts.entry(part.to_owned()).or_default() += 1e3 / share as f64
        };
        for at in 0..until {
            let runs = |kind: Kind| {
                work.iter().any(|it| it.kind == kind && (it.start..it.end).contains(&at))
            };
            let (next, last) =
                (work.iter().find(|it| it.start > at), work.iter().rfind(|it| it.start <= at));
            runs(Kind::Communication).then(|| add("communication", 1));
            if let Some(kind) =
                [Kind::Compute, Kind::Communication, Kind::Copy].iter().position(|&it| runs(it))
            {
                add(["compute", "exposed_communication", "exposed_copy"][kind], 1);
                continue;
            }
            add(if next.and(last).is_some() { "idle" } else { "unused" }, 1);
            if next.filter(|_| last.is_some()).is_some_and(|next| at >= next.launched + LATENCY_US)
            {
                add("queued", 1);
            } else {
                let names = self.blamed(at, next.or(last).map(|it| it.thread));
                names.iter().for_each(|name| add(name, names.len()));
            }
        }
        parts
    }

    /// Whether two pieces of work start and end together, so that either could be said to end a gap.
    fn has_tie(&self) -> bool {
        let key = |it: &Ran| (it.stream % DEVICES, it.start, it.end);
        (0..self.work.len())
            .any(|at| self.work[..at].iter().any(|it| key(it) == key(&self.work[at])))
    }

    fn reached(&self, stream: usize, at: u64) -> u64 {
        let before = self.work.iter().filter(|it| it.stream == stream && it.began < at);
        before.map(|it| it.end).fold(at, u64::max)
    }
}

fn parts(report: &Report, device: u32) -> BTreeMap<String, u64> {
    let gpu = serde_json::to_value(report.gpus.iter().find(|gpu| gpu.device == device)).unwrap();
    let names = [
        "compute",
        "communication",
        "exposed_communication",
        "exposed_copy",
        "idle",
        "unused",
        "queued",
    ];
    let mut parts = causes(report, device);
    parts.extend(names.map(|name| (name.to_owned(), gpu[format!("{name}_ns")].as_u64().unwrap())));
    parts
}

#[test]
fn each_moment_goes_to_its_cause_however_the_records_come() {
    for seed in 0..PROGRAMS {
        let (script, truth) = generate(seed);
        let pace = Pace {
            round_ns: (100 * US) << (seed % 6),
            delay_ns: seed % 4 * MS,
            seed,
            reports_every: None,
        };
        let report = script.play(pace).remove(0);
        for gpu in report.gpus.iter().filter(|_| !truth.has_tie()) {
            let mut expected = truth.account(gpu.device as usize, report.process.wall_ns / US);
            for (part, ns) in parts(&report, gpu.device) {
                let true_ns = expected.remove(&part).unwrap_or(0.0);
                assert!(
                    (ns as f64 - true_ns).abs() <= 2.0,
                    "seed {seed}, {part}: {ns} for {true_ns}"
                );
            }
            assert_eq!(expected, BTreeMap::new(), "seed {seed}");
        }
    }
}

#[test]
fn a_calls_time_runs_from_when_its_stream_reached_its_entry_to_when_it_reached_its_exit() {
    for seed in 0..PROGRAMS {
        let (script, truth) = generate(seed);
        let pace =
            Pace { round_ns: 200 * US, delay_ns: seed % 4 * MS, seed, reports_every: Some(3) };
        let report = script.play(pace).pop().unwrap();
        for name in NAMES {
            let calls = truth.calls.iter().filter(|call| call.0 == name);
            let true_us = calls.map(|&(_, on, entered, exited)| {
                truth.reached(on, exited) - truth.reached(on, entered)
            });
            let rows = report.functions.iter().filter(|row| row.name == name);
            let found_ns: u64 = rows.map(|row| row.gpu.as_ref().unwrap().sum_ns).sum();
            assert_eq!(found_ns, true_us.sum::<u64>() * US, "seed {seed}, {name}");
        }
    }
}

#[test]
fn in_every_report_of_a_running_program_the_parts_add_up_and_none_falls() {
    for seed in 0..PROGRAMS {
        let pace = Pace {
            round_ns: 70 * US,
            delay_ns: seed % 4 * MS,
            seed,
            reports_every: Some(1 + seed % 5),
        };
        let reports = generate(seed).0.play(pace);
        let mut earlier: [BTreeMap<String, u64>; DEVICES] = Default::default();
        for (report, gpu) in
            reports.iter().flat_map(|report| report.gpus.iter().map(move |gpu| (report, gpu)))
        {
            let mut parts = parts(report, gpu.device);
            let by_cause: u64 = causes(report, gpu.device).values().sum();
            assert_eq!(by_cause + parts["queued"], parts["idle"] + parts["unused"], "seed {seed}");
            assert!(gpu.window_ns + parts["unused"] <= report.process.wall_ns, "seed {seed}");
            // The time after the last work becomes idle time once more work has come.
            *parts.get_mut("unused").unwrap() += parts["idle"];
            for (part, ns) in std::mem::replace(&mut earlier[gpu.device as usize], parts.clone()) {
                assert!(parts.get(&part).copied().unwrap_or(0) >= ns, "seed {seed}: {part} fell");
            }
        }
    }
}

/// Kernels of 1 ms for a second, which are launched 20 ms ahead, with a gap of this length after each.
fn busy_server(gap_ns: u64) -> Script {
    let mut script = Script::traced();
    for index in 0..1_000 {
        let (at_ns, start_ns) = (MS + index * MS, 21 * MS + index * MS);
        script.enter(0, at_ns, "step", stream(0, 0));
        let kernel = script.kernel("gemm", stream(0, 0), start_ns, start_ns + MS - gap_ns);
        script.launch(0, (LaunchKind::Kernel, true), (at_ns + US, at_ns + 4 * US), [kernel]);
        script.exit(0, at_ns + 5 * US);
    }
    script
}

#[test]
fn a_gpu_that_is_never_idle_is_not_called_so_while_its_records_are_late() {
    let reports =
        busy_server(0).play(Pace { delay_ns: 300 * MS, reports_every: Some(50), ..Pace::STEADY });
    let (last, running) = reports.split_last().unwrap();
    for gpu in running.iter().flat_map(|report| &report.gpus) {
        assert!(
            gpu.idle_ns == 0 && gpu.unused_ns <= Some(21 * MS) || gpu.compute_ns == 1_000 * MS,
            "{gpu:?}"
        );
        assert!(gpu.behind_ns > 0 || gpu.compute_ns == 1_000 * MS, "it says that it is behind");
    }
    assert_eq!((last.gpus[0].compute_ns, last.gpus[0].behind_ns), (1_000 * MS, 0));
}

#[test]
fn gaps_between_queued_kernels_are_not_the_hosts() {
    let report = busy_server(1_700).report();
    let gpu = &report.gpus[0];
    assert_eq!([gpu.queued_ns, gpu.queued_gaps], [Some(gpu.idle_ns), Some(999)]);
    assert_eq!(gpu.idle_ns, 999 * 1_700);
    assert_eq!(row(&report, "step").launched.unwrap().launch_ns, 3 * MS);
}
