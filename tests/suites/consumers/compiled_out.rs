//! With `off`, or with no features, annotations leave nothing behind.

use std::{collections::HashMap, fs};

use gpu_timed_tests::Scenario;
use tempfile::TempDir;

use crate::cargo::{COMPILED_OUT, RECORDING, built, cargo, stdout_of, take_turn};

/// The optimised assembly of `same_code`, with each hash replaced by its order of appearance.
fn assembly(features: &str, configuration: &str) -> String {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = folder.path().join("same_code.s");
    let flags = "-C opt-level=3 -C codegen-units=1 -C debug-assertions=off";
    let mut command = cargo(&format!("rustc -p same_code {features} -- {flags} {configuration}"));
    stdout_of(command.arg(format!("--emit=asm={}", file.display())));

    let text = fs::read_to_string(file).unwrap();
    let mut hashes: HashMap<&str, usize> = HashMap::new();
    let words = text.split_inclusive(|symbol: char| !symbol.is_ascii_hexdigit());
    let numbered = words.map(|word| match word.len() {
        ..16 => word.to_owned(),
        _ => {
            let next = hashes.len();
            format!("<{}>", hashes.entry(word).or_insert(next))
        }
    });
    numbered.collect()
}

#[test]
fn the_machine_code_is_that_of_the_bare_functions() {
    let _turn = take_turn();
    for features in COMPILED_OUT {
        let [bare, annotated] = ["", "--cfg annotated"].map(|cfg| assembly(features, cfg));
        for function in ["plain", "with_options", "with_a_block", "boxed", "later", "serve"] {
            assert!(bare.contains(function), "{function} was not compiled");
        }
        let difference = bare.lines().zip(annotated.lines()).find(|(a, b)| a != b);
        assert_eq!((difference, bare.len()), (None, annotated.len()), "with `{features}`");
    }
    assert_ne!(assembly(RECORDING, ""), assembly(RECORDING, "--cfg annotated"));
}

#[test]
fn nothing_is_evaluated_printed_or_written() {
    let _turn = take_turn();
    for features in ["--features record,off", ""] {
        let application = built(&mut cargo(&format!("build -p application {features}")));
        let outcome = Scenario::command(application).run();
        assert_eq!([&outcome.stdout, &outcome.stderr], ["result 42\nsites 0\n", ""]);
        assert_eq!(fs::read_dir(&outcome.dir).unwrap().count(), 0);
    }
}

#[test]
fn with_no_features_the_macro_is_the_only_dependency() {
    let _turn = take_turn();
    let tree = stdout_of(&mut cargo("tree -p library --edges no-dev --depth 2 --prefix none"));
    let crates: Vec<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(crates, ["library", "gpu-timed", "gpu-timed-macros"]);
}

#[test]
fn every_shape_still_builds_and_behaves() {
    let _turn = take_turn();
    for features in COMPILED_OUT {
        let output = stdout_of(&mut cargo(&format!("test -p edition_2021 {features}")));
        assert!(output.contains("its_auto_traits_are_fixed ... ok"), "{output}");
    }
}
