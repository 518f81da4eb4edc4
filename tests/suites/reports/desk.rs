//! A scratch folder to run the command in.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub const COMMAND: &str = env!("CARGO_BIN_EXE_gpu-timed-command");

pub struct Desk(TempDir);

#[derive(Debug)]
pub struct Printed {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Printed {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn save(&self, name: &str, report: &Value) -> &Self {
        self.write(name, report.to_string())
    }

    /// What is in `folder`, in order.
    pub fn list(&self, folder: &str) -> Vec<PathBuf> {
        let mut paths =
            Vec::from_iter(fs::read_dir(self.path(folder)).unwrap().map(|it| it.unwrap().path()));
        paths.sort();
        paths
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(COMMAND);
        command.args(arguments).current_dir(self.0.path()).env_remove("GPU_TIMED_OUTPUT");
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Printed {
        self.command(arguments).output().unwrap().into()
    }

    /// The stdout of a call that must succeed. `line` is split at spaces.
    #[track_caller]
    pub fn stdout(&self, line: &str) -> String {
        let printed = self.call(&Vec::from_iter(line.split(' ')));
        assert_eq!(printed.code, Some(0), "{line}: {printed:?}");
        printed.stdout
    }

    #[track_caller]
    pub fn json(&self, paths: &str) -> Value {
        serde_json::from_str(&self.stdout(&format!("show {paths} --format json"))).unwrap()
    }

    /// The report as it is fitted to a screen.
    pub fn screen(&self, report: &Value) -> String {
        let copy = "cp screen.json \"$(dirname \"$GPU_TIMED_OUTPUT\")\"";
        self.save("screen.json", report).call(&["run", "--", "sh", "-c", copy]).stdout
    }

    /// Asserts that a call exits with 2, and prints only one line, which has all of `words`.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let printed = self.call(&Vec::from_iter(line.split(' ')));
        let shape = (printed.code, printed.stdout.len(), printed.stderr.lines().count());
        assert_eq!(shape, (Some(2), 0, 1), "{line}: {printed:?}");
        assert!(words.iter().all(|word| printed.stderr.contains(word)), "{words:?}: {printed:?}");
    }
}

/// The cells of each of `text`'s lines that starts with `start`.
pub fn lines_of<'a>(text: &'a str, start: &str) -> Vec<Vec<&'a str>> {
    let cells =
        |line: &'a str| line.split("  ").map(str::trim).filter(|it| !it.is_empty()).collect();
    text.lines().filter(|line| line.starts_with(start)).map(cells).collect()
}

/// `text` without the line breaks that wrapping put in.
pub fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Asserts that `text` has each of `parts`, however its lines are wrapped.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(unwrapped(text).contains(&unwrapped(part)), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_omits(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!unwrapped(text).contains(part), "{part:?} in:\n{text}");
    }
}
