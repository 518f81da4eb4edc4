//! The README's commands work beside an `nvcc` that cudarc's build script does not know.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use tempfile::TempDir;

use crate::cargo::{CUDA_VERSION, cargo_in, repository, stdout_of, take_turn};

const NVCC: &str =
    "#!/bin/sh\nprintf '\\n\\n\\nCuda compilation tools, release 99.5, V99.5.0\\n'\n";

/// Cargo in the checkout, with that `nvcc` in `toolkit` and first on the path.
fn cargo_beside_nvcc(toolkit: &Path, arguments: &str) -> Command {
    fs::write(toolkit.join("nvcc"), NVCC).unwrap();
    fs::set_permissions(toolkit.join("nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = cargo_in(repository(), arguments);
    command.env("PATH", format!("{}:{}", toolkit.display(), env::var("PATH").unwrap()));
    // A new value makes cargo run the build script again, which a new path does not.
    command.env("CUDA_ROOT", toolkit).env_remove(CUDA_VERSION);
    command
}

#[test]
fn the_examples_and_the_tests_name_a_cuda_version() {
    for packages in ["", "--workspace", "-p gpu-timed", "-p gpu-timed-tests --edges no-dev"] {
        let tree = format!("tree {packages} --prefix none -f {{p}}:{{f}}");
        let tree = stdout_of(&mut cargo_in(repository(), &tree));
        let cudarcs = Vec::from_iter(tree.lines().filter(|line| line.starts_with("cudarc ")));
        assert!(
            !cudarcs.is_empty() && cudarcs.iter().all(|it| it.contains("cuda-1")),
            "{cudarcs:?}"
        );
    }
}

#[test]
#[ignore = "slow: builds the quickstart, and the command twice"]
fn the_quickstart_builds_and_the_command_installs() {
    let _turn = take_turn();
    let folder = TempDir::new().unwrap();
    stdout_of(&mut cargo_beside_nvcc(folder.path(), "check --example quickstart"));
    for features in ["--features cli", "--no-default-features --features cli"] {
        let install = format!("install --path runtime {features} --debug --locked --force --root");
        stdout_of(cargo_beside_nvcc(folder.path(), &install).arg(folder.path()));
        let version = stdout_of(Command::new(folder.path().join("bin/gpu-timed")).arg("--version"));
        assert!(version.starts_with("gpu-timed "), "{version}");
    }
}
