//! `Run`.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::Barrier,
    thread,
};

use gpu_timed::{Report, Run, span};
use gpu_timed_tests::{Driver, Gpu, Outcome, Rows, Scenario, apply, case, figure, in_forked_child};

use crate::support::SPANS_RECORD;

fn list(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn only_run(outcome: &Outcome) -> PathBuf {
    <[PathBuf; 1]>::try_from(list(&outcome.dir.join("runs"))).map(|[run]| run).unwrap()
}

#[track_caller]
pub fn read(outcome: &Outcome, name: &str) -> String {
    fs::read_to_string(only_run(outcome).join(name)).unwrap()
}

#[track_caller]
fn finished_report(outcome: &Outcome) -> Report {
    assert!(read(outcome, ".gpu-timed-run").ends_with("\nfinished\n"));
    assert!(read(outcome, "run.log").ends_with(" exited\n"));
    serde_json::from_str(&read(outcome, "report.json")).unwrap()
}

#[apply(case)]
fn the_log_has_the_arguments_the_machine_the_seed_and_every_entry() {
    let mut command = Scenario::program_command(|| {
        let run = Run::start("runs").unwrap();
        std::env::set_current_dir("/").unwrap();
        run.param("lr", 0.5);
        run.log("two\nlines\n");
        run.save("a/last", |file| file.write_all(b"one")).unwrap();
        run.save("a/last", |file| file.write_all(b"three")).unwrap();
        run.copy("a/last", "best").unwrap();
    });
    command.args(["--name", "a b"]);
    let outcome = Scenario::command(command).simulated().env("GPU_TIMED_SEED", " 7 ").run();
    let log = read(&outcome, "run.log");
    let mut rest = log.strip_prefix("arguments: ").unwrap();
    for part in [
        " --name 'a b'\n",
        "\ndevice 0: CUDA simulator",
        "\nseed: 7 (from GPU_TIMED_SEED)\n",
        "Z param lr = 0.5\n",
        "Z two\n    lines\n2",
        "Z saved a/last (3 B)\n",
        "Z saved a/last (5 B), replacing 3 B written at 2",
        "Z copied a/last to best (5 B)\n",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {log}")).1;
    }
    assert_eq!(read(&outcome, "best"), "three");
    assert_eq!(outcome.counters()["contexts_created"], 0);
}

#[apply(case)]
fn a_limit_on_file_size_sends_the_log_to_stderr_and_kills_nothing() {
    let outcome = Scenario::new(|| {
        let run = Run::start("runs").unwrap();
        run.log("x".repeat(2_000));
        let limit = libc::rlimit { rlim_cur: 2_000, rlim_max: 2_000 };
        // SAFETY: the pointer is to a limit.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        run.log("past the limit");
    })
    .driver(Driver::Absent)
    .env("GPU_TIMED_OUTPUT", "none")
    .run();
    assert!(outcome.stderr.contains("past the limit"), "{}", outcome.stderr);
}

#[apply(case)]
fn the_seed_is_the_callers_or_the_variables_or_by_chance() {
    let program = |given: Option<u64>| {
        let [first, second] = [(); 2].map(|()| Run::start_with_seed("runs", given).unwrap());
        print!("{} {}", first.seed(), second.seed());
    };
    let seeds = |given: Option<u64>, variable: &str| {
        let scenario = Scenario::with(given, program).driver(Driver::Absent);
        let outcome = scenario.env("GPU_TIMED_SEED", variable).run();
        let seeds = outcome.stdout.split(' ').map(|seed| seed.parse().unwrap());
        (Vec::<u64>::from_iter(seeds), outcome.stderr.clone())
    };
    assert_eq!(seeds(Some(1), "2"), (vec![1, 1], String::new()));
    assert_eq!(seeds(None, "2"), (vec![2, 2], String::new()));
    let ((blank, silence), (bad, warning)) = (seeds(None, ""), seeds(None, "-3"));
    assert_eq!(BTreeSet::from_iter([blank, bad].concat()).len(), 4);
    assert_eq!((silence.as_str(), warning.lines().count()), ("", 1));
    assert!(warning.contains("\"-3\" in GPU_TIMED_SEED"), "{warning}");
}

#[apply(case)]
fn the_report_lands_in_the_folder_at_exit() {
    let program = |starts_late: bool| {
        let _early = (!starts_late).then(|| Run::start("runs").unwrap());
        let gpu = Gpu::new();
        let span = span!("step", stream = gpu.stream);
        gpu.spin_us(20_000);
        drop(span);
        if starts_late {
            gpu_timed::report();
            Run::start("runs").unwrap();
            std::process::exit(0);
        }
    };
    for starts_late in [false, true] {
        let outcome = Scenario::with(starts_late, program).env("GPU_TIMED_OUTPUT", "none").run();
        let report = finished_report(&outcome);
        if SPANS_RECORD {
            assert_eq!(report.row("step").gpu.as_ref().unwrap().count, 1);
        } else {
            assert_eq!(report.notes_of("not_recording"), ["Spans were compiled out."]);
        }
        assert_eq!(outcome.stderr, "");
    }
}

#[apply(case)]
fn a_run_without_spans_or_recording_still_finishes() {
    for switch in ["1", "0"] {
        let scenario = Scenario::new(|| drop(Run::start("runs").unwrap())).simulated();
        let outcome = scenario.env("GPU_TIMED", switch).run();
        let report = finished_report(&outcome);
        assert_eq!((report.process.pid, report.machine.devices.len()), (outcome.pid, 1));
        assert_eq!(
            report.notes_of("not_recording").len(),
            usize::from(switch == "0" || !SPANS_RECORD)
        );
        assert_eq!(outcome.stderr, "");
    }
}

#[apply(case)]
fn a_forked_child_finishes_its_own_run_and_not_its_parents() {
    let program = || {
        let run = Run::start("runs").unwrap();
        in_forked_child(|| drop(Run::start("child").unwrap()));
        let is_finished = |folder: &Path| {
            fs::read_to_string(folder.join(".gpu-timed-run")).unwrap().contains("finished")
        };
        assert!(!is_finished(run.dir()) && is_finished(&list("child".as_ref())[0]));
    };
    finished_report(&Scenario::new(program).simulated().run());
}

#[apply(case)]
fn a_removed_folder_stays_removed_and_its_lines_go_to_stderr() {
    let program = || {
        let run = Run::start("runs").unwrap();
        fs::remove_dir_all("runs").unwrap();
        run.log("precious");
        drop(span!("step"));
    };
    let outcome =
        Scenario::new(program).driver(Driver::Absent).env("GPU_TIMED_OUTPUT", "none").run();
    assert!(!outcome.dir.join("runs").exists());
    assert!(outcome.stderr.contains("run.log") && outcome.stderr.ends_with(": precious\n"));
}

#[apply(case)]
fn a_save_or_copy_that_fails_leaves_the_old_file_whole() {
    let program = || {
        let run = Run::start("runs").unwrap();
        run.save("last", |file| file.write_all(b"old")).unwrap();
        let half = |file: &mut fs::File| file.write_all(b"ne");
        let error = run
            .save("last", |file| half(file).and(Err(ErrorKind::StorageFull.into())))
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        assert!(error.to_string().starts_with("cannot save last: "), "{error}");
        let panics = || run.save("last", |file| half(file).map(|()| panic!("on purpose")));
        assert!(std::panic::catch_unwind(panics).is_err());
        assert_eq!(run.copy("missing", "last").unwrap_err().kind(), ErrorKind::NotFound);
        assert!(run.copy(".", "last").is_err());
        run.copy("last", "last").unwrap();
        for name in ["../escaped", "run.log", ""] {
            assert_eq!(run.save(name, half).unwrap_err().kind(), ErrorKind::InvalidInput);
            assert_eq!(run.copy("last", name).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        assert_eq!(list(run.dir()).len(), 3);
        let error = Run::start(run.dir().join("last")).unwrap_err().to_string();
        assert!(
            error.starts_with("cannot start a run in ") && error.contains("/last: "),
            "{error}"
        );
    };
    let outcome = Scenario::new(program).driver(Driver::Absent).run();
    assert_eq!(read(&outcome, "last"), "old");
    assert!(read(&outcome, "run.log").contains("cannot copy missing to last: "));
}

#[apply(case)]
fn a_save_that_is_killed_half_way_leaves_the_old_file_whole() {
    let program = || {
        let run = Run::start("runs").unwrap();
        run.save("last", |file| file.write_all(b"old")).unwrap();
        let never_ends = |file: &mut fs::File| -> io::Result<()> {
            file.write_all(b"ne")?;
            fs::write("half-way", "")?;
            loop {
                thread::park();
            }
        };
        run.save("last", never_ends).unwrap();
    };
    let mut running = Scenario::new(program).driver(Driver::Absent).spawn();
    running.wait_until(|dir| dir.join("half-way").exists());
    let outcome = running.kill();
    assert_eq!(read(&outcome, "last"), "old");
    assert!(read(&outcome, "run.log").ends_with("saved last (3 B)\n"));
}

#[apply(case)]
fn a_thousand_runs_at_once_get_a_thousand_folders() {
    fn hundred() {
        let together = Barrier::new(100);
        let start = || (together.wait(), Run::start("runs").unwrap());
        thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(start))));
    }
    let program = || {
        let spawn = |mut command: Command| command.spawn().unwrap();
        let children = [(); 10].map(|()| spawn(Scenario::program_command(hundred)));
        assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 10]);
        let folders = list("runs".as_ref());
        let complete = folders.iter().filter(|folder| list(folder).len() == 3).count();
        assert_eq!((folders.len(), complete), (1_000, 1_000));
        figure(format!(
            "10 processes of 100 threads: {complete} folders, each with log and report"
        ));
    };
    Scenario::new(program).driver(Driver::Absent).run();
}
