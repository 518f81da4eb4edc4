//! `gpu-timed show`: finding reports, and choosing their rows.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use gpu_timed_tests::{apply, case};
use serde_json::json;

use crate::desk::{Desk, Printed, lines_of};
use crate::made_up::{Edit, MIB, MS, gpu_row, host_row, memory, nested, report};

fn desk() -> Desk {
    let step = gpu_row("app::step", &[10 * MS]).with(json!({ "gpu": { "self_ns": MS } }));
    let desk = Desk::new();
    desk.save(
        "a.json",
        &nested(&[
            (None, step),
            (Some(0), gpu_row("app::norm", &[MS; 3]).with(memory("pool", MIB, MIB))),
            (Some(0), gpu_row("app::gemm", &[6 * MS]).with(json!({ "label": "decode" }))),
            (None, host_row("app::load", &[99 * MS])),
        ]),
    );
    desk
}

#[apply(case)]
fn rows_are_sorted_filtered_and_cut() {
    let desk = desk();
    for (options, expected) in [
        ("--sort total", "step gemm norm load"),
        ("--sort self", "gemm norm step load"),
        ("--sort name", "gemm load norm step"),
        ("--sort calls --top 1", "norm"),
        ("--sort peak --top 2", "norm step"),
        ("--filter decode,*::n*m", "gemm norm"),
        ("--filter -norm,-load", "step gemm"),
    ] {
        let csv = desk.stdout(&format!("show a.json --format csv {options}"));
        let names = Vec::from_iter(csv.lines().skip(1).map(|line| &line[5..9]));
        assert_eq!(names.join(" "), expected, "{options}");
    }
}

#[apply(case)]
fn a_filter_keeps_shares_and_the_paths_to_what_it_keeps() {
    let desk = desk();
    let text = desk.stdout("show a.json --filter norm");
    assert_eq!(lines_of(&text, "app::norm")[0][2..4], ["3.00 ms", "30.0%"]);
    assert!(text.contains("Not shown: 3 more rows") && !text.contains("gemm"), "{text}");
    let tree = desk.stdout("show a.json --filter norm --format tree");
    assert_eq!([lines_of(&tree, "app::step").len(), lines_of(&tree, "└─ app::norm").len()], [1, 1]);

    let cut = desk.json("a.json --filter -norm");
    assert_eq!(
        (&cut["functions"][1]["name"], &cut["tree"][1]["function"]),
        (&json!("app::gemm"), &json!(1))
    );
    assert_eq!(desk.save("cut.json", &cut).json("cut.json"), cut);
}

#[apply(case)]
fn sorted_json_keeps_the_paths_below_a_span_that_was_open_at_a_reset() {
    let forgotten = host_row("app::main", &[MS]).with(json!({ "calls": 0, "host": null }));
    let mut made = nested(&[(None, forgotten), (Some(0), gpu_row("app::step", &[MS; 3]))]);
    made["functions"][0]["untimed"] = json!({});
    let sorted = Desk::new().save("a.json", &made).json("a.json --sort name");
    let path = |node: &serde_json::Value| {
        let row = &sorted["functions"][node["function"].as_u64().unwrap() as usize];
        json!([row["name"], node["parent"]])
    };
    let paths = Vec::from_iter(sorted["tree"].as_array().unwrap().iter().map(path));
    assert_eq!(paths, [json!(["app::main", null]), json!(["app::step", 0])]);
}

#[apply(case)]
fn csv_leaves_absent_figures_empty() {
    let output = desk().stdout("show a.json --format csv --filter load");
    let mut reader = csv::Reader::from_reader(output.as_bytes());
    let row: std::collections::HashMap<String, String> =
        reader.deserialize().next().unwrap().unwrap();
    let cells =
        ["gpu_total_ns", "peak_bytes", "host_total_ns", "untimed"].map(|it| row[it].as_str());
    assert_eq!(cells, ["", "", "99000000", "1"]);
}

#[apply(case)]
fn a_folder_is_searched_in_order_and_what_is_no_report_is_skipped() {
    let (desk, one) = (Desk::new(), report(&[gpu_row("step", &[MS])]));
    desk.save("job/b/deep/1.json", &one).save("job/a.json", &one).write("job/z.txt", "notes");
    desk.write("job/c.json", "{}").write("job/b/cut.json", "{\"format\":");
    symlink("..", desk.path("job/loop")).unwrap();
    symlink("a.json", desk.path("job/same.json")).unwrap();
    assert!(Command::new("mkfifo").arg(desk.path("job/pipe")).status().unwrap().success());

    assert_eq!(desk.json("job")["functions"][0]["calls"], 2);
    let stderr = desk.call(&["show", "job"]).stderr;
    let named = stderr.split([' ', ':']).filter_map(|word| word.strip_prefix("job/"));
    assert_eq!(
        Vec::from_iter(named),
        ["b/cut.json", "c.json", "loop", "pipe", "same.json", "z.txt"]
    );
    std::fs::create_dir(desk.path("empty")).unwrap();
    desk.refuses("show empty", &["empty: no reports"]);
}

#[apply(case)]
fn the_draft_of_a_killed_process_is_not_counted() {
    let one = report(&[gpu_row("step", &[MS])]);
    let desk = Desk::new();
    desk.save("job/a.json", &one).save("job/.gpu-timed-a1B2c3.tmp", &one);
    assert_eq!(desk.json("job")["functions"][0]["calls"], 1);
}

#[apply(case)]
fn a_usage_error_is_one_line() {
    let desk = desk();
    desk.refuses("show", &["PATH"]);
    desk.refuses("show a.json --format xml", &["xml", "table, tree, md, csv, json, html"]);
    desk.refuses("diff a.json a.json --fail-above -3", &["--fail-above", "0 or more"]);
    desk.refuses("clean --older-than soon", &["--older-than", "soon"]);
    desk.refuses("shwo", &["shwo"]);
}

#[apply(case)]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let desk = desk();
    let output = desk.command(&["show", "a.json"]).stdout(writer).stderr(Stdio::piped()).output();
    let printed = Printed::from(output.unwrap());
    assert_eq!((printed.code, printed.stderr.as_str()), (Some(0), ""));
}
