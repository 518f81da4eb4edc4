//! Names that look like code stay text, and figures that make no sense do no harm.

use gpu_timed_tests::{apply, case};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::desk::Desk;
use crate::made_up::{Edit, MIB, MS, account, estimated_row, gpu_row, memory, nested, report};
use crate::reading::VERSION_1;

pub const NAMES: [&str; 12] = [
    "=SUM(A1:A9)",
    " +1",
    "-2;@cmd",
    "</script><script>document.title='hacked'</script>",
    "\"><img src=x onerror=\"document.title='hacked'\">",
    "a|b\\|c\\",
    "`tick` **bold** _it_ ~~out~~ &amp;",
    "[link](http://example.invalid) ![i](x)",
    "line\nbreak\r\ttab",
    "\u{1b}[31mred\u{1b}]0;title\u{7}",
    "\u{9b}2J\u{7f}",
    "\u{202e}desrever\u{2028}",
];

/// Every text in it is one of [`NAMES`].
pub fn hostile_report() -> Value {
    let row = |(at, name): (usize, &&str)| {
        let row = gpu_row(name, &[(20 - at as u64) * MS]).with(memory(name, MIB, MIB));
        (
            at.checked_sub(1),
            row.with(json!({ "label": name, "file": name, "untimed": { *name: 1 } })),
        )
    };
    let all = NAMES.concat();
    nested(&Vec::from_iter(NAMES.iter().enumerate().map(row))).with(json!({
        "process": { "program": all },
        "machine": { "host": all, "driver": all, "devices": [{ "name": all }] },
        "notes": NAMES.map(|name| json!({ "kind": name, "text": name })),
        "gpus": [account([9, 0, 9, 0, 0], &[0, 0, 0, 4, 3, 0, 0, 0, 0, 2])],
        "memory": [{
            "in_use_bytes": MIB, "peak_bytes": MIB, "device_bytes": 9_000 * MIB,
            "holders": ([3, 4, 9].map(|it| json!({ "function": it, "held_bytes": 1, "held_at_peak_bytes": 1 }))),
            "growing": ([3, 4, 9].map(|it| json!({ "function": it, "step": it, "calls": 9, "bytes": 1 }))),
        }],
    }))
}

fn hostile_desk() -> Desk {
    let desk = Desk::new();
    desk.save("a.json", &hostile_report()).save("b.json", &hostile_report().on_rank(1));
    desk.save(
        "other.json",
        &report(&[]).with(json!({ "machine": { "devices": [{ "name": "G" }] } })),
    );
    desk
}

fn is_unprintable(character: char) -> bool {
    (character.is_control() && character != '\n') || "\u{202e}\u{2028}".contains(character)
}

fn spelled_out(name: &str) -> String {
    let spell = |it: char| {
        if it == '\n' || is_unprintable(it) { it.escape_default().to_string() } else { it.into() }
    };
    name.chars().map(spell).collect()
}

#[apply(case)]
fn no_output_holds_an_escape_code() {
    let desk = hostile_desk();
    let shows = ["table", "tree", "md", "csv", "json", "html", "prom"]
        .map(|it| format!("show a.json b.json --format {it}"));
    let diffs =
        ["diff a.json b.json", "diff a.json other.json", "diff other.json a.json --format md"];
    for line in shows.iter().map(String::as_str).chain(diffs) {
        let printed = desk.call(&Vec::from_iter(line.split(' ')));
        assert_eq!(printed.code, Some(if line.contains("other") { 2 } else { 0 }), "{line}");
        let output = printed.stdout + &printed.stderr;
        assert!(output.contains("31mred") && !output.contains(is_unprintable), "{line}: {output}");
    }
    desk.refuses("show \u{1b}[2J\n.json", &["\\u{1b}[2J\\n.json"]);
    let names = desk.json("a.json")["functions"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(names.iter().map(|row| row["name"].clone())), NAMES);
}

#[apply(case)]
fn no_csv_cell_is_a_formula() {
    let output = hostile_desk().stdout("show a.json --format csv");
    let mut reader = csv::Reader::from_reader(output.as_bytes());
    let rows = Vec::from_iter(reader.records().map(Result::unwrap));
    let names = Vec::from_iter(rows.iter().map(|row| &row[0]));
    assert_eq!(names[..3], ["'=SUM(A1:A9)", "' +1", "'-2;'@cmd"]);
    assert_eq!(names[3..], Vec::from_iter(NAMES[3..].iter().copied().map(spelled_out)));
    for cell in rows.iter().flatten().filter(|cell| cell.parse::<f64>().is_err()) {
        assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']), "{cell}");
    }
}

#[apply(case)]
fn markdown_shows_every_name_whole_in_its_own_cell() {
    let desk = hostile_desk();
    for line in ["show a.json --format md", "diff a.json b.json --format md"] {
        let output = desk.stdout(line);
        let (mut cells, mut text) = (Vec::new(), String::new());
        for event in
            Parser::new_ext(&output, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
        {
            match event {
                Event::Start(Tag::TableCell) => text.clear(),
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::End(TagEnd::TableCell) => cells.push(text.clone()),
                Event::Html(_) | Event::InlineHtml(_) => panic!("markup in {output}"),
                Event::Start(
                    Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis | Tag::Strikethrough,
                ) => {
                    panic!("markup in {output}")
                }
                _ => {}
            }
        }
        for name in NAMES.map(spelled_out) {
            assert!(cells.contains(&format!("{name} [{name}]")), "{name}: {output}");
        }
    }
}

#[apply(case)]
fn html_holds_no_markup_from_a_name() {
    let page = hostile_desk().stdout("show a.json b.json --format html");
    assert_eq!(
        ["<script", "</script", "<img", "onerror=\""].map(|it| page.matches(it).count()),
        [1, 1, 0, 0]
    );
    assert!(page.contains("&lt;/script&gt;&lt;script&gt;document.title=&#39;hacked&#39;"));
}

#[apply(case)]
fn a_broken_tree_is_refused_by_the_command_and_survived_by_display() {
    let desk = Desk::new();
    for (tree, field) in [
        (json!([{ "function": 9, "calls": 1 }]), "\"function\""),
        (json!([{ "function": 0, "parent": u64::MAX, "calls": 1 }]), "\"parent\""),
        (json!([{ "function": 0, "parent": 1 }, { "function": 0, "parent": 0 }]), "cycle"),
    ] {
        let broken = report(&[gpu_row("step", &[MS])]).with(json!({ "tree": tree }));
        desk.save("broken.json", &broken).refuses("show broken.json", &["broken.json", field]);
        assert!(broken.text().contains("step"));
    }
}

#[apply(case)]
fn a_very_deep_tree_overflows_no_stack() {
    let node = |at: u64| json!({ "function": 0, "parent": at.checked_sub(1), "calls": 1, "gpu_total_ns": 5, "peak_bytes": 1 });
    let deep = report(&[gpu_row("step", &[MS])])
        .with(json!({ "tree": Vec::from_iter((0..30_000).map(node)) }));
    let desk = Desk::new();
    desk.save("a.json", &deep).save("b.json", &deep);
    let text = desk.stdout("show a.json b.json");
    assert!(text.contains("40 of 30,000 paths") && text.contains("(29992 more)"), "{text}");
    assert!(desk.stdout("show a.json --format html").contains("the shortest 25,000 paths"));
}

/// Each figure in `value`, with the largest that its field can hold.
fn numbers_in<'a>(field: &str, value: &'a mut Value) -> Vec<(&'a mut Value, u64)> {
    let largest = match field {
        // A bad index or version is refused before any arithmetic.
        "version" | "function" | "parent" | "process" | "step" | "path" if value.is_number() => {
            return vec![];
        }
        "pid" | "rank" | "line" | "device" | "index" | "compute_capability" | "grid" => {
            u32::MAX.into()
        }
        "retained_bytes" => i64::MAX as u64,
        _ => u64::MAX,
    };
    match value {
        Value::Array(items) => {
            if field.ends_with("histogram") && items.first().is_some_and(Value::is_number) {
                return items.iter_mut().zip([u16::MAX.into(), u64::MAX]).collect();
            }
            items.iter_mut().flat_map(|it| numbers_in(field, it)).collect()
        }
        Value::Object(fields) => {
            fields.iter_mut().flat_map(|(key, it)| numbers_in(key, it)).collect()
        }
        Value::Number(_) => vec![(value, largest)],
        _ => vec![],
    }
}

/// A report with every list of the kernels mode, and every figure that the table leaves out.
fn fullest() -> Value {
    let left_out =
        json!({ "startup_ns": 9, "overhead_ns": 9, "self_startup_ns": 1, "self_overhead_ns": 1 });
    let work = json!({ "kernels": 1, "kernel_ns": 1, "launch_ns": 1, "load_ns": 1, "d2h_ns": 1, "syncs": 1 });
    let row = estimated_row("step", &[(MS, 2); 12], 0.1).with(memory("pool", MIB, MIB)).with(json!({
        "gpu": left_out.clone().with(json!({ "startup_histogram": [[900, 1]] })), "host": left_out,
        "launched": work, "self_launched": work, "busy_ns": 1, "replays": 1, "launched_bytes": 1.0,
        "traced": { "calls": 1, "elapsed_ns": 1, "host_ns": 9 },
    }));
    let labelled =
        |at: usize| (at.checked_sub(1), row.clone().with(json!({ "label": at.to_string() })));
    let level = json!({ "in_use_bytes": 3, "reserved_bytes": 4, "device_bytes": 9, "graph_bytes": 1, "mapped_bytes": 1 });
    let growing = [json!(0), json!(null)]
        .map(|it| json!({ "function": it, "step": 0, "calls": 9, "bytes": 9 }));
    let mut report = nested(&Vec::from_iter((0..6).map(labelled))).with(json!({
        "process": { "traced_ns": 1, "streams_ns": 1 },
        "gpus": ([0, 1].map(|it| account([9; 5], &[1]).with(json!({ "device": it, "behind_ns": 1 })))),
        "kernels": [{ "function": 0, "count": 1, "total_ns": 1, "max_ns": 1, "grid": [1, 1, 1], "histogram": [[1, 1]] }],
        "memory": [level.clone().with(json!({ "at_peak": level, "growing": growing }))],
        "failed_allocations": [level.with(json!({ "path": [0], "bytes": 1, "count": 2 }))],
        "open_calls": [{ "path": [0], "count": 2 }, { "path": [0, 1], "count": 2 }],
    }));
    let shared = json!({ "gpu_left_out": left_out, "gpu_shared_ns": 1, "gpu_overlap_ns": 1, "retained_bytes": 1 });
    report["tree"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| *it = it.take().with(shared.clone()));
    report
}

#[apply(case)]
fn absurd_figures_cause_no_panic() {
    survives_absurd_figures(VERSION_1);
}

#[apply(case)]
fn absurd_figures_in_the_accounts_cause_no_panic() {
    survives_absurd_figures(&fullest().to_string());
}

fn survives_absurd_figures(good: &str) {
    let desk = Desk::new();
    let valid = desk.write("good.json", good).write("copy.json", good).json("good.json copy.json");
    let figure =
        prop::sample::select(vec![0, 1, 65_535, u64::from(u32::MAX), i64::MAX as u64, u64::MAX]);
    let edits = prop::collection::vec((any::<prop::sample::Index>(), figure), 1..900);
    let config = Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(edits, any::<bool>()), |(edits, is_merged)| {
        let mut report = if is_merged { valid.clone() } else { serde_json::from_str(good)? };
        let mut numbers = numbers_in("", &mut report);
        for (index, figure) in edits {
            let (number, largest) = index.get_mut(&mut numbers);
            **number = figure.min(*largest).into();
        }
        prop_assert!(report.text().lines().all(|line| line.width() <= 120), "{}", report.text());
        let original: gpu_timed::Report = serde_json::from_str(good)?;
        prop_assert!(!report.parsed().since(&original).to_string().is_empty());
        desk.save("a.json", &report).save("b.json", &report);
        for format in ["table", "csv", "html", "prom", "table --merge-labels --top 2"] {
            desk.stdout(&format!("show a.json --format {format}"));
            desk.stdout(&format!("show a.json b.json good.json --format {format}"));
        }
        desk.stdout("diff a.json b.json");
        prop_assert!(matches!(desk.call(&["diff", "a.json", "good.json"]).code, Some(0 | 1)));
        Ok(())
    });
    outcome.unwrap();
}
