//! The time to compile a library of 500 functions: bare, annotated, and instrumented for tracing.

use std::{fs, path::Path, process::Command};

use crate::rounds::{Contender, race};

const FUNCTIONS: usize = 500;
const ROUNDS: usize = 5;

pub fn run() {
    let scratch = tempfile::tempdir().expect("a scratch folder");
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../runtime");
    let ours = |options: &str| format!("gpu-timed = {{ path = {runtime:?}{options} }}");
    let libraries = [
        ("bare", "", String::new()),
        ("#[gpu_timed]", "#[gpu_timed::gpu_timed]", ours("")),
        (
            "#[gpu_timed], compiled out",
            "#[gpu_timed::gpu_timed]",
            ours(", default-features = false"),
        ),
        (
            "#[tracing::instrument]",
            "#[tracing::instrument(skip_all)]",
            "tracing = \"0.1\"".to_owned(),
        ),
    ];
    let folder = |index: usize| scratch.path().join(index.to_string());
    for (index, (_, attribute, dependency)) in libraries.iter().enumerate() {
        write_library(&folder(index), attribute, dependency);
    }

    for profile in ["dev", "release"] {
        let contenders: [Contender<'_>; 4] = std::array::from_fn(|index| {
            let folder = folder(index);
            Contender::each(libraries[index].0, move || rebuild(&folder, profile))
        });
        let timings = race(ROUNDS, 1, || (), contenders);
        println!("\n{FUNCTIONS} functions, {profile} profile, dependencies built already");
        for timing in &timings {
            let (seconds, ratio) = (timing.ns() / 1e9, timing.over(&timings[3]));
            println!("  {:<28} {seconds:>6.2} s {ratio:>6.2} × tracing", timing.name);
        }
    }
}

fn write_library(folder: &Path, attribute: &str, dependency: &str) {
    let manifest = format!(
        "[package]\nname = \"sample\"\nedition = \"2024\"\n[dependencies]\n{dependency}\n[workspace]\n"
    );
    let function = |index: usize| {
        format!(
            "{attribute}\n#[inline(never)]\npub fn scale_{index}(values: &mut [f32], by: f32) {{\n    \
             for value in values {{ *value = *value * by + {index}.0; }}\n}}\n"
        )
    };
    fs::create_dir_all(folder.join("src")).expect("a source folder");
    fs::write(folder.join("Cargo.toml"), manifest).expect("a manifest");
    fs::write(folder.join("src/lib.rs"), String::from_iter((0..FUNCTIONS).map(function)))
        .expect("a source");
}

fn rebuild(folder: &Path, profile: &str) {
    let source = folder.join("src/lib.rs");
    fs::write(&source, fs::read(&source).expect("the source")).expect("the source is touched");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--profile", profile]).current_dir(folder);
    cargo.env("CARGO_INCREMENTAL", "0").env("CARGO_TARGET_DIR", folder.join("target"));
    assert!(cargo.status().expect("cargo starts").success(), "the sample does not build");
}
