//! Traces from real GPUs, whose accounts another program has worked out.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use self::rows::{Row, RowType};
use crate::{
    report::{
        Gpu, Report,
        render::{Format, render},
    },
    script::{MS, Pace, Script, causes, row, stream, transfer, work},
    stats::{LaunchKind, Record, Transfer, Work},
};

#[allow(dead_code, reason = "the replay on the simulator uses more of it")]
#[path = "../src/replay/rows.rs"]
mod rows;

/// The traces begin at 0, which the reader takes for no time.
const START_NS: u64 = MS;

fn work_of(row: &Row, script: &mut Script) -> Work {
    let (on, bytes) = (stream(0, row.stream.unwrap() as u32), row.bytes.unwrap_or(0) as u64);
    let kind = match row.kind.as_str() {
        "kernel" => return script.kernel(&row.name, on, row.begin_ns, row.end_ns),
        "h2d" => Transfer::ToDevice,
        "d2h" => Transfer::ToHost,
        "d2d" => Transfer::OnDevice,
        _ => Transfer::Fill,
    };
    work(transfer(kind, bytes), on, row.begin_ns, row.end_ns)
}

/// A trace does not say who slept, so every thread is awake, even in a copy. Its account is of the time
/// from the first work to the last.
fn script_of(path: &Path) -> Script {
    let (mut all, mut script) = (rows::read(path).unwrap(), Script::traced());
    all.iter_mut().for_each(|row| {
        [row.begin_ns, row.end_ns] = [row.begin_ns + START_NS, row.end_ns + START_NS]
    });
    let (on_gpu, on_host): (Vec<&Row>, Vec<&Row>) =
        all.iter().partition(|row| row.row_type == RowType::Gpu);
    let (mut by_launch, mut busy_ns): (BTreeMap<u64, Vec<Work>>, BTreeMap<u64, u64>) =
        Default::default();
    for row in &on_gpu {
        let work = work_of(row, &mut script);
        *busy_ns.entry(row.stream.unwrap()).or_default() += row.end_ns - row.begin_ns;
        match row.correlation {
            Some(id) => by_launch.entry(id).or_default().push(work),
            None => script.add_earlier(work),
        }
    }
    let busiest = stream(0, busy_ns.into_iter().max_by_key(|it| it.1).unwrap().0 as u32);

    // Thread 0 only keeps the account.
    script.write(0, 0, Record::Recording(false));
    script.write(0, on_gpu.iter().map(|row| row.begin_ns).min().unwrap(), Record::Recording(true));
    script.write(0, on_gpu.iter().map(|row| row.end_ns).max().unwrap(), Record::Recording(false));
    let mut ends: BTreeMap<usize, Vec<u64>> = BTreeMap::new();
    for row in on_host {
        let thread = row.thread.unwrap() as usize + 1;
        let open = ends.entry(thread).or_default();
        open.drain(row.depth.unwrap()..).rev().for_each(|end_ns| script.exit(thread, end_ns));
        let kind = match (row.row_type, row.kind.as_str()) {
            (RowType::Range, _) => {
                script.enter(thread, row.begin_ns, &row.name, busiest);
                open.push(row.end_ns);
                continue;
            }
            (_, "launch") => LaunchKind::Kernel,
            (_, "graph") => LaunchKind::Graph,
            (_, "copy") => LaunchKind::Copy,
            (_, "memset") => LaunchKind::Fill,
            _ => continue,
        };
        if let Some(work) = by_launch.remove(&row.correlation.unwrap()) {
            script.launch(
                thread,
                (kind, kind != LaunchKind::Copy),
                (row.begin_ns, row.end_ns),
                work,
            );
        }
    }
    for (thread, open) in ends {
        open.into_iter().rev().for_each(|end_ns| script.exit(thread, end_ns));
    }
    script
}

fn json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// However the records come, each figure is the expected one. A share among threads may round otherwise.
fn assert_account(path: &Path, expected: &Value) -> Report {
    let script = script_of(path);
    let paces = [(MS, 0), (MS / 4, 30 * MS), (500 * MS, 5 * MS)];
    let mut reports =
        paces.map(|(round_ns, delay_ns)| script.play(Pace { round_ns, delay_ns, ..Pace::STEADY }));
    for report in reports.iter().flatten() {
        let found = serde_json::to_value(&report.gpus[0]).unwrap();
        let parts = [
            "window",
            "compute",
            "communication",
            "exposed_communication",
            "exposed_copy",
            "idle",
            "queued",
        ];
        for key in parts.map(|part| format!("{part}_ns")) {
            assert_eq!(found[&key], expected[&key], "{key} in {path:?}");
        }
        let mut found = causes(report, 0);
        for (name, ns) in expected["starved_during"].as_object().unwrap() {
            let found_ns = found.remove(name).unwrap_or(0);
            assert!(
                found_ns.abs_diff(ns.as_u64().unwrap()) <= 1,
                "{name}: {found_ns} for {ns} in {path:?}"
            );
        }
        assert_eq!(found, BTreeMap::new(), "in {path:?}");
    }
    reports[0].remove(0)
}

/// Checks the account, and each row's work. Gives the report and the lines above its table.
fn assert_h100_trace(name: &str) -> (Report, String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/h100/traces").join(name);
    let report =
        assert_account(&path.with_extension("csv"), &json(&path.with_extension("account.json")));
    for (name, range) in json(&path.with_extension("expected.json"))["ranges"].as_object().unwrap()
    {
        let found = serde_json::to_value(row(&report, name)).unwrap();
        assert_eq!([&found["calls"], &found["gpu"]["count"]], [&range["calls"]; 2], "{name}");
        for (field, key) in [("launched", "inclusive"), ("self_launched", "self")] {
            for (figure, amount) in range[key].as_object().into_iter().flatten() {
                let (found, sum) =
                    (found[field][figure].as_u64().unwrap_or(0), amount.as_u64().unwrap());
                // The time in which a kernel waits for the one before it counts once, and the sum has it twice.
                let least = if figure == "kernel_ns" { sum - sum / 100 } else { sum };
                assert!(
                    (least..=sum).contains(&found),
                    "{name} {field} {figure}: {found} for {sum}"
                );
            }
        }
    }
    let screen = render(&report, Format::Screen(Default::default()));
    println!("{screen}");
    (report, screen.split("\n\n").take(2).collect())
}

#[test]
fn the_h100s_server_waits_for_the_many_short_launches_of_attention() {
    let (_, findings) = assert_h100_trace("candle-decode");
    assert!(findings.contains("the host was in: Attention::forward"), "{findings}");
    assert!(findings.contains(" launches of "), "{findings}");
}

#[test]
fn the_h100s_trainer_never_waits_for_the_host_and_spends_most_on_one_kernel() {
    let (report, findings) = assert_h100_trace("candle-train");
    assert!(
        findings.contains("between queued work") && !findings.contains("the host"),
        "{findings}"
    );
    let longest = report.kernels.iter().flatten().max_by_key(|kernel| kernel.total_ns).unwrap();
    let function = &report.functions[longest.function.unwrap()].name;
    assert_eq!([&longest.name, function], ["badd_f32", "Trainer::backward"]);
}

#[test]
#[ignore = "needs REPLAY_TRACES, a folder of real traces"]
fn real_traces_of_ranks_give_their_accounts_and_the_late_rank() {
    let folder = PathBuf::from(env::var_os("REPLAY_TRACES").expect("REPLAY_TRACES names a folder"));
    let jobs =
        Vec::from_iter(fs::read_dir(folder.join("ranks")).unwrap().map(|it| it.unwrap().path()));
    assert!(!jobs.is_empty());
    for job in jobs.iter().filter(|job| job.is_dir()) {
        let expected = json(&job.join("account.json"));
        let ranks = expected["ranks"].as_array().unwrap().iter().zip(0..);
        let mut of_all = Report::default();
        for (expected, rank) in ranks {
            let mut gpu =
                assert_account(&job.join(format!("rank{rank}.csv")), expected).gpus.remove(0);
            gpu.device = rank;
            of_all.gpus.push(gpu);
        }
        of_all.find_late_device();
        let late = expected["late_rank"].as_u64().unwrap();
        let has_waited = |gpu: &&Gpu| {
            (gpu.communication_ns - of_all.gpus[late as usize].communication_ns) * 20
                >= gpu.window_ns
        };
        let have_most_waited =
            2 * of_all.gpus.iter().filter(has_waited).count() >= of_all.gpus.len();
        assert_eq!(of_all.late_device.map(u64::from), have_most_waited.then_some(late), "{job:?}");
    }
}
