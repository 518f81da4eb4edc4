//! Runs cargo on the consumer crates. They share one target folder, so little is built twice.

use std::{
    env,
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
};

use serde_json::Value;

/// The feature sets that matter: recording, `off` over the defaults, and nothing at all.
pub const RECORDING: &str = "--features gpu-timed/default";
pub const COMPILED_OUT: [&str; 2] = ["--features gpu-timed/default,gpu-timed/off", ""];
pub const CUDA_VERSION: &str = "CUDARC_CUDA_VERSION";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("consumers")
}

/// Builds of one package under other features overwrite each other's executables. The lock is a
/// file's, since a test runner may give each test a process.
pub fn take_turn() -> File {
    let turn = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("consumers.lock")).unwrap();
    // SAFETY: the descriptor is open.
    assert_eq!(unsafe { libc::flock(turn.as_raw_fd(), libc::LOCK_EX) }, 0);
    turn
}

/// Cargo in `folder`, with `arguments` split at spaces.
pub fn cargo_in(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).args(arguments.split_whitespace());
    command.env("CARGO_TARGET_DIR", target_folder()).env("GPU_TIMED_OUTPUT", "none");
    // These would change the warnings that the tests compare.
    command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    // Most consumers name no CUDA version, and cudarc may not know this machine's `nvcc`.
    command.env(CUDA_VERSION, "12060");
    command
}

/// Cargo in the consumers' workspace, which starts from the versions that the project has locked.
pub fn cargo(arguments: &str) -> Command {
    static LOCKED: Once = Once::new();
    let folder = repository().join("tests/consumers");
    LOCKED.call_once(|| {
        let [project, own] = [repository(), &folder].map(|folder| folder.join("Cargo.lock"));
        let modified = |file: &Path| fs::metadata(file).and_then(|file| file.modified()).ok();
        if modified(&own) < modified(&project) {
            fs::copy(project, own).unwrap();
        }
    });
    cargo_in(&folder, arguments)
}

/// The stdout of a command that has to succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?} failed\n{stderr}\n{stdout}");
    stdout
}

/// The messages of one kind, from a command with `--message-format json…`.
#[track_caller]
pub fn messages(command: &mut Command, reason: &str) -> Vec<Value> {
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    stdout_of(command).lines().map(parse).filter(|message| message["reason"] == reason).collect()
}

/// Builds with `command`, and returns a command that runs the result.
#[track_caller]
pub fn built(command: &mut Command) -> Command {
    let artifacts =
        messages(command.arg("--message-format=json-render-diagnostics"), "compiler-artifact");
    Command::new(artifacts.iter().find_map(|artifact| artifact["executable"].as_str()).unwrap())
}

/// Each warning's lint and line, in order.
#[track_caller]
pub fn warnings(command: &mut Command) -> Vec<(u64, String)> {
    let warning = |message: &Value| {
        let spans = message["message"]["spans"].as_array()?;
        let line = spans.iter().find(|span| span["is_primary"] == true)?["line_start"].as_u64()?;
        Some((line, message["message"]["code"]["code"].as_str()?.to_owned()))
    };
    let mut all = messages(command, "compiler-message");
    all.retain(|message| message["manifest_path"].as_str().unwrap().contains("/tests/consumers/"));
    let mut warnings: Vec<(u64, String)> = all.iter().filter_map(warning).collect();
    warnings.sort();
    warnings.dedup();
    warnings
}

/// The folder in `variable`, which an ignored test needs.
pub fn folder_in(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}
