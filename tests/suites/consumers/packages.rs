//! A new crate outside the checkout gets its table from git and from the packages.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_timed_tests::{Driver, Scenario};
use tempfile::TempDir;

use crate::cargo::{built, cargo_in, repository, stdout_of, take_turn, target_folder};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAM: &str = r#"
#[gpu_timed::gpu_timed]
fn step(x: u32) -> u32 { x + 1 }

fn main() { println!("{}", step(step(0))); }
"#;

/// Builds and runs a crate with these lines under `[dependencies]`, and returns its JSON report.
fn assert_gets_a_table(dependencies: &str) -> String {
    let folder = TempDir::new().unwrap();
    let manifest = "[package]\nname = \"newcomer\"\nedition = \"2024\"\n[profile.dev]\ndebug = false\n\
                    incremental = false\n[dependencies]\n";
    fs::write(folder.path().join("Cargo.toml"), format!("{manifest}{dependencies}")).unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/main.rs"), PROGRAM).unwrap();

    let program = built(&mut cargo_in(folder.path(), "build"));
    let outcome = Scenario::command(program).driver(Driver::Absent).run();
    assert_eq!(outcome.stdout, "2\n");
    assert!(outcome.stderr.contains("newcomer::step"));
    assert_eq!(outcome.row("newcomer::step").calls, 2);
    outcome.file("report.json")
}

/// Installs the command from the source that `arguments` give, and has it show `report`.
fn assert_installs(arguments: &[&str], report: &str) {
    let root = TempDir::new().unwrap();
    let install = "install --debug --features cli --root . --config profile.dev.debug=false";
    stdout_of(cargo_in(root.path(), install).args(arguments));
    fs::write(root.path().join("report.json"), report).unwrap();
    let mut show = Command::new(root.path().join("bin/gpu-timed"));
    let table = stdout_of(show.args(["show", "report.json"]).current_dir(&root));
    assert!(table.contains("newcomer::step"), "{table}");
}

#[test]
#[ignore = "slow, and needs git: it builds the last commit"]
fn from_a_git_url() {
    let _turn = take_turn();
    let clone = TempDir::new().unwrap();
    stdout_of(Command::new("git").args(["clone", "--bare"]).args([repository(), clone.path()]));
    let url = format!("file://{}", clone.path().display());
    let report = assert_gets_a_table(&format!("gpu-timed = {{ git = {url:?} }}"));
    assert_installs(&["--git", &url, "gpu-timed"], &report);
}

fn unpack(name: &str, into: &Path) -> PathBuf {
    let archive = target_folder().join(format!("package/{name}-{VERSION}.crate"));
    stdout_of(Command::new("tar").arg("-xzmf").arg(archive).current_dir(into));
    let folder = into.join(format!("{name}-{VERSION}"));
    for (file, words) in [
        ("LICENSE-MIT", "MIT License"),
        ("LICENSE-APACHE", "Apache License"),
        ("README.md", "gpu-timed"),
    ] {
        assert!(fs::read_to_string(folder.join(file)).unwrap().contains(words), "{name}/{file}");
    }
    folder
}

#[test]
#[ignore = "slow, and needs cargo 1.90 to package two crates at once"]
fn from_the_packages() {
    let _turn = take_turn();
    // What follows builds the packages, with the macros' one in place of a published one.
    let package = "package --allow-dirty --no-verify -p gpu-timed-macros -p gpu-timed";
    stdout_of(&mut cargo_in(repository(), package));
    let unpacked = TempDir::new().unwrap();
    let [macros, runtime] =
        ["gpu-timed-macros", "gpu-timed"].map(|name| unpack(name, unpacked.path()));

    let patch = format!("gpu-timed-macros.path = {macros:?}");
    let report =
        assert_gets_a_table(&format!("gpu-timed.path = {runtime:?}\n[patch.crates-io]\n{patch}"));
    let patch = format!("patch.crates-io.{patch}");
    assert_installs(&["--path", runtime.to_str().unwrap(), "--config", &patch], &report);
}

#[test]
#[ignore = "needs the registry's index for all that burn depends on"]
fn the_burn_adapter_joins_a_project_on_any_patch_of_burn() {
    for version in ["=0.22.0", "=0.22.1", "0.22"] {
        let folder = TempDir::new().unwrap();
        let manifest = format!(
            "[package]\nname = \"trainer\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n\
             [dependencies]\nburn = {{ version = {version:?}, features = [\"cuda\", \"fusion\"] }}\n\
             gpu-timed-burn.path = {:?}\n",
            repository().join("examples/burn")
        );
        fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
        stdout_of(&mut cargo_in(folder.path(), "generate-lockfile"));
        // With two copies, the adapter would follow queues that burn does not use.
        let locked = fs::read_to_string(folder.path().join("Cargo.lock")).unwrap();
        for name in ["burn-fusion", "cubecl-common"] {
            assert_eq!(locked.matches(&format!("name = {name:?}")).count(), 1, "{version}: {name}");
        }
    }
}
