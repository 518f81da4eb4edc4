//! Runs the examples with random weights, and reads their reports.

#![cfg(not(feature = "off"))]

use std::{path::Path, process::Command};

use gpu_timed::{Report, report::Function};
use gpu_timed_candle_examples::NEW_TOKENS;

const TRANSFORMER: &str = env!("CARGO_BIN_EXE_transformer");
const LLAMA: &str = env!("CARGO_BIN_EXE_llama");
const STEPS: u64 = 1 + NEW_TOKENS as u64;

fn run(program: &str, arguments: &[&str]) -> Report {
    let name = format!("{}.json", std::thread::current().name().expect("the test's name"));
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut command = Command::new(program);
    let output =
        command.args(arguments).env("GPU_TIMED_OUTPUT", &file).output().expect("it starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let json = std::fs::read_to_string(&file).expect("the report");
    std::fs::remove_file(&file).expect("the report goes");
    serde_json::from_str(&json).expect("a report")
}

#[track_caller]
fn row<'a>(report: &'a Report, name: &str, label: Option<&str>) -> &'a Function {
    let is_it = |row: &&Function| row.name == name && row.label.as_deref() == label;
    report.functions.iter().find(is_it).unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn assert_host_times_only(report: &Report) {
    for row in &report.functions {
        assert_eq!(row.untimed.get("no_device"), Some(&row.calls), "{row:?}");
        assert_eq!(row.host.as_ref().map(|host| host.count), Some(row.calls), "{row:?}");
    }
}

#[test]
fn the_transformer_gives_host_times_on_the_cpu() {
    let report = run(TRANSFORMER, &["--cpu"]);
    assert_eq!(row(&report, "step", Some("prefill")).calls, 1);
    assert_eq!(row(&report, "step", Some("decode")).calls, STEPS - 1);
    assert_host_times_only(&report);
}

#[test]
fn llama_gives_host_times_on_the_cpu() {
    let report = run(LLAMA, &["--cpu"]);
    assert_eq!(row(&report, "candle_transformers::models::llama::attn", None).calls, 2 * STEPS);
    assert_host_times_only(&report);
}

#[cfg(feature = "cuda")]
mod cuda {
    use gpu_timed::report::StreamChoice;
    use gpu_timed_candle_examples::PROMPT_TOKENS;

    use super::*;

    #[test]
    fn the_prompts_scores_set_the_transformers_peak() {
        let report = run(TRANSFORMER, &[]);
        assert!(
            report.to_string().contains("set in step [prefill] > attention > scores"),
            "{report}"
        );
        assert!(report.functions.iter().all(|row| row.untimed.is_empty()), "{report}");
        let scores = row(&report, "scores", None);
        assert_eq!(scores.stream, Some(StreamChoice::Argument));
        // Two copies of 8 heads' scores and one mask, and a few bytes of shapes and strides.
        let tensors_bytes = ((2 * 8 + 1) * PROMPT_TOKENS.pow(2) * size_of::<f32>()) as u64;
        let growth_bytes = scores.memory.as_ref().expect("memory figures").growth_bytes;
        assert!((tensors_bytes..tensors_bytes + 4096).contains(&growth_bytes), "{growth_bytes}");
    }

    #[test]
    fn llamas_spans_are_timed_on_the_steps_stream() {
        let report = run(LLAMA, &[]);
        assert!(report.functions.iter().all(|row| row.untimed.is_empty()), "{report}");
        for name in ["block", "attn", "mlp"] {
            let row = row(&report, &format!("candle_transformers::models::llama::{name}"), None);
            assert_eq!(row.stream, Some(StreamChoice::Inherited));
            assert_eq!(row.gpu.as_ref().map(|gpu| gpu.count), Some(2 * STEPS));
        }
    }
}
