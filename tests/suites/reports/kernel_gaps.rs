//! The kernels mode's report, where records or whole runs lack kernels, and where names look alike.

use std::collections::BTreeSet;

use gpu_timed_tests::{apply, case};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of, unwrapped};
use crate::generated::for_all;
use crate::made_up::{Edit, MS, gpu_row, launching, report, traced};

fn saturated(kernel_ms: u64) -> Value {
    traced(&[launching(gpu_row("step", &[10 * MS; 100]), 1_000, kernel_ms * MS)])
}

#[apply(case)]
fn with_more_than_a_few_records_missing_nothing_is_concluded_or_compared() {
    let desk = Desk::new();
    desk.save("new.json", &saturated(1_000));
    for (unrecorded, is_whole) in [
        (json!({ "missing": 3 }), true),
        (json!({ "missing": 400 }), false),
        (json!({ "late": 400 }), false),
        (json!({ "has_failed": true }), false),
    ] {
        desk.save("base.json", &saturated(200).with(json!({ "unrecorded": unrecorded })));
        assert_eq!(desk.stdout("show base.json").contains("busy"), is_whole, "{unrecorded}");
        let printed = desk.call(&["diff", "base.json", "new.json"]);
        assert_eq!(printed.code, Some(is_whole.into()), "{printed:?}");
        assert_eq!(printed.stdout.contains("Kernel time is not compared"), !is_whole);
    }
}

#[apply(case)]
fn a_row_of_which_too_few_calls_were_timed_is_not_said_to_be_busy() {
    let mut sampled = saturated(1_000);
    let row = &mut sampled["functions"][0];
    row["gpu"]["count"] = json!(2);
    row["untimed"] = json!({ "sampled_out": 998 });
    let text = Desk::new().save("sampled.json", &sampled).stdout("show sampled.json");
    assert!(text.contains("±?") && !text.contains("busy"), "{text}");
}

#[apply(case)]
fn a_plain_run_in_a_merge_leaves_the_kernel_figures_as_they_are() {
    let desk = Desk::new();
    desk.save("mixed/traced.json", &saturated(1_000)).save("traced.json", &saturated(1_000));
    desk.save(
        "mixed/plain.json",
        &report(&[gpu_row("step", &[10 * MS; 100])]).with(json!({ "process": { "pid": 8 } })),
    );
    desk.save("again.json", &desk.json("mixed"));
    for paths in ["mixed", "again.json traced.json"] {
        let text = desk.stdout(&format!("show {paths}"));
        assert_eq!(lines_of(&text, "step")[0][6], "100%", "{text}");
        assert!(
            unwrapped(&text).contains("Only 1 of the 2 processes ran in the kernels mode"),
            "{text}"
        );
    }
    for by in ["mean", "total"] {
        let printed = desk.stdout(&format!("diff mixed traced.json --by {by}"));
        assert!(lines_of(&printed, "step")[0].contains(&"0.0%"), "{printed}");
    }
}

/// The first cell of each line of the table of kernels.
fn shown(names: &[String]) -> Vec<String> {
    let kernel = |name: &String| json!({ "name": name, "function": 0, "count": 1, "total_ns": MS });
    let text =
        saturated(1).with(json!({ "kernels": Value::from_iter(names.iter().map(kernel)) })).text();
    let lines =
        text.lines().skip_while(|line| !line.starts_with("kernel  ")).skip(2).take(names.len());
    lines.map(|line| line.split("  ").next().unwrap().to_owned()).collect()
}

#[apply(case)]
fn shortened_names_show_where_they_differ() {
    assert_eq!(
        shown(&["scale(float*)", "scale(double*)"].map(str::to_owned)),
        ["scale(float*)", "scale(double*)"]
    );
    let gemm = |stages: u32| {
        format!(
            "void cutlass::Kernel<{}Stages<{stages}>, true>(Params)",
            "Shape<128, 64>, ".repeat(9)
        )
    };
    for (name, stages) in shown(&[3, 4, 5].map(gemm)).iter().zip(["…3", "…4", "…5"]) {
        assert!(name.starts_with("cutlass::Kernel<") && name.ends_with(stages), "{name}");
    }
}

#[apply(case)]
fn names_that_differ_anywhere_stay_distinct_and_short() {
    let argument = prop::sample::select(vec![
        "8",
        "18",
        "a_rather_long_type_name<half>",
        "a_rather_long_type_name<half>*",
    ]);
    let name = prop::collection::vec(argument, 0..9).prop_map(|arguments| {
        format!("void {}<{}>(int)", "prefix::".repeat(6), arguments.join(", "))
    });
    for_all(50, prop::collection::btree_set(name, 1..40), |names| {
        let shown = shown(&Vec::from_iter(names.iter().cloned()));
        assert_eq!(BTreeSet::from_iter(&shown).len(), names.len(), "{shown:#?}");
        assert!(shown.iter().all(|name| name.chars().count() <= 56), "{shown:#?}");
    });
}
