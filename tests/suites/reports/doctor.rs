//! `gpu-timed doctor` passes on a sound driver, and each of its checks fails on a broken one.

use std::{process::Command, time::Duration};

use gpu_timed_tests::{Driver, Flaw, Lasting, Outcome, Scenario, Setting, apply, case};
use serde_json::Value;

use crate::desk::COMMAND;

fn doctor(arguments: &[&str]) -> Scenario {
    let mut command = Command::new(COMMAND);
    command.arg("doctor").args(arguments);
    Scenario::command(command)
}

struct Diagnosis(Value);

impl Diagnosis {
    fn of(outcome: Outcome) -> Self {
        let json: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(json["ok"], outcome.status.success());
        assert_eq!(json["checks"].as_array().unwrap().len(), 9);
        Self(json)
    }

    fn with(setting: Setting, code: i32) -> Self {
        Self::of(doctor(&["--json"]).set(setting).run_to_status(code))
    }

    fn checks(&self) -> impl Iterator<Item = &Value> {
        self.0["checks"].as_array().unwrap().iter()
    }

    fn named(&self, status: &str) -> Vec<&str> {
        let matching = self.checks().filter(|check| check["status"] == status);
        matching.map(|check| check["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_says(&self, name: &str, text: &str) {
        let detail = &self.checks().find(|check| check["name"] == name).unwrap()["detail"];
        assert!(detail.as_str().unwrap().contains(text), "{name}: {detail}");
    }
}

#[apply(case)]
fn a_sound_driver_passes_with_a_line_for_each_check() {
    // The user's own settings must not reach the checks.
    let outcome = doctor(&[]).env("GPU_TIMED", "0").env("GPU_TIMED_EVERY", "9").run();
    let statuses = Vec::from_iter(outcome.stdout.lines().filter_map(|line| line.split(' ').next()));
    assert_eq!(statuses.join(" "), "ok ok ok ok ok info ok info ok");
    assert!(!outcome.stdout.contains("not known"));
    assert_eq!(outcome.stderr, "");
    outcome.figure(format_args!("doctor took {:.1?}", outcome.elapsed));
}

#[apply(case)]
fn json_has_the_machine_and_every_device() {
    let diagnosis =
        Diagnosis::of(doctor(&["--json", "--device", "1"]).set(Setting::Devices(2)).run());
    assert_eq!(diagnosis.0["machine"]["devices"].as_array().unwrap().len(), 2);
    diagnosis.assert_says("driver", "; 0: ");
    diagnosis.assert_says("driver", "checked below");
    assert_eq!(diagnosis.named("ok").len(), 7);
}

#[apply(case)]
fn a_driver_of_cuda_11_8_passes() {
    let diagnosis = Diagnosis::of(doctor(&["--json"]).driver(Driver::Simulator11_8).run());
    diagnosis.assert_says("driver", "CUDA 11.8");
    assert_eq!(diagnosis.named("skipped"), ["contexts"]);
}

#[apply(case)]
fn no_driver_exits_with_2_and_names_the_library() {
    let outcome = doctor(&["--json"]).driver(Driver::Absent).run_to_status(2);
    assert_eq!(outcome.stderr, "gpu-timed: no driver found (looked for libcuda.so.1)\n");
    assert_eq!(outcome.stdout, "");
}

#[apply(case)]
fn each_check_fails_on_the_fault_that_it_looks_for() {
    for (setting, name, text) in [
        (Setting::Version(11_040), "driver", "older than 11.8"),
        (Setting::fail("cuInit", 1, 100, Lasting::Always), "driver", "cuInit failed with code 100"),
        (Setting::fail("cuCtxGetId", 2, 1, Lasting::Once), "contexts", "taken for a new one"),
        (Setting::Flaw(Flaw::NoHighMark), "nested peaks", "32 MiB, but measured 0 bytes"),
        (Setting::Flaw(Flaw::NoRelaxedMode), "capture", "spans broke a capture"),
        (Setting::Flaw(Flaw::EarlyShutdown), "reading at exit", "code 4"),
    ] {
        let diagnosis = Diagnosis::with(setting, 1);
        assert_eq!(diagnosis.named("failed"), [name]);
        diagnosis.assert_says(name, text);
    }
    let diagnosis = Diagnosis::with(Setting::Flaw(Flaw::SlowClock), 1);
    assert_eq!(diagnosis.named("failed"), ["kernel times", "reading at exit"]);
    diagnosis.assert_says("kernel times", "1 ms of kernels measured 0.500 ms");
}

#[apply(case)]
fn a_gpu_that_hangs_is_a_failure_and_not_a_hang() {
    let scenario = doctor(&["--json"]).set(Setting::Stall(true)).limit(Duration::from_secs(60));
    let diagnosis = Diagnosis::of(scenario.run_to_status(1));
    assert_eq!(diagnosis.named("failed").len(), 1);
    assert!(diagnosis.named("skipped").contains(&"reading at exit"));
}

#[apply(case)]
fn questions_are_answered_and_never_failed() {
    let diagnosis = Diagnosis::with(Setting::Costs(true), 0);
    diagnosis.assert_says("record on the GPU", "2.00 µs after a kernel, and 1.25 µs");
    diagnosis.assert_says("free", "at once");

    Diagnosis::with(Setting::LateFree(true), 0).assert_says("free", "late, so peaks");
    let diagnosis = Diagnosis::with(Setting::Pools(false), 0);
    assert_eq!(diagnosis.named("skipped"), ["nested peaks", "free"]);
}

#[apply(case)]
fn a_temporary_folder_with_a_comma_is_no_fault() {
    let folder = tempfile::TempDir::with_prefix("a, b {pid}").unwrap();
    let outcome = doctor(&["--json"]).simulated().env("TMPDIR", folder.path()).run();
    assert!(Diagnosis::of(outcome).named("ok").contains(&"reading at exit"));
}
