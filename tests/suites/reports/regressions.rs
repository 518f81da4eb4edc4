//! The regressions that `gpu-timed diff` must catch, and what it says of their causes.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Scenario, apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, Printed, lines_of, unwrapped};
use crate::diff::diff;
use crate::made_up::{
    Edit, MIB, MS, US, estimated_row, gpu_row, host_row, launching, memory, nested, report, times,
    traced,
};

/// Compares folders that hold these reports.
fn diff_runs(base: &[Value], new: &[Value], options: &[&str]) -> Printed {
    let desk = Desk::new();
    for (side, runs) in [("base", base), ("new", new)] {
        runs.iter().zip(0..).for_each(|(run, at)| _ = desk.save(&format!("{side}/{at}.json"), run));
    }
    desk.call(&[&["diff", "base", "new"], options].concat())
}

/// Asserts the exit status, and the verdict in each table that has the row `name`.
#[track_caller]
fn assert_verdicts(printed: &Printed, code: i32, name: &str, verdicts: &[&str]) {
    let lines = lines_of(&printed.stdout, &format!("{name}  "));
    let found = Vec::from_iter(lines.iter().map(|cells| *cells.last().unwrap()));
    assert_eq!(
        (printed.code, &*found),
        (Some(code), verdicts),
        "{}{}",
        printed.stdout,
        printed.stderr
    );
}

const SLOWER: &str = "REGRESSION: slower";
const SAME: &str = "within the limit";

#[apply(case)]
fn runs_that_are_all_much_slower_need_not_agree() {
    for others in [0, 31] {
        let run = |(us, wobble): (u64, u64)| {
            let other = |at: u64| gpu_row(&format!("f{at}"), &[(970 + at * wobble % 60) * US; 20]);
            report(&Vec::from_iter((0..others).map(other).chain([gpu_row("step", &[us * US; 20])])))
        };
        let base = [(1_000, 7), (990, 13), (1_010, 29)].map(run);
        for [first, second, third] in [[2_000, 2_000, 6_000], [1_400, 1_500, 90_000]] {
            let new = [(first, 11), (second, 17), (third, 23)].map(run);
            assert_verdicts(&diff_runs(&base, &new, &[]), 1, "step", &[SLOWER]);
            assert_verdicts(&diff_runs(&base[..1], &new, &[]), 1, "step", &[SLOWER]);
        }
        // One run that a neighbour disturbed proves nothing.
        let printed = diff_runs(&base, &[(1_000, 11), (995, 17), (6_000, 23)].map(run), &[]);
        assert_verdicts(&printed, 0, "step", &["too close to call"]);
        assert!(printed.stdout.ends_with("1 row rose by more, within the noise.\n"), "{printed:?}");
    }
}

#[apply(case)]
fn steady_runs_show_a_small_change_that_one_run_cannot() {
    let runs = |all: [u64; 3]| all.map(|us| report(&[gpu_row("step", &[us * US; 20])]));
    let [base, new] = [runs([1_000, 1_002, 999]), runs([1_070, 1_068, 1_071])];
    assert_verdicts(&diff_runs(&base, &new, &[]), 1, "step", &[SLOWER]);
    let one = diff_runs(&base[..1], &new[..1], &[]);
    assert_verdicts(&one, 0, "step", &["too close to call"]);
    assert!(unwrapped(&one.stdout).contains("so 3.0% is assumed"), "{one:?}");
    // However long the calls are, one run has that noise.
    let long = |ms: u64| [gpu_row("step", &[ms * MS; 20])];
    assert_verdicts(&diff(&long(100_000), &long(107_000), &[]), 0, "step", &["too close to call"]);
}

#[apply(case)]
fn rows_that_became_faster_do_not_turn_a_shift_of_whole_runs_into_a_regression() {
    let run = |shift: u64, percent: u64| {
        let row = |at: u64| {
            gpu_row(&format!("f{at}"), &[shift * if at == 0 { 100 } else { percent } * 100; 20])
        };
        report(&Vec::from_iter((0..8).map(row)))
    };
    let base = [94, 100, 106].map(|shift| run(shift, 100));
    let printed = diff_runs(&base, &[101, 107, 113].map(|shift| run(shift, 50)), &[]);
    assert_verdicts(&printed, 0, "f0", &["too close to call"]);
    assert_verdicts(&printed, 0, "f1", &["faster"]);
}

#[apply(case)]
fn a_few_calls_that_became_slow_are_no_noise() {
    let new = [&[MS; 45][..], &[20 * MS; 5]].concat();
    let printed = diff(&[gpu_row("step", &[MS; 50])], &[gpu_row("step", &new)], &[]);
    assert_verdicts(&printed, 1, "step", &[SLOWER]);
    assert_eq!(lines_of(&printed.stdout, "step")[0][4], "+190.0%");
}

#[apply(case)]
fn under_a_budget_a_mean_is_judged_by_its_own_error() {
    // Of 40 timed calls, the total is known to 31%, and the mean to 3%.
    let rows = |percent: u64| {
        let timed = [(9 * US * percent, 50), (11 * US * percent, 50)].repeat(20);
        Vec::from_iter((0..6).map(|at| estimated_row(&format!("f{at}"), &timed, 0.31)))
    };
    let printed = diff(&rows(100), &rows(139), &[]);
    assert_verdicts(&printed, 1, "f5", &[SLOWER]);
    assert!(printed.stdout.ends_with("6 regressions above 5%.\n"), "{printed:?}");
    // Whether a rare long call was timed is chance.
    let lucky = |long: usize| {
        let timed = [vec![(MS, 50); 40 - long], vec![(20 * MS, 50); long]].concat();
        [estimated_row("step", &timed, 0.31 + 0.3 * long as f64)]
    };
    assert_verdicts(&diff(&lucky(0), &lucky(1), &[]), 0, "step", &["too close to call"]);
}

#[apply(case)]
fn a_rank_whose_report_is_damaged_or_missing_gives_status_2() {
    let desk = Desk::new();
    let rank = |rank: usize, ms: u64| report(&[gpu_row("step", &[ms * MS; 20])]).on_rank(rank);
    for (side, at) in ["base", "new"].into_iter().flat_map(|side| (0..4).map(move |at| (side, at)))
    {
        desk.save(&format!("{side}/{at}.json"), &rank(at, if at == 3 { 4 } else { 1 }));
    }
    desk.write("new/notes.txt", "{").write("new/config.json", r#"{"rate": 1}"#);
    desk.stdout("diff base new");
    let whole = rank(3, 9).to_string();
    for (text, cause) in [(&whole[..whole.len() / 2], "cut off"), ("", "empty")] {
        desk.write("new/3.json", text).refuses("diff base new", &["3.json", cause]);
    }
    for file in ["3.json", "notes.txt", "config.json"] {
        fs::remove_file(desk.path("new").join(file)).unwrap();
    }
    for line in ["diff base new", "diff new base"] {
        desk.refuses(line, &["new: ", "rank 3"]);
    }
    // So does one run of several.
    desk.save("new/3.json", &rank(3, 4));
    (0..3).for_each(|at| _ = desk.save(&format!("new/again/{at}.json"), &rank(at, 1)));
    desk.refuses("diff base new", &["rank 3"]);
    desk.stdout("diff base/0.json base/1.json");
}

#[apply(case)]
fn percentiles_gate_the_tail() {
    let step = |one_in: usize| {
        [gpu_row(
            "step",
            &Vec::from_iter((1..=1_000).map(|at| if at % one_in == 0 { 3 * MS } else { MS })),
        )]
    };
    let (base, rare) = (step(2_000), step(50));
    assert_verdicts(&diff(&base, &rare, &[]), 0, "step", &[SAME]);
    assert_verdicts(&diff(&base, &rare, &["--by", "p95"]), 0, "step", &[SAME]);
    let printed = diff(&base, &rare, &["--by", "p99"]);
    assert_verdicts(&printed, 1, "step", &[SLOWER]);
    assert_eq!(lines_of(&printed.stdout, "step")[0][3], "1.00 ms → 3.00 ms");
    assert_verdicts(&diff(&base, &step(10), &["--by", "P95"]), 1, "step", &[SLOWER]);

    let sampled = |timed: usize, long: usize| {
        [estimated_row(
            "step",
            &[vec![(MS, 5); timed - long], vec![(3 * MS, 5); long]].concat(),
            0.05,
        )]
    };
    for (timed, code, verdict) in [(50, 0, "too few to call"), (2_000, 1, SLOWER)] {
        let printed = diff(&sampled(timed, 0), &sampled(timed, timed / 50), &["--by", "p99"]);
        assert_verdicts(&printed, code, "step", &[verdict]);
    }
}

#[apply(case)]
fn start_up_and_overhead_are_not_gated() {
    let base = [gpu_row("step", &[MS; 20])];
    let cold = gpu_row("step", &[&[MS; 19][..], &[101 * MS]].concat());
    let nested = gpu_row("step", &[3 * MS / 2; 20]);
    for (row, field, ns) in [(cold, "startup_ns", 100 * MS), (nested, "overhead_ns", 10 * MS)] {
        for by in ["mean", "total"] {
            assert_verdicts(
                &diff(&base, std::slice::from_ref(&row), &["--by", by]),
                1,
                "step",
                &[SLOWER],
            );
            let new = [row.clone().with(json!({ "gpu": { field: ns } }))];
            assert_verdicts(&diff(&base, &new, &["--by", by]), 0, "step", &[SAME]);
        }
    }
}

#[apply(case)]
fn a_traced_figure_is_set_only_against_a_traced_one() {
    let run = |traced_calls: u64, kernel_us: u64| {
        let row =
            launching(gpu_row("step", &[MS; 1_000]), traced_calls, traced_calls * kernel_us * US);
        let row = row
            .with(json!({ "traced": { "calls": traced_calls, "elapsed_ns": traced_calls * MS } }));
        [traced(&[row]).with(json!({ "process": { "traced_ns": 2 * traced_calls * MS } }))]
    };
    for by in ["mean", "total"] {
        let compare = |base: [Value; 1], new: [Value; 1]| diff_runs(&base, &new, &["--by", by]);
        assert_verdicts(&compare(run(30, 500), run(90, 500)), 0, "step", &[SAME, SAME]);
        assert_verdicts(&compare(run(90, 500), run(30, 700)), 1, "step", &[SLOWER, SAME]);
        assert_verdicts(&compare(run(0, 500), run(30, 500)), 0, "step", &[SAME]);
        assert_verdicts(
            &compare(run(30, 500), run(1_000, 500)),
            0,
            "step",
            &[SAME, "not comparable"],
        );
    }
    let printed = diff_runs(&[report(&[gpu_row("step", &[MS / 2; 20])])], &run(1_000, 500), &[]);
    assert_verdicts(&printed, 2, "step", &["not comparable"]);
    assert!(printed.stderr.contains("only one side was traced"), "{printed:?}");
}

#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
struct Trainer {
    steps: usize,
    /// In MiB: what the first step allocates for good, and what each step does.
    once: u64,
    leak: u64,
}

fn trained(trainer: Trainer, kernels: &str) -> [Value; 1] {
    let program = |Trainer { steps, once, leak }| {
        let gpu = Gpu::new();
        let _main = span!("main", stream = gpu.stream);
        let mut kept = vec![gpu.alloc_mib(12 << 10)];
        for step in 0..steps {
            let _step = span!("step", stream = gpu.stream);
            let _activations = gpu.alloc_mib(1 << 10);
            let _log = span!("log", stream = gpu.stream);
            let sizes = [leak, if step == 0 { once } else { 0 }];
            kept.extend(sizes.into_iter().filter(|&mib| mib > 0).map(|mib| gpu.alloc_mib(mib)));
        }
    };
    let mut report = Scenario::with(trainer, program)
        .simulated()
        .env("GPU_TIMED_KERNELS", kernels)
        .run()
        .json("report.json");
    // Its times are this machine's, and no part of the test.
    for row in report["functions"].as_array_mut().unwrap() {
        (row["gpu"], row["host"]) = (Value::Null, Value::Null);
    }
    [report]
}

/// `leaker` is the row that must be named.
fn assert_gates_growth(kernels: &str, leaker: &str) {
    let trainer = |steps, once, leak| trained(Trainer { steps, once, leak }, kernels);
    let grows = |base: &[Value], new: &[Value]| {
        let printed = diff_runs(base, new, &[]);
        let lines = printed.stdout.lines().filter(|line| line.ends_with("REGRESSION: grows"));
        let names = Vec::from_iter(lines.map(|line| line.split(' ').next().unwrap().to_owned()));
        assert_eq!(printed.code, Some(i32::from(!names.is_empty())), "{}", printed.stdout);
        names
    };
    let (clean, leaking) = (trainer(100, 0, 0), trainer(100, 0, 4));
    assert_eq!(grows(&clean, &leaking), [leaker]);
    let text = diff_runs(&clean, &leaking, &[]).stdout;
    assert_eq!(lines_of(&text, leaker).pop().unwrap()[1], "0 B → 4.00 MiB", "{text}");
    // An optimiser's state does not hide a leak, and is none.
    assert_eq!(grows(&trainer(100, 4_096, 0), &trainer(100, 4_096, 4)), [leaker]);
    assert_eq!(grows(&trainer(100, 0, 1), &leaking), [leaker]);
    for (base, new) in [
        (&clean, &trainer(100, 300, 0)),
        (&trainer(100, 300, 0), &trainer(20, 300, 0)),
        (&leaking, &trainer(150, 0, 4)),
        (&leaking, &leaking),
        (&leaking, &clean),
    ] {
        assert_eq!(grows(base, new), [""; 0]);
    }
}

#[apply(case)]
fn growth_that_the_base_did_not_have_fails_however_large_the_weights() {
    assert_gates_growth("0", "step");
}

#[apply(case)]
fn in_the_kernels_mode_the_function_that_grows_is_named() {
    assert_gates_growth("1", "log");
}

#[apply(case)]
fn growth_is_that_of_one_run_however_many_there_are() {
    let run = |mib: Option<u64>| {
        let row = |name| gpu_row(name, &[MS; 100]).with(memory("allocations", 12 << 30, 1 << 30));
        let log = row("log").with(json!({ "growing_bytes": mib.map(|it| it * MIB) }));
        vec![nested(&[(None, row("step")), (Some(0), log)]).with(json!({ "kernels": [] })); 3]
    };
    for (base, new, code, verdict) in [
        (None, Some(4), 1, "REGRESSION: grows"),
        (Some(4), Some(4), 0, SAME),
        (Some(4), None, 0, "lower"),
    ] {
        let printed = diff_runs(&run(base), &run(new), &[]);
        assert_verdicts(&printed, code, "log", &[SAME, SAME, verdict]);
        assert_verdicts(&printed, code, "step", &[SAME, SAME]);
    }
}

#[apply(case)]
fn threads_that_share_the_pool_hide_neither_a_leak_nor_larger_weights() {
    let run = |(weights, leak): (u64, u64)| {
        let program = |(weights, leak): (u64, u64)| {
            let gpu = Gpu::new();
            let _weights = gpu.alloc_mib(weights);
            let work = || {
                let (gpu, mut kept) = (gpu.on_new_stream(), Vec::new());
                for _ in 0..50 {
                    let _span = span!("work", stream = gpu.stream);
                    let _buffer = gpu.alloc_mib(16);
                    kept.extend((leak > 0).then(|| gpu.alloc_mib(leak)));
                    thread::sleep(Duration::from_micros(200));
                }
                kept
            };
            thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|it| it.join().unwrap()));
        };
        [Scenario::with((weights, leak), program).simulated().run().json("report.json")]
    };
    let base = run((1 << 10, 0));
    let text = |new| diff_runs(&base, &run(new), &[]).stdout;
    assert!(text((2 << 10, 0)).contains("REGRESSION: higher"));
    assert!(text((1 << 10, 64)).contains("REGRESSION: grows"));
}

#[apply(case)]
fn a_slower_row_lists_its_kernels_that_are_new_gone_or_slower() {
    let run = |calls: u64, own: &[(&str, u64)], mlp_us: u64| {
        let row = |name: &str, us: u64| {
            launching(gpu_row(name, &vec![us * US; calls as usize]), calls, calls * us * US)
        };
        let kernel = |row: usize, (name, us): (&str, u64)| json!({ "name": name, "function": row, "count": calls, "total_ns": calls * us * US });
        let kernels = own.iter().map(|&it| kernel(0, it)).chain([kernel(1, ("silu", mlp_us))]);
        let rows = [row("attention", own.iter().map(|it| it.1).sum()), row("mlp", 1_000)];
        [report(&rows).with(json!({ "kernels": Value::from_iter(kernels) }))]
    };
    let base = run(20, &[("flash", 100), ("gemm", 200), ("rope", 50), ("cast", 50)], 300);
    let new = run(40, &[("softmax(float*)", 400), ("gemm", 240), ("rope", 51), ("cast", 20)], 400);
    let text = diff_runs(&base, &new, &[]).stdout;
    let table = text.split("\n\n").find(|it| it.starts_with("Kernels of the slower rows")).unwrap();
    assert_eq!(
        lines_of(table, "")[3..],
        [
            ["softmax", "attention", "- → 400 µs", "new"],
            ["flash", "attention", "100 µs → -", "gone"],
            ["gemm", "attention", "200 µs → 240 µs", "+20.0%"],
        ]
    );
    assert!(!diff_runs(&base, &base, &[]).stdout.contains("Kernels of"));
}

#[apply(case)]
fn a_wait_that_moves_to_a_neighbour_leaves_the_verdict_to_the_step() {
    let run = |step_us: u64, forward_host_us: u64, sample: Value| {
        let own = json!({ "host": { "self_ns": 20 * US } });
        let forward = gpu_row("forward", &[8 * MS; 20])
            .with(json!({ "host": times(&[forward_host_us * US; 20]) }));
        let step = host_row("step", &[step_us * US; 20]).with(own);
        nested(&[(None, step), (Some(0), forward), (Some(0), sample)])
    };
    for row in [host_row, gpu_row] {
        let sample = |us: u64| row("sample", &[us * US; 20]);
        let compare = |new: Value| diff_runs(&[run(9_000, 8_000, sample(1_000))], &[new], &[]);
        let moved = compare(run(7_500, 500, sample(7_000)));
        assert_verdicts(&moved, 0, "sample", &["took over a wait"]);
        assert_verdicts(&moved, 0, "step", &["faster"]);
        assert!(
            moved.stdout.contains("step is no slower: a wait inside it has only moved to sample")
        );
        // The step is slower, or no wait has gone.
        assert_verdicts(&compare(run(12_500, 500, sample(12_000))), 1, "sample", &[SLOWER]);
        assert_verdicts(&compare(run(9_000, 7_600, sample(1_400))), 1, "sample", &[SLOWER]);
    }
    let in_kernels_mode = |step_us, host_us, us: u64, kernel_us: u64| {
        let sample = launching(gpu_row("sample", &[us * US; 20]), 20, 20 * kernel_us * US);
        [run(step_us, host_us, sample).with(json!({ "kernels": [] }))]
    };
    let base = in_kernels_mode(9_000, 8_000, 1_000, 900);
    for (kernel_us, code, verdicts) in
        [(900, 0, [SAME, "took over a wait"]), (7_000, 1, [SLOWER; 2])]
    {
        let printed = diff_runs(&base, &in_kernels_mode(7_500, 500, 7_000, kernel_us), &[]);
        assert_verdicts(&printed, code, "sample", &verdicts);
    }
}

#[apply(case)]
fn the_h100s_runs_pass_against_themselves_and_fail_against_faster_attention() {
    let desk = Desk::new();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/h100/runs").read_dir().unwrap()
    {
        let (path, name) =
            file.map(|it| (it.path(), it.file_name().into_string().unwrap())).unwrap();
        desk.write(&name.replace('-', "/"), fs::read(path).unwrap());
    }
    for sides in ["before again", "again before", "before faster", "again faster"] {
        for by in ["mean", "total", "p95", "p99"] {
            desk.stdout(&format!("diff {sides} --by {by}"));
        }
    }
    for (base, new) in
        [("faster", "before"), ("faster", "again"), ("faster/1.json", "before/1.json")]
    {
        let printed = desk.call(&["diff", base, new]);
        assert_verdicts(&printed, 1, "llm::serve::Attention::forward", &[SLOWER, SAME]);
        assert_verdicts(&printed, 1, "llm::serve::Mlp::forward", &[SAME, SAME]);
    }
}
