//! Adding gpu-timed to a program changes nothing else about its build.

use gpu_timed_tests::{Driver, Rows, Scenario};
use serde_json::Value;

use crate::cargo::{
    COMPILED_OUT, CUDA_VERSION, RECORDING, built, cargo, cargo_in, folder_in, messages, repository,
    stdout_of, take_turn, warnings,
};

#[test]
fn every_shape_works_without_warnings_in_every_edition() {
    let _turn = take_turn();
    let editions = "-p edition_2018 -p edition_2021 -p edition_2024";
    let output = stdout_of(&mut cargo(&format!("test {editions} {RECORDING}")));
    assert_eq!(output.matches("in_an_async_function ... ok").count(), 3, "{output}");
}

/// `tool` is `rustc` or `clippy`.
fn assert_same_warnings(tool: &str, expected: &str) {
    let _turn = take_turn();
    let with = |features: &str, cfg: &str| {
        warnings(&mut cargo(&format!("{tool} -p lints --message-format json {features} -- {cfg}")))
    };
    let bare = with("", "");
    assert!(bare.iter().any(|(_, lint)| lint == expected), "{bare:?}");
    for features in [RECORDING, COMPILED_OUT[1]] {
        assert_eq!(with(features, "--cfg annotated"), bare, "with `{features}`");
    }
}

#[test]
fn the_compilers_warnings_stay_the_same() {
    assert_same_warnings("rustc", "unused_variables");
}

#[test]
#[ignore = "needs clippy"]
fn clippys_warnings_stay_the_same() {
    assert_same_warnings("clippy --no-deps", "clippy::needless_return");
}

fn assert_reports_the_library(profile: &str) {
    let _turn = take_turn();
    let build = format!("build -p application --features record --profile {profile}");
    let outcome = Scenario::command(built(&mut cargo(&build))).driver(Driver::Absent).run();
    assert!(outcome.stdout.starts_with("evaluated label\nevaluated block label\nresult 42\n"));
    let report = outcome.report();
    for name in ["application::Job::run", "application block", "library::double", "library block"] {
        assert_eq!(report.row(name).calls, 1);
        assert!(outcome.stderr.contains(name));
    }
    let idle = report.functions.iter().find(|row| row.name == "library::unused::never_called");
    assert_eq!(idle.map(|row| row.calls), Some(0));
}

#[test]
fn an_application_turns_a_library_on_through_a_renamed_dependency() {
    assert_reports_the_library("dev");
}

#[test]
#[ignore = "slow: builds every dependency again, for LTO"]
fn a_librarys_sites_survive_lto() {
    assert_reports_the_library("lto");
}

#[test]
fn no_cuda_version_or_way_of_linking_is_added_to_cudarc() {
    let _turn = take_turn();
    let choices = |features: &str| -> Vec<String> {
        let tree = format!("tree -p linking --features {features} -i cudarc --depth 0 -f {{f}}");
        let is_choice = |feature: &&str| {
            ["cuda-1", "dynamic-", "static-"].iter().any(|start| feature.starts_with(start))
        };
        stdout_of(&mut cargo(&tree)).trim().split(',').filter(is_choice).map(Into::into).collect()
    };
    assert_eq!(choices("timed,linked"), ["cuda-12060", "dynamic-linking"]);
    assert_eq!(choices("timed,loaded"), ["cuda-12060", "dynamic-loading"]);
}

#[test]
#[ignore = "needs NVIDIA's stub library in NVIDIA_STUB_DIR"]
fn dynamic_linking_against_nvidias_stub_is_unchanged() {
    let _turn = take_turn();
    let stub = folder_in("NVIDIA_STUB_DIR");
    let [bare, timed] = ["linked", "linked,timed"].map(|features| {
        let build = || {
            let mut command = cargo(&format!("build -p linking --features {features}"));
            command.env("LIBRARY_PATH", &stub).env_remove(CUDA_VERSION);
            command
        };
        let scripts = messages(build().arg("--message-format=json"), "build-script-executed");
        let is_cudarc = |script: &&Value| script["package_id"].as_str().unwrap().contains("cudarc");
        let cudarc = scripts.iter().find(is_cudarc).unwrap();
        let choices = ["linked_libs", "cfgs", "env"].map(|key| cudarc[key].clone());
        let outcome =
            Scenario::command(built(&mut build())).driver(Driver::Folder(stub.clone())).run();
        (choices, outcome)
    });
    assert_eq!(bare.0[0], serde_json::json!(["dylib=cuda"]));
    assert_eq!(timed.0, bare.0);
    assert_eq!([&bare.1.stdout, &timed.1.stdout], ["built for 12060\ndevices Err(34)\n"; 2]);
    assert!(timed.1.row("linking::main").gpu.is_none());
}

#[test]
#[ignore = "slow: builds candle 0.9"]
fn stream_of_gives_host_times_on_an_older_candle_without_cuda() {
    let _turn = take_turn();
    let folder = repository().join("tests/consumers/older_candle");
    let outcome = Scenario::command(built(&mut cargo_in(&folder, "build"))).run();
    assert_eq!(outcome.stdout, "total 3\n");
    for name in ["load", "total"] {
        assert_eq!(outcome.row(name).untimed["no_device"], 1);
    }
}
