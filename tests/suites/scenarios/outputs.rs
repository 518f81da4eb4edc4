//! Where reports go, and what becomes of bad environment values.

use std::{fs, os::unix::process::ExitStatusExt, path::Path, thread, time::Duration};

use gpu_timed_tests::{Gpu, Rows, Scenario, Setting, apply, case, tables};

use crate::support::{Figures, kernel, try_report};

fn one_call() {
    kernel(&Gpu::new(), 100);
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[apply(case)]
fn by_default_the_table_goes_to_stderr_and_nowhere_else() {
    let outcome = Scenario::new(one_call).env_remove("GPU_TIMED_OUTPUT").run();
    assert_eq!((tables(&outcome.stderr), outcome.stdout.as_str()), (1, ""));
    assert!(names_in(&outcome.dir).is_empty());
}

#[apply(case)]
fn keywords_match_in_any_case_and_spaces_are_ignored() {
    for (value, on_stdout, on_stderr) in
        [(" STDOUT ", 1, 0), ("None", 0, 0), ("stdout , stderr", 1, 1)]
    {
        let outcome = Scenario::new(one_call).env("GPU_TIMED_OUTPUT", value).run();
        assert_eq!((tables(&outcome.stdout), tables(&outcome.stderr)), (on_stdout, on_stderr));
        assert_eq!(outcome.stderr.is_empty(), on_stderr == 0);
    }
}

#[apply(case)]
fn each_file_gets_the_format_of_its_ending_and_its_folders_are_made() {
    let list = "a/b/r.txt, a/b/r.md, a/b/r.csv, a/b/r.json, a/b/r.html, a/b/r.trace.json";
    let outcome = Scenario::new(one_call).env("GPU_TIMED_OUTPUT", list).run();
    let names = ["r.csv", "r.html", "r.json", "r.md", "r.trace.json", "r.txt"];
    assert_eq!(names_in(&outcome.dir.join("a/b")), names);
    assert!(names.iter().all(|name| outcome.file(&format!("a/b/{name}")).contains("kernel")));
    assert_eq!((tables(&outcome.file("a/b/r.txt")), outcome.stderr.as_str()), (1, ""));
    assert_eq!(outcome.json("a/b/r.json")["format"], "gpu-timed");
    assert!(outcome.json("a/b/r.trace.json")["traceEvents"].is_array());
    assert!(
        outcome.file("a/b/r.html").contains("<html") && outcome.file("a/b/r.md").contains("| ")
    );
}

#[apply(case)]
fn the_process_id_rank_and_host_are_filled_in() {
    let outcome = Scenario::new(one_call)
        .env("GPU_TIMED_OUTPUT", "report.json,out/{host}-{rank}-{pid}.txt")
        .env("OMPI_COMM_WORLD_RANK", "5")
        .run();
    let report: gpu_timed::Report =
        serde_json::from_str(&outcome.file("report.rank5.json")).unwrap();
    assert_eq!((report.process.pid, report.process.rank), (outcome.pid, Some(5)));
    let name = format!("{}-5-{}.txt", report.machine.host, outcome.pid);
    assert_eq!(names_in(&outcome.dir.join("out")), [name]);
}

#[apply(case)]
fn an_integrated_gpu_has_no_peak_bandwidth() {
    let scenario = Scenario::new(one_call).set(Setting::MemoryBus { khz: 8_533_000, bits: 256 });
    let report = scenario.set(Setting::Integrated(true)).run().report();
    assert_eq!(report.machine.devices[0].peak_bytes_per_s, None);
}

#[apply(case)]
fn the_json_describes_the_machine_and_lists_sites_that_never_ran() {
    let h100 = Setting::MemoryBus { khz: 2_619_000, bits: 5_120 };
    let outcome = Scenario::new(one_call).set(h100).run();
    let report = outcome.report();
    assert_eq!(report.machine.devices[0].peak_bytes_per_s, Some(3_352_320_000_000));
    assert_eq!(report.machine.driver.as_deref(), Some("13.2"));
    assert_eq!(report.machine.devices[0].name, "CUDA simulator");
    let row = report.row("kernel");
    assert_eq!(row.name, "scenarios::support::kernel");
    assert!(row.file.ends_with("support.rs") && row.line > 0);
    let unused = report.functions.iter().find(|row| row.name.ends_with("::on_host")).unwrap();
    assert_eq!((unused.calls, outcome.stderr.contains("on_host")), (0, false));
}

#[apply(case)]
fn a_file_that_cannot_be_written_sends_the_table_to_stderr_with_the_reason() {
    let outcome = Scenario::new(|| {
        fs::write("taken", "").unwrap();
        one_call();
    })
    .env("GPU_TIMED_OUTPUT", "taken/a.json,taken/b.txt,report.json")
    .run();
    assert_eq!((tables(&outcome.stderr), outcome.row("kernel").calls), (1, 1));
    assert!(outcome.stderr.contains("taken/a.json") && outcome.stderr.contains("os error"));
}

#[apply(case)]
fn a_bad_value_gets_one_warning_and_the_default() {
    for (variable, value) in [
        ("GPU_TIMED", "perhaps"),
        ("GPU_TIMED_OUTPUT", "report.xlsx"),
        ("GPU_TIMED_MEMORY", "heap"),
        ("GPU_TIMED_EVERY", "-3"),
        ("GPU_TIMED_EVERY", "0"),
        ("GPU_TIMED_INTERVAL", "soon"),
    ] {
        let outcome = Scenario::new(|| {
            let gpu = Gpu::new();
            let _buffer = gpu.alloc_mib(1);
            (0..4).for_each(|_| kernel(&gpu, 10));
            let report = gpu_timed::snapshot();
            assert_eq!(report.row("kernel").counts(), (4, vec![]));
            assert_eq!(report.row("kernel").mib(), (1, 0, 0));
        })
        .env(variable, value)
        .run();
        let warns = |line: &&str| line.contains(variable) && line.contains(value);
        assert_eq!(outcome.stderr.lines().filter(warns).count(), 1, "{variable}={value}");
        assert_eq!(tables(&outcome.stderr), 1, "{variable}={value}");
    }
}

#[apply(case)]
fn a_killed_process_leaves_a_whole_recent_report() {
    let mut running = Scenario::new(|| {
        let gpu = Gpu::new();
        for _ in 0..25 {
            kernel(&gpu, 100);
            thread::sleep(Duration::from_millis(10));
        }
        loop {
            thread::park();
        }
    })
    .env("GPU_TIMED_INTERVAL", "50ms")
    .spawn();
    // The last calls must appear although their thread never makes another.
    running.wait_until(|dir| {
        let report = try_report(&dir.join("report.json"));
        report.is_some_and(|report| report.rows("kernel").iter().any(|row| row.counts().0 == 25))
    });
    let status = fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    let signals: Vec<i32> = (1..32).filter(|signal| caught >> (signal - 1) & 1 == 1).collect();
    assert_eq!(signals, [libc::SIGBUS, libc::SIGSEGV], "only Rust's own handlers");

    let outcome = running.kill();
    assert_eq!((outcome.status.signal(), outcome.stderr.as_str()), (Some(libc::SIGKILL), ""));
    assert_eq!(outcome.row("kernel").counts(), (25, vec![]));
}

#[apply(case)]
fn interval_reports_go_on_behind_a_kernel_that_never_ends() {
    let mut running = Scenario::new(|| {
        let gpu = Gpu::new();
        kernel(&gpu, u64::MAX);
        loop {
            thread::park();
        }
    })
    .env("GPU_TIMED_INTERVAL", "50ms")
    .faults_the_gpu()
    .limit(Duration::from_secs(9))
    .spawn();
    running.wait_until(|dir| {
        try_report(&dir.join("report.json")).is_some_and(|report| !report.rows("kernel").is_empty())
    });
    assert_eq!(running.kill().row("kernel").counts(), (0, vec![("unfinished", 1)]));
}
