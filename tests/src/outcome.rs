//! What a scenario left behind, and the checks that most tests make of it.

use std::{fmt::Display, fs, path::PathBuf, process::ExitStatus, time::Duration};

use gpu_timed::{Report, report::Function};
use tempfile::TempDir;

use crate::{Counters, Driver};

const FIGURE: &str = "figure: ";
/// The most that a GPU may add for the gap before a kernel, and for a record.
const KERNEL_SLACK_NS: u64 = 4_000;
const RECORD_SLACK_NS: u64 = 6_000;

/// Prints a measured figure, from a scenario's program. [`Outcome::figure`] is the test's way.
pub fn figure(text: impl Display) {
    println!("{FIGURE}{text}");
}

/// A finished scenario. If the test fails while it has one, the program's output is printed.
pub struct Outcome {
    pub status: ExitStatus,
    pub pid: u32,
    pub elapsed: Duration,
    pub stdout: String,
    pub stderr: String,
    pub driver: Driver,
    /// The folder that the program started in. It goes when this value does.
    pub dir: PathBuf,
    pub(crate) counters: Option<Counters>,
    pub(crate) _scratch: TempDir,
}

impl Outcome {
    /// The simulator's counters after the last exit handler.
    #[track_caller]
    pub fn counters(&self) -> &Counters {
        self.counters.as_ref().expect("the program loaded the simulator, and exited")
    }

    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.file(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// `report.json`, once it is checked that every row accounts for every call.
    #[track_caller]
    pub fn report(&self) -> Report {
        let report: Report = serde_json::from_str(&self.file("report.json")).expect("a report");
        report.assert_balanced();
        report
    }

    /// See [`Rows::row`].
    #[track_caller]
    pub fn row(&self, name: &str) -> Function {
        self.report().row(name).clone()
    }

    /// Asserts that a GPU time is within 1% of the truth. On hardware, each kernel and each record
    /// takes some time besides. This allows for one record a kernel: if there are more, use
    /// [`Outcome::assert_time_with_records`]. Returns the relative error.
    #[track_caller]
    pub fn assert_time(&self, what: &str, measured_ns: u64, true_us: u64, kernels: u64) -> f64 {
        self.assert_time_with_records(what, measured_ns, true_us, kernels, kernels)
    }

    /// As [`Outcome::assert_time`], for a time in which the stream made this many records. A span's
    /// time holds its own second record, and both of each span inside it.
    #[track_caller]
    pub fn assert_time_with_records(
        &self,
        what: &str,
        measured_ns: u64,
        true_us: u64,
        kernels: u64,
        records: u64,
    ) -> f64 {
        let on_hardware_ns = KERNEL_SLACK_NS * kernels + RECORD_SLACK_NS * records;
        let slack_ns = if self.driver.is_simulator() { 0 } else { on_hardware_ns };
        let error_ns = measured_ns.abs_diff(true_us * 1_000);
        assert!(error_ns <= true_us * 10 + slack_ns, "{what}: {measured_ns} ns for {true_us} µs");
        error_ns as f64 / (true_us * 1_000).max(1) as f64
    }

    /// Prints a measured figure, with what it was measured on.
    pub fn figure(&self, text: impl Display) {
        println!("    [{}] {text}", self.driver.label());
    }

    pub(crate) fn pass_on_figures(&self) {
        let figures = self.stdout.lines().filter_map(|line| line.strip_prefix(FIGURE));
        figures.for_each(|text| self.figure(text));
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- its stdout\n{}---- its stderr\n{}----", self.stdout, self.stderr);
        }
    }
}

/// What a report's kernel figures lack, as its JSON has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
pub struct Unrecorded {
    pub missing: u64,
    pub late: u64,
    pub has_failed: bool,
}

/// Finds things in a report, and fails the test if they are not there.
pub trait Rows {
    /// The rows with calls whose name is `name`, or ends in `::name`.
    fn rows(&self, name: &str) -> Vec<&Function>;
    /// The only such row.
    fn row(&self, name: &str) -> &Function;
    /// The texts of the notes of this kind.
    fn notes_of(&self, kind: &str) -> Vec<&str>;
    fn unrecorded(&self) -> Option<Unrecorded>;
    /// Asserts that `calls` is `gpu.count` plus `untimed` in every row, and that each device's
    /// account adds up.
    fn assert_balanced(&self);
}

impl Rows for Report {
    fn rows(&self, name: &str) -> Vec<&Function> {
        let suffix = format!("::{name}");
        let named = |row: &&Function| row.name == name || row.name.ends_with(&suffix);
        self.functions.iter().filter(|row| row.calls > 0).filter(named).collect()
    }

    #[track_caller]
    fn row(&self, name: &str) -> &Function {
        match self.rows(name)[..] {
            [row] => row,
            ref rows => panic!("{} rows are named `{name}`: {rows:#?}", rows.len()),
        }
    }

    fn notes_of(&self, kind: &str) -> Vec<&str> {
        self.notes.iter().filter(|note| note.kind == kind).map(|note| note.text.as_str()).collect()
    }

    fn unrecorded(&self) -> Option<Unrecorded> {
        serde_json::from_value(serde_json::to_value(self).unwrap()["unrecorded"].take()).unwrap()
    }

    #[track_caller]
    fn assert_balanced(&self) {
        for row in &self.functions {
            let timed = row.gpu.as_ref().map_or(0, |gpu| gpu.count);
            assert_eq!(row.calls, timed + row.untimed.values().sum::<u64>(), "{row:#?}");
        }
        for gpu in &self.gpus {
            let exposed_ns = gpu.exposed_communication_ns + gpu.exposed_copy_ns;
            assert_eq!(gpu.compute_ns + exposed_ns + gpu.idle_ns, gpu.window_ns, "{gpu:?}");
        }
    }
}

/// How many times a report was printed in `text`, judged by its title line.
pub fn tables(text: &str) -> usize {
    text.lines().filter(|line| line.starts_with("gpu-timed") && line.contains("wall time")).count()
}
