//! `gpu-timed trace`, and its key in `top`, against running programs.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use gpu_timed::{Report, span};
use gpu_timed_tests::{Gpu, Rows, Running, Scenario, apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, Printed};
use crate::jobs::job_of;
use crate::made_up::{MS, gpu_row, report};
use crate::terminal::terminal_of_top;

/// It runs until `END` exists. With `AHEAD`, that many steps of work are always queued.
fn server() {
    let (gpu, ahead) = (Gpu::new(), std::env::var("AHEAD").map_or(0, |it| it.parse().unwrap()));
    let mut queued = std::collections::VecDeque::new();
    for step in 0.. {
        let span = span!("step", stream = gpu.stream);
        gpu.spin_us(4_000);
        drop(span);
        queued.push_back(gpu.stream.record_event(None).unwrap());
        (queued.len() > ahead).then(|| queued.pop_front().unwrap().synchronize().unwrap());
        if step == ahead {
            let rank = std::env::var("RANK").unwrap_or_default();
            fs::write(format!("ready{rank}"), std::process::id().to_string()).unwrap();
        }
        if Path::new("END").exists() {
            return;
        }
    }
}

fn on_standby(output: &str) -> Scenario {
    let scenario = Scenario::new(server).simulated().env("GPU_TIMED_OUTPUT", output);
    scenario.env("GPU_TIMED_KERNELS", "standby")
}

fn started(scenario: Scenario) -> Running {
    let mut running = scenario.spawn();
    running.wait_until(|dir| dir.join("ready").exists());
    running
}

/// One whose `app.json` tells for how long it has traced.
fn watched() -> Running {
    let mut running = started(on_standby("app.json").env("GPU_TIMED_INTERVAL", "20ms"));
    running.wait_until(|dir| dir.join("app.json").exists());
    running
}

fn figure(dir: &Path, name: &str) -> u64 {
    let report: Value = serde_json::from_slice(&fs::read(dir.join("app.json")).unwrap()).unwrap();
    report["process"][name].as_u64().unwrap()
}

fn wait_for_tracing(running: &mut Running) {
    let before = figure(running.dir(), "traced_ns");
    running.wait_until(|dir| figure(dir, "traced_ns") > before);
}

/// Returns once the program has run for a second without tracing.
fn wait_for_standby(running: &mut Running) {
    let mut latest = (u64::MAX, 0);
    running.wait_until(|dir| {
        let now = (figure(dir, "traced_ns"), figure(dir, "wall_ns"));
        latest = if now.0 == latest.0 { latest } else { now };
        now.1 > latest.1 + 1_000 * MS
    });
}

/// `gpu-timed trace`, which is killed if the test fails.
struct Asker(Child);

impl Drop for Asker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Asker {
    fn start(dir: &Path, line: &str) -> Self {
        let mut command = Desk::new().command(&Vec::from_iter(line.split(' ')));
        Self(
            command.current_dir(dir).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        )
    }

    fn wait(mut self) -> Printed {
        let stdout = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let stderr = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Printed { code: self.0.wait().unwrap().code(), stdout, stderr }
    }
}

fn call(running: &Running, line: &str) -> Printed {
    Asker::start(running.dir(), line).wait()
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` touches no memory, and the process is one that this test started.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

/// The report that was printed, which must lack no record, and its traced time in ms.
#[track_caller]
fn stretch(printed: &Printed) -> (Report, u64) {
    assert_eq!(printed.code, Some(0), "{printed:?}");
    let report: Report = serde_json::from_str(&printed.stdout).unwrap();
    report.assert_balanced();
    let work = report.row("step").launched.unwrap();
    assert!(work.kernels > 0 && work.kernel_ns == work.kernels * 4 * MS, "{work:?}");
    let traced_ns = json!(report)["process"]["traced_ns"].as_u64().unwrap();
    (report, traced_ns / MS)
}

#[track_caller]
fn assert_refused(printed: &Printed, text: &str) {
    let shape = (printed.code, printed.stdout.len(), printed.stderr.lines().count());
    assert!(shape == (Some(2), 0, 1) && printed.stderr.contains(text), "{printed:?}");
}

fn mailbox(dir: &Path) -> PathBuf {
    dir.join(format!(".gpu-timed-trace-{}.tmp", dir.metadata().unwrap().uid()))
}

#[apply(case)]
fn a_trace_is_whole_though_its_records_come_late_and_needs_no_interval_and_no_json() {
    let running = started(on_standby("out/app.prom").env("AHEAD", "150"));
    let mut kernels = 0;
    for path in ["out/app.prom", "out", "."] {
        let printed = call(&running, &format!("trace {path} --for 300MS --format json"));
        let (report, traced_ms) = stretch(&printed);
        assert_eq!((report.unrecorded(), printed.stderr.as_str()), (None, ""));
        assert!((300..2_000).contains(&traced_ms), "{traced_ms}");
        kernels += report.row("step").launched.unwrap().kernels;
        assert_eq!(fs::read_dir(running.dir().join("out")).unwrap().count(), 0);
    }
    fs::write(running.dir().join("END"), "").unwrap();
    let metrics = running.wait().file("out/app.prom");
    let mut totals = metrics.lines().filter(|it| it.starts_with("gpu_timed_kernels_total{"));
    assert!(totals.next().is_some_and(|it| it.ends_with(&format!(" {kernels}"))), "{metrics}");
}

#[apply(case)]
fn by_default_it_shows_the_table_of_two_seconds_and_a_program_that_traces_anyway_goes_on() {
    let mut running = started(
        on_standby("app.json").env("GPU_TIMED_KERNELS", "1").env("GPU_TIMED_INTERVAL", "20ms"),
    );
    running.wait_until(|dir| dir.join("app.json").exists());
    let printed = call(&running, "trace app.json");
    assert!(printed.stdout.contains("Kernel time:"), "{printed:?}");
    let seconds = printed.stdout.split_once(" s wall time").unwrap().0.rsplit(' ').next().unwrap();
    assert!(seconds.parse::<f64>().unwrap() >= 2.0, "{printed:?}");
    fs::write(running.dir().join("END"), "").unwrap();
    let step = running.wait().json("app.json")["functions"][0].take();
    assert_eq!(step["calls"], step["launched"]["kernels"]);
}

#[apply(case)]
fn the_ranks_of_a_run_trace_together_and_each_that_cannot_says_why() {
    let launcher = "for rank in 0 1; do RANK=$rank \"$0\" & done; \
                    RANK=2 GPU_TIMED_KERNELS=0 \"$0\" & \
                    RANK=3 CUPTI_STAND_IN=version=26 \"$0\" & \
                    RANK=4 GPU_TIMED_CUPTI=/no/such/file \"$0\" & wait";
    let job = job_of(server, &[], &["sh", "-c", launcher]).env("GPU_TIMED_KERNELS", "standby");
    let mut running = job.spawn();
    running.wait_until(|dir| {
        let run = dir.join("runs").read_dir().into_iter().flatten().flatten().next();
        let files = run.into_iter().flat_map(|run| run.path().read_dir().unwrap().flatten());
        files.filter(|it| it.path().extension().is_some_and(|it| it == "json")).count() == 5
    });
    let printed = call(&running, "trace . --for 200ms --format json");
    fs::write(running.dir().join("END"), "").unwrap();
    let processes = json!(stretch(&printed).0)["processes"].take();
    assert_eq!(Vec::from_iter(processes.as_array().unwrap().iter().map(|it| &it["rank"])), [0, 1]);
    assert_eq!(printed.stderr.lines().count(), 3, "{printed:?}");
    for (rank, why) in [(2, "not started with"), (3, "cannot stop"), (4, "/no/such/file")] {
        let start = format!("gpu-timed: warning: rank {rank} could not trace: ");
        let mut lines = printed.stderr.lines();
        assert!(lines.any(|line| line.starts_with(&start) && line.contains(why)), "{printed:?}");
    }
    let outcome = running.wait();
    let run = outcome.dir.join("runs").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_refused(&Asker::start(&run, "trace .").wait(), "this run has ended");
}

#[apply(case)]
fn a_files_name_reaches_its_ranks_and_no_other_program_in_the_folder() {
    let mut other = watched();
    let job = other.dir().join("job.json").display().to_string();
    let _ranks = ["0", "1"].map(|rank| {
        let mut running = on_standby(&job).env("RANK", rank).spawn();
        running.wait_until(|dir| dir.join(format!("ready{rank}")).exists());
        running
    });
    let of = |name: &str| {
        json!(stretch(&call(&other, &format!("trace {name} --for 100ms --format json"))).0)
    };
    assert_eq!(of("job.json")["processes"].as_array().unwrap().len(), 2);
    assert_eq!(of("job.rank1.json")["process"]["rank"], 1);
    wait_for_standby(&mut other);
    assert_eq!(figure(other.dir(), "traced_ns"), 0);
}

#[apply(case)]
fn an_asker_that_is_killed_or_interrupted_leaves_nothing_tracing_and_no_file() {
    let mut running = watched();
    for number in [libc::SIGKILL, libc::SIGTERM] {
        let mut asker = Asker::start(running.dir(), "trace app.json --for 1h");
        wait_for_tracing(&mut running);
        signal(asker.0.id(), number);
        assert_eq!(asker.0.wait().unwrap().signal(), Some(number));
        assert!(number == libc::SIGKILL || !mailbox(running.dir()).exists());
        wait_for_standby(&mut running);
        assert!(!mailbox(running.dir()).exists());
    }

    let asker = Asker::start(running.dir(), "trace app.json --for 1h");
    wait_for_tracing(&mut running);
    signal(asker.0.id(), libc::SIGSTOP);
    wait_for_standby(&mut running);
    signal(asker.0.id(), libc::SIGCONT);
    assert_refused(&asker.wait(), "while this command was suspended");
}

#[apply(case)]
fn two_askers_each_get_their_whole_stretch() {
    let mut running = watched();
    let long = Asker::start(running.dir(), "trace app.json --for 4s --format json");
    wait_for_tracing(&mut running);
    let short = call(&running, "trace . --for 100ms --format json");
    let [short, long] = [short, long.wait()].map(|printed| stretch(&printed).1);
    assert!((100..3_000).contains(&short) && long >= 4_000, "{short} and {long} ms");
    wait_for_standby(&mut running);
    assert!(!mailbox(running.dir()).exists());
}

#[apply(case)]
fn a_program_that_ends_gives_what_it_traced_and_one_that_is_killed_or_frozen_is_named() {
    let ask = |mut running: Running, end: fn(Running)| {
        let (pid, asker) =
            (running.pid(), Asker::start(running.dir(), "trace . --for 1h --format json"));
        wait_for_tracing(&mut running);
        running
            .wait_until(|dir| fs::read_to_string(dir.join("app.json")).unwrap().contains("spin"));
        // The asker must have seen the process alive.
        let request = mailbox(running.dir()).read_dir().unwrap().next().unwrap().unwrap().path();
        let size = || request.join("request").metadata().unwrap().len();
        let before = size();
        running.wait_until(|_| size() > before + 2);
        let waiting = std::thread::spawn(|| asker.wait());
        end(running);
        (pid, waiting.join().unwrap())
    };
    fn keep_folder_for_the_asker(dir: &Path) {
        while mailbox(dir).exists() {
            sleep(Duration::from_millis(10));
        }
    }
    let (pid, printed) = ask(watched(), |running| {
        fs::write(running.dir().join("END"), "").unwrap();
        keep_folder_for_the_asker(&running.wait().dir);
    });
    assert_eq!(stretch(&printed).0.unrecorded(), None);
    assert_eq!(printed.stderr, format!("gpu-timed: warning: pid {pid} ended during the trace\n"));

    let (pid, printed) = ask(watched(), |running| keep_folder_for_the_asker(&running.kill().dir));
    assert_refused(&printed, &format!("pid {pid} ended during the trace, and left no figures"));

    let running = watched();
    signal(running.pid(), libc::SIGSTOP);
    assert_refused(&call(&running, "trace app.json"), &format!("{} gave no answer", running.pid()));
}

/// Keeps a request alive by hand for a while, and says whether it got an answer.
fn is_answered(mailbox: &Path, looks: u32) -> bool {
    let own = mailbox.join("by-hand");
    fs::create_dir_all(&own).unwrap();
    let mut request = File::create(own.join("request")).unwrap();
    write!(request, "{}", json!({ "length": { "secs": 0, "nanos": 1 }, "output": null })).unwrap();
    (0..looks).any(|_| {
        request.write_all(b" ").unwrap();
        sleep(Duration::from_millis(50));
        own.read_dir().unwrap().count() > 1
    })
}

#[apply(case)]
fn only_a_mailbox_that_is_the_owners_alone_is_answered() {
    let running = watched();
    let (mailbox, elsewhere) = (mailbox(running.dir()), Desk::new());
    let assert_is_ignored = || {
        assert!(!is_answered(&mailbox, 30));
        assert_refused(&call(&running, "trace app.json"), "is not yours alone");
    };
    symlink(elsewhere.path(""), &mailbox).unwrap();
    assert_is_ignored();
    fs::remove_file(&mailbox).unwrap();
    fs::create_dir(&mailbox).unwrap();
    fs::set_permissions(&mailbox, Permissions::from_mode(0o770)).unwrap();
    assert_is_ignored();
    // Only root can give a folder away.
    if chown(&mailbox, Some(65_534), None).is_ok() {
        fs::set_permissions(&mailbox, Permissions::from_mode(0o700)).unwrap();
        assert_is_ignored();
        chown(&mailbox, Some(0), None).unwrap();

        let mut theirs = report(&[gpu_row("step", &[MS])]);
        theirs["process"]["next_in_ns"] = json!(MS);
        chown(elsewhere.save("a.json", &theirs).path("a.json"), Some(65_534), None).unwrap();
        elsewhere.refuses("trace a.json", &["another user's"]);
    }
    assert_eq!(figure(running.dir(), "traced_ns"), 0);
    fs::set_permissions(&mailbox, Permissions::from_mode(0o700)).unwrap();
    assert!(is_answered(&mailbox, 1_000));
}

#[apply(case)]
fn what_a_killed_asker_left_starts_no_trace_is_no_report_and_is_cleared() {
    let leave = |folder: &Path| {
        let own = mailbox(folder).join("killed");
        fs::create_dir_all(&own).unwrap();
        fs::set_permissions(mailbox(folder), Permissions::from_mode(0o700)).unwrap();
        fs::write(own.join("1.start"), report(&[gpu_row("step", &[MS])]).to_string()).unwrap();
        let mut request = File::create(own.join("request")).unwrap();
        write!(request, "{}", json!({ "length": { "secs": 9, "nanos": 0 } })).unwrap();
        request.set_modified(SystemTime::now() - Duration::from_secs(120)).unwrap();
    };
    let desk = Desk::new();
    leave(&desk.path(""));
    let output = desk.path("app.json").display().to_string();
    let mut running = started(on_standby(&output).env("GPU_TIMED_INTERVAL", "20ms"));
    running.wait_until(|_| !mailbox(&desk.path("")).exists());
    assert_eq!(figure(&desk.path(""), "traced_ns"), 0);

    let desk = Desk::new();
    desk.call(&["run", "true"]);
    let run = desk.list("runs").remove(0);
    fs::write(run.join("report.json"), report(&[gpu_row("step", &[MS])]).to_string()).unwrap();
    leave(&run);
    let printed = desk.call(&["show", "runs", "--format", "json"]);
    assert_eq!(
        (desk.json("runs")["functions"][0]["calls"].take(), &*printed.stderr),
        (json!(1), "")
    );
    assert!(desk.stdout("clean").starts_with("removed"));

    leave(&desk.path(""));
    desk.refuses("trace nothing.json", &["nothing.json", "no program answered", "standby"]);
    assert!(!mailbox(&desk.path("")).exists());
}

#[apply(case)]
fn a_bad_length_or_a_missing_folder_is_refused() {
    let desk = Desk::new();
    for length in ["2", "0s", "soon"] {
        desk.refuses(&format!("trace . --for {length}"), &[length, "such as 500ms"]);
    }
    desk.refuses("trace no/app.json", &["no/app.json", "No such file"]);
    assert_eq!(desk.list(""), [""; 0].map(PathBuf::from));
}

#[apply(case)]
fn in_top_t_shows_a_trace_until_another_key_and_quitting_takes_one_back() {
    let (mut running, desk) = (watched(), Desk::new());
    let (mut top, mut terminal) = terminal_of_top(&desk, &running.dir().join("app.json"), false);
    let mut press = |key: &[u8], texts: &[&str]| {
        terminal.write_all(key).unwrap();
        for text in texts {
            let mut shown = Vec::new();
            while !shown.ends_with(text.as_bytes()) {
                shown.push(0);
                terminal.read_exact(std::slice::from_mut(shown.last_mut().unwrap())).unwrap();
            }
        }
    };
    press(b"t", &["Tracing the kernels", "The trace.", "GPU 0, over ", "Kernel time:"]);
    press(b" ", &["The latest interval."]);
    press(b"t", &["Tracing the kernels"]);
    press(b"q", &["\x1b[?1049l"]);
    assert_eq!(top.ending().code(), Some(0));
    assert!(!mailbox(running.dir()).exists());
    wait_for_standby(&mut running);
}
