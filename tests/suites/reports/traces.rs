//! Reports of a run of which only a part was traced.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, assert_omits, assert_says, lines_of};
use crate::made_up::{Edit, MS, account, gpu_row, launching, report, times};

/// A server after this many steps of 10 ms, of which some were traced. Each has 8 kernels of 1 ms.
fn server(steps: u64, traced: Option<u64>) -> Value {
    let durations = vec![10 * MS; steps as usize];
    let row = gpu_row("step", &durations).with(json!({ "host": times(&durations) }));
    let process = json!({ "wall_ns": steps * 10 * MS, "traced_ns": traced.map(|it| it * 10 * MS) });
    let calls @ 1.. = traced.unwrap_or(steps) else {
        return report(&[row]).with(json!({ "process": process }));
    };
    let (ns, kernel_ns) = (calls * 10 * MS, calls * 8 * MS);
    let row = launching(row, 8 * calls, kernel_ns).with(json!({
        "traced": traced.map(|_| json!({ "calls": calls, "elapsed_ns": ns, "host_ns": ns })),
        "launched": { "launch_ns": ns / 4 }, "self_launched": { "launch_ns": ns / 4 },
        "launched_flops": calls as f64 * 8e9,
    }));
    let kernel =
        json!({ "name": "gemm", "function": 0, "count": 8 * calls, "total_ns": kernel_ns });
    let gpu = account([8 * calls, 0, 2 * calls, 0, 0], &[2 * calls]);
    report(&[row]).with(json!({ "process": process, "kernels": [kernel], "gpus": [gpu] }))
}

const AS_TRACED: [&str; 2] = [
    "computing 80%, waiting for the host 20%",
    "launches of 1.00 ms, 8 a call; its host time is 25% launching, 75% own code",
];

#[apply(case)]
fn traced_figures_are_set_against_the_traced_part_which_the_text_names() {
    let desk = Desk::new();
    desk.save("0.json", &server(6_000, Some(200)).on_rank(0));
    let text = desk.stdout("show 0.json");
    assert_says(&text, &AS_TRACED);
    assert_says(&text, &["Traced: 2.00 s of the 60.0 s.", "GPU 0, over 2.00 s"]);
    assert_eq!(
        lines_of(&text, "step")[0][1..],
        ["6,000", "200", "1.60 s", "100.0%", "1.60 s", "1,600", "80%", "60.0 s", "60.0 s", "1.00"]
    );
    let metric = r#"traced_calls_total{function="step",device="0",rank="0"} 200"#;
    assert_says(&desk.stdout("show 0.json --format prom"), &[metric]);

    // Ranks that were traced for longer, or not at all, are no slower.
    for (rank, traced) in [(1, 200), (2, 900), (3, 0)] {
        desk.save(&format!("{rank}.json"), &server(6_000, Some(traced)).on_rank(rank));
    }
    let text = desk.stdout("show 0.json 1.json 2.json 3.json");
    assert_says(&text, &AS_TRACED);
    assert_omits(&text, &["stand out"]);
}

fn without_notes(text: String) -> String {
    text.split("\n• ").next().unwrap().trim_end().to_owned()
}

#[apply(case)]
fn the_interval_around_a_trace_reads_as_a_run_that_was_traced_throughout() {
    let ordinary = without_notes(server(200, None).text());
    // From standby, after an earlier trace, and after tracing from the start.
    for (earlier, traced) in [(Some(0), 200), (Some(300), 500), (None, 1_200)] {
        let between = server(1_200, Some(traced)).parsed().since(&server(1_000, earlier).parsed());
        assert_eq!(without_notes(between.to_string()), ordinary, "{earlier:?}");
    }
}

#[apply(case)]
fn between_traces_and_on_standby_there_are_no_kernel_figures() {
    let standby = without_notes(server(200, Some(0)).text());
    assert_says(&standby, &["GPU time: 2.00 s in spans"]);
    let between = server(1_200, Some(300)).parsed().since(&server(1_000, Some(300)).parsed());
    assert!(
        between.kernels.is_none()
            && between.gpus.is_empty()
            && between.functions[0].launched.is_none()
    );
    assert_eq!(without_notes(between.to_string()), standby);
}
