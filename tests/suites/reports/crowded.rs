//! Reports of hundreds of rows: labels rolled up, the rest cut, and shared modules left out.

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Scenario, apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of};
use crate::jobs::job_of;
use crate::made_up::{Edit, MIB, MS, US, gpu_row, memory, nested, report};

/// A step of layers of ten functions, of which `attention` takes 28%.
pub fn layers(count: u64) -> Value {
    let row =
        |name: &str, us: u64| gpu_row(&format!("engine::models::llama::{name}"), &[us * US; 4]);
    let mut rows =
        vec![(None, row("step", 1_000 * count).with(json!({ "gpu": { "self_ns": 0 } })))];
    for layer in 0..count {
        let others = (1..10).map(|at| row(&format!("part_{at}"), 80));
        for row in [row("attention", 280)].into_iter().chain(others) {
            rows.push((Some(0), row.with(json!({ "label": layer.to_string() }))));
        }
    }
    nested(&rows)
}

/// 32 layers of ten labelled functions, inside a step that has two labels.
fn engine() {
    macro_rules! layer {
        ($gpu:ident, $layer:ident: $($name:literal $us:literal)*) => {$({
            let _span = span!(concat!("engine::models::llama::", $name), label = $layer);
            $gpu.spin_us($us);
        })*};
    }
    let gpu = Gpu::new();
    for phase in ["prefill", "decode"] {
        let hold = gpu.hold();
        {
            let _step = span!("engine::models::llama::step", stream = gpu.stream, label = phase);
            let _buffer = gpu.alloc_mib(4);
            for layer in 0..32 {
                layer!(gpu, layer: "attention" 280 "q" 80 "k" 80 "v" 80 "o" 80);
                layer!(gpu, layer: "gate" 80 "up" 80 "down" 80 "norm" 80 "rope" 80);
            }
        }
        drop(hold);
        gpu.synchronize();
    }
}

#[track_caller]
fn assert_fits_a_screen(text: &str) {
    assert!(text.lines().count() <= 50, "{text}");
    assert_eq!(
        lines_of(text, "attention")[0][..4],
        ["attention (32 labels)", "64", "17.9 ms", "28.0%"]
    );
    assert_eq!(lines_of(text, "attention").len(), 1);
    assert!(text.contains("step [prefill]") && text.contains("GPU_TIMED_TOP=all"), "{text}");
}

#[apply(case)]
fn run_fits_three_hundred_rows_on_a_screen() {
    let outcome = job_of(engine, &[], &[]).run();
    assert_fits_a_screen(&outcome.stdout);
    outcome.figure(format!("322 rows in {} lines", outcome.stdout.lines().count()));
    let all = job_of(engine, &[], &[]).env("GPU_TIMED_TOP", " ALL ").run();
    let table = all.stdout.split("\n\n").find(|part| part.starts_with("GPU time")).unwrap();
    assert_eq!(table.matches("attention [").count(), 32, "{table}");
}

#[apply(case)]
fn the_table_at_exit_fits_a_screen_and_a_file_is_never_cut() {
    let outcome = Scenario::new(engine).simulated().env("GPU_TIMED_OUTPUT", "stderr,a.txt").run();
    assert_fits_a_screen(&outcome.stderr);
    outcome.figure(format!("322 rows in {} lines", outcome.stderr.lines().count()));
    assert!(outcome.file("a.txt").lines().count() > 322);
}

#[apply(case)]
fn the_variables_sort_and_cut_the_table_at_exit() {
    let scenario =
        Scenario::new(engine).simulated().env("GPU_TIMED_SORT", "Self").env("GPU_TIMED_TOP", "1");
    let text = scenario.run().stderr.replace("engine::models::llama::", "");
    assert_eq!(lines_of(&text, "attention")[0][..2], ["attention (32 labels)", "64"]);
    assert_eq!(lines_of(&text, "(10 more")[0][..2], ["(10 more rows)", "578"]);
}

#[apply(case)]
fn fifty_lines_hold_a_table_of_unlabelled_rows_too() {
    let leaves = (1..=300).map(|at| {
        (Some(0), gpu_row(&format!("leaf{at}"), &[at * US]).with(memory("pool", MIB, MIB)))
    });
    let root = (None, gpu_row("root", &[50 * MS]).with(json!({ "gpu": { "self_ns": 0 } })));
    let text = Desk::new().screen(&nested(&Vec::from_iter([root].into_iter().chain(leaves))));
    assert!((45..=50).contains(&text.lines().count()) && text.contains(" more rows) "), "{text}");
}

#[apply(case)]
fn the_rows_that_do_not_fit_become_one_that_counts_nested_calls_once() {
    let outer = gpu_row("outer", &[30 * MS]).with(json!({ "gpu": { "self_ns": 20 * MS } }));
    let rows =
        [(None, gpu_row("big", &[70 * MS])), (None, outer), (Some(1), gpu_row("inner", &[MS; 10]))];
    let text = Desk::new().save("a.json", &nested(&rows)).stdout("show a.json --top 1");
    assert_eq!(
        lines_of(&text, "(2 more")[0][..5],
        ["(2 more rows)", "11", "30.0 ms", "30.0%", "30.0 ms"]
    );
}

#[apply(case)]
fn merge_labels_gives_each_site_one_row_in_every_format() {
    let desk = Desk::new();
    desk.save("job/0.json", &layers(32).on_rank(0)).save("job/1.json", &layers(32).on_rank(1));
    let text = desk.stdout("show job --merge-labels").replace("engine::models::llama::", "");
    assert_eq!(
        lines_of(&text, "attention")[0][..4],
        ["attention (32 labels)", "256", "71.7 ms", "28.0%"]
    );
    assert_eq!(desk.stdout("show job --merge-labels --format csv").lines().count(), 12);
    let json = desk.json("job --merge-labels");
    let expected =
        json!({ "label": null, "merged_labels": 32, "gpu": { "count": 256, "max_ns": 280 * US } });
    assert_eq!(json["functions"][0].clone().with(expected), json["functions"][0]);
    assert_eq!(json["functions"][0]["by_process"][1]["gpu_ns"], 32 * 4 * 280 * US);
    assert_eq!(json["tree"].as_array().unwrap().len(), 11);
}

#[apply(case)]
fn a_site_inside_itself_under_another_label_counts_once() {
    let level = |label: &str, ms: u64, self_ms: u64| {
        gpu_row("walk", &[ms * MS])
            .with(json!({ "label": label, "gpu": { "self_ns": self_ms * MS } }))
    };
    let rows = [
        (None, level("0", 10, 1)),
        (Some(0), level("1", 9, 1)),
        (Some(1), gpu_row("leaf", &[8 * MS])),
        (None, level("2", 5, 5)),
    ];
    let json = Desk::new().save("a.json", &nested(&rows)).json("a.json --merge-labels");
    let gpu = &json["functions"][0]["gpu"];
    assert_eq!([&gpu["total_ns"], &gpu["self_ns"], &gpu["sum_ns"]], [15 * MS, 7 * MS, 24 * MS]);
}

#[apply(case)]
fn shared_modules_go_before_a_column_does() {
    let text = |names: &[&str]| {
        let row = |name: &&str| gpu_row(name, &[MS]).with(memory("pool", MIB, MIB));
        report(&Vec::from_iter(names.iter().map(row))).text()
    };
    let [attention, mlp] =
        ["Attention", "Mlp"].map(|it| format!("engine::models::llama::{it}::forward"));
    let short = text(&[&attention, &mlp, "app::main", "load"]);
    assert!(
        short.contains("names are in engine::models::llama\n") && short.contains(" p95 "),
        "{short}"
    );
    for name in ["Attention::forward ", "Mlp::forward ", "app::main ", "load "] {
        assert_eq!(lines_of(&short, name).len(), 1, "{name}: {short}");
    }
    assert!(text(&["app::a", "app::b"]).contains("\napp::a "), "names that fit stay whole");
    assert!(!text(&[&attention, &mlp, "Mlp::forward"]).contains("names are in"));
}

#[apply(case)]
fn top_counts_the_paths_that_a_filter_keeps_and_not_their_callers() {
    let names = ["main", "generate", "step", "layer", "attn"].into_iter().enumerate();
    let rows =
        Vec::from_iter(names.map(|(depth, name)| (depth.checked_sub(1), gpu_row(name, &[MS]))));
    let text =
        Desk::new().save("a.json", &nested(&rows)).stdout("show a.json --filter attn --top 3");
    assert!(text.contains("└─ attn") && text.contains("\nmain"), "{text}");
}

#[apply(case)]
fn the_page_shows_memory_over_time_where_a_timeline_was_kept() {
    let program = || {
        let gpu = Gpu::new();
        for mib in [8, 64, 16] {
            let _span = span!("step", stream = gpu.stream);
            let _buffer = gpu.alloc_mib(mib);
            drop(span!("inner"));
        }
    };
    let page = |outputs: &str| {
        Scenario::new(program).simulated().env("GPU_TIMED_OUTPUT", outputs).run().file("a.html")
    };
    assert!(page("a.html,a.trace.json").contains("Device 0<small>up to 64.0 MiB of 24.0 GiB"));
    assert!(!page("a.html").contains("Memory over time"));
}

#[apply(case)]
fn the_page_has_no_memory_charts_for_a_program_that_allocates_nothing() {
    let program = || drop(span!("step", stream = Gpu::new().stream));
    let scenario =
        Scenario::new(program).simulated().env("GPU_TIMED_OUTPUT", "a.html,a.trace.json");
    let page = scenario.run().file("a.html");
    assert!(page.contains("GPU total") && !page.contains("<h2>Memory"));
}
