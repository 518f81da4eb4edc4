//! Several copies of the runtime in one process, as with two Python extensions.

use std::{process::Command, sync::LazyLock};

use gpu_timed::{Report, span};
use gpu_timed_tests::{Gpu, MIB, Rows, Scenario, apply, case};

use crate::{plugin::Plugin, support::report_in};

const COMMAND: &str = env!("CARGO_BIN_EXE_gpu-timed-command");

static SECOND: LazyLock<Plugin> = LazyLock::new(|| Plugin::load("libtwo.so"));

/// A span in one library allocates and frees 512 MiB, and then calls a span of 1 MiB in another.
fn one_library_calls_another() {
    extern "C" fn call_second() {
        SECOND.on_device(1, None);
    }
    let first = Plugin::load("libone.so");
    first.on_device(512, Some(call_second));
    std::mem::forget(first);
}

fn peak_mib(report: &Report, name: &str) -> u64 {
    report.row(name).memory.as_ref().expect("memory figures").peak_bytes / MIB
}

#[apply(case)]
fn each_has_its_exact_peak_and_files_of_its_own() {
    let outputs = "report.json,{pid}.json,a.b.trace.json";
    let outcome = Scenario::new(one_library_calls_another).env("GPU_TIMED_OUTPUT", outputs).run();
    let [first, second] = ["report.json", "report.2.json"].map(|file| report_in(&outcome, file));
    assert_eq!([peak_mib(&first, "allocate"), peak_mib(&second, "allocate")], [512, 1]);
    assert!(first.notes_of("copies")[0].contains("copy 1, in libone.so"), "{:?}", first.notes);
    assert!(second.notes_of("copies")[0].contains("copy 2, in libtwo.so"), "{:?}", second.notes);
    let pid = outcome.pid;
    for file in [&format!("{pid}.json"), &format!("{pid}.2.json"), "a.b.2.trace.json"] {
        assert!(outcome.file(file).contains("allocate"));
    }
}

#[apply(case)]
fn in_a_job_the_rank_comes_before_the_copys_number() {
    let outcome = Scenario::new(one_library_calls_another).env("RANK", "2").run();
    let files = ["report.rank2.json", "report.rank2.2.json"];
    assert_eq!(files.map(|file| peak_mib(&report_in(&outcome, file), "allocate")), [512, 1]);
    let mut show = Command::new(COMMAND);
    let shown = show.args(["show", "report.json", "--format", "json"]).current_dir(&outcome.dir);
    let both: Report = serde_json::from_slice(&shown.output().unwrap().stdout).unwrap();
    assert_eq!(both.row("allocate").calls, 2);
}

#[apply(case)]
fn a_peak_reaches_only_the_calls_that_were_open_at_the_time() {
    extern "C" fn back_in_the_host() {
        let gpu = Gpu::new();
        let _span = span!("inside", stream = gpu.stream);
        drop(gpu.alloc_mib(2));
        // This hides the library's 64 MiB from the pool's mark.
        gpu_timed::memory::reset(0).unwrap();
    }
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        drop(span!("before", stream = gpu.stream));
        drop(gpu.alloc_mib(256));
        SECOND.on_device(1, None);
        assert_eq!(gpu_timed::memory::stats(0).unwrap().peak_allocated, 256 * MIB);
        let _around = span!("around", stream = gpu.stream);
        SECOND.on_device(64, Some(back_in_the_host));
        SECOND.on_device(1, None);
    })
    .run();
    let [host, library] = ["report.json", "report.2.json"].map(|file| report_in(&outcome, file));
    assert_eq!(["before", "around", "inside"].map(|name| peak_mib(&host, name)), [0, 64, 2]);
    assert_eq!(peak_mib(&library, "allocate"), 64);
    assert!(host.notes_of("copies")[0].contains("in the executable"), "{:?}", host.notes);
}

#[apply(case)]
fn a_lone_copy_has_no_note() {
    let report = Scenario::new(|| SECOND.call("on_host")).run().report();
    assert_eq!((report.row("on_host").calls, report.notes_of("copies").len()), (1, 0));
}

#[apply(case)]
fn run_counts_processes_and_not_copies() {
    for (script, processes) in [(r#""$0""#, 1), (r#""$0" && "$0""#, 2)] {
        let program = Scenario::program_command(one_library_calls_another);
        let mut run = Command::new(COMMAND);
        run.args(["run", "--format", "json", "--", "sh", "-c", script]).arg(program.get_program());
        run.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let outcome = Scenario::command(run).env_remove("GPU_TIMED_OUTPUT").run();
        let json: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(json["processes"].as_array().map_or(1, Vec::len), processes);
        let report: Report = serde_json::from_value(json).unwrap();
        assert_eq!(report.row("allocate").calls, 2 * processes as u64);
        assert_eq!(peak_mib(&report, "allocate"), 512);
        let [note] = report.notes_of("copies")[..] else { panic!("{:?}", report.notes) };
        assert!(note.contains("2 copies of gpu-timed in one process"), "{note}");
    }
}
