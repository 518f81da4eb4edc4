//! What a report concludes from chosen figures: how full a device is, which fix fits, and who waited.

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of, unwrapped};
use crate::made_up::{Edit, MIB, MS, US, gpu_row, memory, nested, report};

#[apply(case)]
fn a_job_gives_its_peak_against_one_device() {
    let machine = json!({ "machine": { "devices": [{ "index": 0, "total_bytes": 800 * MIB }] } });
    let one = report(&[gpu_row("load", &[MS]).with(memory("pool", 400 * MIB, 0))]).with(machine);
    let desk = Desk::new();
    desk.save("0.json", &one.clone().on_rank(0)).save("1.json", &one.on_rank(1));
    let text = desk.stdout("show 0.json 1.json");
    assert!(
        text.contains("Memory peak: 400 MiB (50.0% of the device's 800 MiB), set in load"),
        "{text}"
    );
    assert_eq!(
        lines_of(&desk.stdout("show 0.json --sort retained"), "function")[0].last(),
        Some(&"retained")
    );
}

fn guessed(name: &str, ms: u64, types: &[&str]) -> Value {
    gpu_row(name, &[ms * MS]).with(json!({ "stream": "guessed", "argument_types": types }))
}

#[apply(case)]
fn the_fix_for_a_guess_follows_the_arguments_types() {
    let stream = "&alloc::sync::Arc<cudarc::driver::safe::core::CudaStream>";
    let cases: [(&[&str], &str); 7] = [
        (&["usize", "&mut app::Engine<f32>", "&app::Config"], "StreamSource for Engine`"),
        (&["core::option::Option<alloc::sync::Arc<app::Engine>>"], "StreamSource for Engine`"),
        (&["&std::sync::poison::mutex::MutexGuard<'_, app::Engine>"], "StreamSource for Engine`"),
        (&["&app::Engine", stream], "`CudaStream` from a version of cudarc"),
        (&["&candle_core::tensor::Tensor"], "stream_of!"),
        (&["&cudarc::driver::safe::graph::CudaGraph"], "captured on"),
        (
            &[
                "&[app::Token]",
                "&dyn app::Layer",
                "alloc::vec::Vec<app::Token>",
                "app::f::{{closure}}",
                "&cudarc::driver::CudaFunction",
            ],
            "GPU_TIMED_KERNELS=1",
        ),
    ];
    for (types, advice) in cases {
        let text = unwrapped(&report(&[guessed("app::step", 1, types)]).text());
        let (above, _) = text.split_once("GPU time: ").unwrap();
        let fixes = ["StreamSource", "stream_of!", "captured on", "GPU_TIMED_KERNELS"];
        assert!(above.contains(advice), "{types:?}: {text}");
        assert_eq!(fixes.iter().filter(|fix| text.contains(*fix)).count(), 1, "{text}");
    }
}

#[apply(case)]
fn the_warning_names_the_type_of_most_rows_and_only_when_guesses_carry_the_table() {
    let rows =
        [guessed("a", 9, &["&app::Request", "&app::Engine"]), guessed("b", 1, &["&app::Engine"])];
    let desk = Desk::new();
    desk.save("a.json", &report(&rows));
    for format in ["table", "md", "html"] {
        let text = unwrapped(&desk.stdout(&format!("show a.json --format {format}")));
        assert!(text.contains("StreamSource for Engine"), "{text}");
    }
    assert!(!report(&[rows[1].clone(), gpu_row("named", &[2 * MS])]).text().contains("Warning"));
}

/// A row of 10 ms on each clock, of which these percentages may be idle, and were waited.
fn waiting(name: &str, idle: u64, waited: u64) -> Value {
    let waits =
        json!({ "gpu_ns": 100, "idle_bound_ns": idle, "host_ns": 100, "host_waited_ns": waited });
    gpu_row(name, &[10 * MS]).with(json!({ "waits": waits, "host": { "mean_ns": 10 * MS } }))
}

fn marks(report: &Value) -> Vec<String> {
    let csv = Desk::new().save("a.json", report).stdout("show a.json --format csv --sort name");
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows = reader.deserialize::<std::collections::HashMap<String, String>>();
    rows.map(|row| row.unwrap()["marks"].clone()).collect()
}

#[apply(case)]
fn the_marks_follow_the_bound_and_not_the_means() {
    let brief = waiting("d", 90, 90).with(json!({ "host": { "mean_ns": 8 * US } }));
    let rows = [waiting("a", 50, 0), waiting("b", 10, 0), waiting("c", 100, 99), brief];
    assert_eq!(marks(&report(&rows)), ["follows host", "", "host waited", "follows host"]);
}

#[apply(case)]
fn busy_callees_clear_their_caller_unless_their_idle_time_may_lie_in_it() {
    let caller = waiting("a", 95, 0).with(json!({ "gpu": { "self_ns": 0 } }));
    assert_eq!(marks(&nested(&[(None, caller.clone()), (Some(0), waiting("b", 0, 0))])), ["", ""]);
    // A callee with no sample of its waits is not known to have been busy.
    let unknown = waiting("b", 0, 0).with(json!({ "waits": { "gpu_ns": 0 } }));
    assert_eq!(marks(&nested(&[(None, caller.clone()), (Some(0), unknown)])), ["follows host", ""]);
    // The callee is idle for a tenth of its time, which is all the time that it has in this caller.
    let mut shared = nested(&[(None, caller), (Some(0), waiting("b", 10, 0))]);
    shared["functions"][1]["gpu"]["total_ns"] = json!(100 * MS);
    assert_eq!(marks(&shared), ["follows host", ""]);
}
