//! The text that a program prints at exit.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::desk::lines_of;
use crate::made_up::{Edit, MIB, MS, US, gpu_row, host_row, memory, nested, report};

fn with_self(row: Value, self_ns: u64) -> Value {
    row.with(json!({ "gpu": { "self_ns": self_ns } }))
}

fn sampled(row: Value, sampled_out: u64) -> Value {
    let calls = row["calls"].as_u64().unwrap() + sampled_out;
    row.with(json!({ "calls": calls, "untimed": { "sampled_out": sampled_out } }))
}

#[apply(case)]
fn the_table_the_tree_and_the_peak_read_as_designed() {
    let step = with_self(gpu_row("app::step", &[5 * MS; 2]), 2 * MS);
    let step = step.with(json!({ "label": "decode", "calls": 3, "untimed": { "warmup": 1 } }));
    let never = json!({ "calls": 0, "gpu": null, "host": null, "untimed": null });
    let text = nested(&[
        (None, step.with(memory("pool", 96 * MIB, 64 * MIB))),
        (Some(0), gpu_row("app::norm", &[500 * US; 4]).with(memory("pool", 96 * MIB, 512))),
        (Some(0), gpu_row("app::gemm", &[3 * MS; 2]).with(json!({ "flops_per_s": 82.6e12 }))),
        (None, host_row("app::load", &[2 * US])),
        (None, gpu_row("app::never", &[1]).with(never).with(json!({ "untimed": {} }))),
    ])
    .with(json!({ "notes": [{ "kind": "any", "text": "A note." }] }))
    .text();
    assert_eq!(text, include_str!("../../fixtures/table.txt"), "\n{text}");
}

#[apply(case)]
fn without_gpu_time_the_table_says_that_these_are_host_times() {
    let text = report(&[host_row("quick", &[MS]), host_row("slow", &[3 * MS])]).text();
    assert!(text.contains("these are host times"), "{text}");
    let headings = ["function", "calls", "host total", "share", "self", "mean", "p95"];
    assert_eq!(lines_of(&text, "function"), [headings]);
    assert_eq!(lines_of(&text, "slow")[0][..4], ["slow", "1", "3.00 ms", "75.0%"]);
    assert!(text.find("slow") < text.find("quick") && !text.contains("Call tree"), "{text}");
}

#[apply(case)]
fn a_sampled_row_is_scaled_so_that_shares_compare() {
    let text = report(&[sampled(gpu_row("some", &[MS; 10]), 70), gpu_row("all", &[MS; 20])]).text();
    assert_eq!(lines_of(&text, "some")[0][..6], ["some", "~", "80", "70", "80.0 ms", "80.0%"]);
    assert_eq!(lines_of(&text, "all")[0][..5], ["all", "20", "-", "20.0 ms", "20.0%"]);
    assert!(text.contains("\n~ sampled: ") && text.contains("70 sampled_out"), "{text}");
}

#[apply(case)]
fn a_sampled_childs_untimed_calls_are_not_its_parents_self_time() {
    let parent = with_self(gpu_row("parent", &[100 * MS]), 90 * MS);
    let text =
        nested(&[(None, parent), (Some(0), sampled(gpu_row("child", &[MS; 10]), 70))]).text();
    assert_eq!(lines_of(&text, "parent")[0][1..7], ["~", "1", "-", "100 ms", "100.0%", "20.0 ms"]);
    assert_eq!(lines_of(&text, "child")[0][4..6], ["80.0 ms", "80.0%"]);
}

#[apply(case)]
fn each_mark_is_explained_once() {
    let guessed = gpu_row("guess", &[MS]).with(json!({ "stream": "guessed" }));
    let overlapped = gpu_row("overlap", &[MS]).with(memory("device", MIB, MIB));
    let text = report(&[
        guessed,
        overlapped.with(json!({ "device": 1, "memory": { "overlapped": true } })),
        gpu_row("idle", &[US + 50]),
    ])
    .with(json!({ "notes": [{ "kind": "guessed_stream", "text": "Name the stream." }] }))
    .text();
    let start = |name: &str| lines_of(&text, name)[0][1..3].to_vec();
    assert_eq!(["guess", "overlap", "idle"].map(start), [["?", "0"], ["&", "1"], ["^", "0"]]);
    assert!(lines_of(&text, "overlap")[0].ends_with(&["≥1.00 MiB"; 2]), "{text}");
    for legend in ["Name the stream.", "\n? ", "\n& overlapped", "\n^ follows host", "\n≥ lower"]
    {
        assert_eq!(text.matches(legend).count(), 1, "{legend}: {text}");
    }
}

#[apply(case)]
fn the_fullest_table_keeps_within_120_columns_and_keeps_its_rates() {
    let rates = json!({ "flops_per_s": 1.5e12, "bytes_per_s": 9e11, "stream": "guessed" });
    let names =
        ["a::b::".repeat(40) + "tail", "注意力".repeat(40), "👩‍🔬❤️".repeat(50), "x".repeat(500)];
    let row = |(depth, name): (usize, &String)| {
        let row = sampled(gpu_row(name, &[MS]), 999_999_000).with(rates.clone());
        let row = row.with(memory("device", u64::MAX, u64::MAX));
        (
            depth.checked_sub(1),
            row.with(json!({ "label": name, "device": u32::MAX - depth as u32 })),
        )
    };
    let rows = Vec::from_iter(names.iter().cycle().take(30).enumerate().map(row));
    let notes = json!([{ "kind": "long", "text": "word ".repeat(99) + &names[1] }]);
    let text =
        nested(&rows).with(json!({ "notes": notes, "process": { "program": names[1] } })).text();
    assert!(text.lines().all(|line| line.width() <= 120), "{text}");
    assert!(text.contains("::tail") && text.matches("word").count() == 99, "{text}");
    assert_eq!(lines_of(&text, "function")[1], ["function", "TFLOP/s", "GB/s"]);
    assert!(text.contains(" 1.50   900\n"), "{text}");
}

#[apply(case)]
fn rows_that_would_look_alike_are_told_apart() {
    let long = |start: &str| gpu_row(&format!("{start}::{}", "x".repeat(200)), &[MS]);
    let twin = |line: u32| gpu_row("twin", &[MS]).with(json!({ "line": line }));
    let text = report(&[long("first"), long("second"), twin(10), twin(20)]).text();
    for part in ["first::", "second::", "twin (main.rs:10)", "twin (main.rs:20)"] {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[apply(case)]
fn a_large_tree_is_cut_to_its_longest_paths() {
    let leaves = (1..=100).map(|at| (Some(0), gpu_row(&format!("leaf{at}"), &[at * MS])));
    let text =
        nested(&Vec::from_iter([(None, host_row("root", &[MS]))].into_iter().chain(leaves))).text();
    assert!(text.contains("the longest 40 of 101 paths"), "{text}");
    assert_eq!(lines_of(&text, "├─").len(), 38);
    assert_eq!(lines_of(&text, "└─")[0][0], "└─ leaf62");
}

#[apply(case)]
fn work_that_a_caller_waits_for_on_another_stream_counts_once() {
    let row =
        |name: &str, ms: u64, self_ms: u64| with_self(gpu_row(name, &[ms * MS]), self_ms * MS);
    let headline = |rows: &[(Option<usize>, Value)]| {
        let text = nested(rows).text();
        format!("{}, {}", lines_of(&text, "GPU time")[0][0], lines_of(&text, "root")[0][3])
    };
    let side = (Some(0), row("side", 100, 100));
    assert_eq!(
        headline(&[(None, row("root", 100, 100)), side.clone()]),
        "GPU time: 100 ms in spans, 100.0%"
    );
    // The wait has a span of its own, on the caller's stream.
    let joined = [(None, row("root", 120, 20)), side.clone(), (Some(0), row("join", 100, 100))];
    assert_eq!(headline(&joined), "GPU time: 120 ms in spans, 100.0%");
    // Work on two side streams is twice as much work, and so is that of two roots.
    let forked = [(None, row("root", 100, 100)), side, (Some(0), row("other", 100, 100))];
    assert_eq!(headline(&forked), "GPU time: 200 ms in spans, 50.0%");
    assert_eq!(
        headline(&[(None, row("root", 100, 100)), (None, row("other", 100, 100))]),
        "GPU time: 200 ms in spans, 50.0%"
    );
}

#[apply(case)]
fn a_reason_that_has_a_note_is_said_once() {
    let untimed = json!({ "calls": 8, "untimed": { "captured": 4, "warmup": 3 } });
    let note = json!({ "notes": [{ "kind": "captured", "text": "4 calls were captured." }] });
    let text = report(&[gpu_row("a", &[MS]).with(untimed)]).with(note).text();
    assert!(text.matches("captured").count() == 1 && text.contains("3 warmup"), "{text}");
}
