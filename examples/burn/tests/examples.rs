//! Runs the examples in the kernels mode. They need NVRTC, and a GPU or `cargo simulate`.

use std::{env, fs, path::Path, process::Command};

use gpu_timed::Report;

fn run(example: &str, option: &str) -> Report {
    let examples = env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{example}{option}.json"));
    let _ = fs::remove_file(&file);
    let mut command = Command::new(examples.join(example));
    command.arg(option).env("GPU_TIMED_KERNELS", "1").env("GPU_TIMED_OUTPUT", &file);
    let output = command.output().expect("`cargo test` with no target builds the examples");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn kernels_of(name: &str, report: &Report) -> u64 {
    let rows = report.functions.iter().filter(|row| row.name.ends_with(&format!("::{name}")));
    rows.map(|row| row.launched.unwrap().kernels).sum()
}

fn outside_spans(report: &Report) -> u64 {
    report.outside_spans.expect("the kernels mode was on").kernels
}

/// The name of each launch, in the order of the names.
fn launches(report: &Report) -> Vec<&str> {
    let kernels = report.kernels.iter().flatten();
    let mut names =
        Vec::from_iter(kernels.flat_map(|kernel| (0..kernel.count).map(|_| kernel.name.as_str())));
    names.sort();
    names
}

#[test]
fn each_function_has_its_own_launches_with_one_client_thread_and_with_two() {
    for option in ["--one-thread", "--two-threads"] {
        let report = run("kernels", option);
        let counts = ["thirty", "fifty"].map(|name| kernels_of(name, &report));
        assert_eq!((counts, outside_spans(&report)), ([30, 50], 0), "{report}");
    }
}

#[test]
fn all_of_burns_launches_are_in_spans_and_the_adapter_changes_none() {
    let [with, without] = ["--with-adapter", "--without-adapter"].map(|it| run("train", it));
    assert_eq!(launches(&with), launches(&without));
    let all = launches(&with).len() as u64;
    assert_eq!((kernels_of("train", &with), outside_spans(&with)), (all, 0), "{with}");
    for part in ["batch", "forward", "backward", "update"] {
        assert!(kernels_of(part, &with) >= 20, "{part} launches in each step: {with}");
    }

    assert_eq!(outside_spans(&without), all);
    assert!(without.notes.iter().any(|note| note.text.contains("adapter")), "{without}");
}
