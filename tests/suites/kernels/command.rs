//! `run --kernels`, and the mode's figures in each format, in a merge and in `diff`.

use std::{fs, process::Command};

use gpu_timed::{Report, span};
use gpu_timed_tests::{Gpu, Graph, Outcome, Rows, Scenario, apply, case};
use serde_json::{Value, json};

use crate::support::{COMMAND, MS, Work, command_in, kernel, start, traced};

fn step() {
    let gpu = Gpu::new();
    let _step = span!("step", stream = gpu.stream);
    (0..4).for_each(|_| kernel(&gpu, 2_000));
    let _wait = span!("wait");
    std::thread::sleep(std::time::Duration::from_millis(30));
    gpu.synchronize();
}

/// Saves the scenario's report under another name, with a change.
fn save(outcome: &Outcome, name: &str, change: impl FnOnce(&mut Value)) {
    let mut report = outcome.json("report.json");
    change(&mut report);
    fs::write(outcome.dir.join(name), report.to_string()).unwrap();
}

fn row<'a>(report: &'a mut Value, name: &str) -> &'a mut Value {
    let mut rows = report["functions"].as_array_mut().unwrap().iter_mut();
    rows.find(|row| row["calls"] != 0 && row["name"].as_str().unwrap().ends_with(name)).unwrap()
}

#[apply(case)]
fn run_turns_the_mode_on_for_an_unchanged_program() {
    let program = Scenario::program_command(step);
    let mut command = Command::new(COMMAND);
    command.args(["run", "--kernels", "--"]);
    // The variable that picks the program is for the child alone.
    command.arg("env").args(
        program
            .get_envs()
            .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display())),
    );
    command.arg(program.get_program());
    let outcome = Scenario::command(command).simulated().env_remove("GPU_TIMED_OUTPUT").run();
    assert!(outcome.stdout.contains(" in 4 launches"));
    let heading = outcome.stdout.lines().find(|line| line.starts_with("function")).unwrap();
    let headings = Vec::from_iter(heading.split("  ").map(str::trim).filter(|it| !it.is_empty()));
    assert_eq!(
        headings[1..8],
        ["calls", "kernel time", "share", "self", "launches", "busy", "stream time"]
    );
}

#[apply(case)]
fn every_format_has_the_figures_and_a_kernels_name_stays_text() {
    let outcome = traced(step).simulated().run();
    save(&outcome, "odd.json", |it| {
        it["kernels"][0]["name"] = json!("void k<script>|\u{1b}[2J>(int)")
    });
    let show = |format: &str| command_in(&outcome, &["show", "odd.json", "--format", format]).0;
    for format in ["table", "md", "html"] {
        let text = show(format);
        assert!(text.contains("8.00 ms") && text.contains("Waits and copies"), "{text}");
        assert!(text.contains("GPU 0, over ") && !text.contains('\u{1b}'), "{text}");
    }
    assert!(show("html").contains("k&lt;script&gt;") && !show("html").contains("k<script>"));
    assert!(show("tree").contains("kernel time"));

    let csv = show("csv");
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let mut rows = reader.deserialize::<std::collections::HashMap<String, String>>().flatten();
    let step = rows.find(|row| row["name"] == "step").unwrap();
    let cells = ["kernel_ns", "self_kernel_ns", "syncs", "busy_ns"].map(|it| &*step[it]);
    assert_eq!(cells, ["8000000", "0", "1", "8000000"]);
}

#[apply(case)]
fn rows_are_sorted_by_kernel_time_unless_another_key_is_given() {
    let outcome = traced(step).simulated().run();
    save(&outcome, "report.json", |it| row(it, "wait")["gpu"]["total_ns"] = json!(60_000 * MS));
    let names = |sort: &[&str]| {
        let csv =
            command_in(&outcome, &[&["show", "report.json", "--format", "csv"], sort].concat()).0;
        Vec::from_iter(csv.lines().skip(1).map(|line| line.split(',').next().unwrap().to_owned()))
    };
    assert_eq!(names(&[]), names(&["--sort", "kernels"]));
    assert_eq!((&*names(&[])[2], &*names(&["--sort", "total"])[0]), ("wait", "wait"));
}

#[apply(case)]
fn the_column_that_orders_the_rows_stays_however_long_the_names_are() {
    let outcome = traced(step).simulated().run();
    save(&outcome, "report.json", |it| row(it, "wait")["name"] = json!("w".repeat(90)));
    for (key, heading) in [("p95", "p95"), ("self", "stream self")] {
        let (text, _) = command_in(&outcome, &["show", "report.json", "--sort", key]);
        let headings = text.lines().find(|line| line.starts_with("function")).unwrap();
        assert!(headings.contains(heading), "{text}");
    }
}

#[apply(case)]
fn a_row_that_is_only_cut_keeps_its_kernels_beside_a_filter() {
    let outcome = traced(step).simulated().run();
    let lists_kernels = |filter: &str| {
        let arguments =
            ["show", "report.json", "--sort", "total", "--top", "1", "--filter", filter];
        command_in(&outcome, &arguments).0.contains("launched in")
    };
    assert_eq!(["-wait", "-kernel"].map(lists_kernels), [true, false]);
}

#[apply(case)]
fn a_merge_adds_the_figures_up_and_a_bad_index_is_refused() {
    let outcome = traced(step).simulated().run();
    save(&outcome, "other.json", |it| it["process"]["pid"] = json!(1));
    let merged = command_in(&outcome, &["show", "report.json", "other.json", "--format", "json"]).0;
    let merged: Report = serde_json::from_str(&merged).unwrap();
    assert_eq!((merged.row("step").all().kernel_ns, merged.row("wait").own().syncs), (16 * MS, 2));
    let [kernel] = merged.kernels.as_deref().unwrap() else { panic!("{merged:?}") };
    assert_eq!(
        (kernel.count, &merged.functions[kernel.function.unwrap()]),
        (8, merged.row("kernel"))
    );
    assert_eq!(merged.tree[0].kernel_ns, Some(16 * MS));

    save(&outcome, "bad.json", |it| it["kernels"][0]["function"] = json!(9_999));
    let output =
        Command::new(COMMAND).arg("show").arg(outcome.dir.join("bad.json")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains(r#"in "kernels" is not an index"#));
}

#[apply(case)]
fn diff_catches_slower_kernels_that_stream_time_hides() {
    let outcome = traced(step).simulated().run();
    for (kernel_ns, status, verdict) in [
        (8_200_000, 0, "within the limit"),
        (12_000_000, 1, "REGRESSION: slower"),
        (4_000_000, 0, "faster"),
    ] {
        save(&outcome, "new.json", |it| {
            row(it, "step")["launched"]["kernel_ns"] = json!(kernel_ns)
        });
        let (text, code) = command_in(&outcome, &["diff", "report.json", "new.json"]);
        assert!(text.starts_with("Kernel time, judged by the mean"), "{text}");
        let line = text.lines().find(|line| line.starts_with("step")).unwrap();
        assert!(line.ends_with(verdict) && code == status, "{text}");
    }
}

#[apply(case)]
fn diff_judges_a_captured_function_by_its_work_in_one_replay() {
    fn decode((kernels, us, replays): (u64, u64, u64)) {
        let gpu = start();
        let graph = Graph::capture(&gpu, || {
            let _span = span!("attention", stream = gpu.stream);
            (0..kernels).for_each(|_| gpu.spin_us(us));
        });
        (0..replays).for_each(|_| graph.launch(&gpu));
    }
    let run = |shape| Scenario::with(shape, decode).simulated().env("GPU_TIMED_KERNELS", "1").run();
    let base = run((4, 500, 20));
    assert_eq!(row(&mut base.json("report.json"), "attention")["replays"], 20);
    for (shape, verdict, status) in [((1, 1_200, 50), "faster", 0), ((8, 500, 5), "slower", 1)] {
        fs::write(base.dir.join("new.json"), run(shape).file("report.json")).unwrap();
        let (text, code) = command_in(&base, &["diff", "report.json", "new.json"]);
        let line = text.lines().find(|line| line.starts_with("attention")).expect(&text);
        assert!(line.contains(verdict) && code == status, "{text}");
    }
}
