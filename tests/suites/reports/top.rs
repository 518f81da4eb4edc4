//! What a running program is doing now: `top`, `show --since`, and two snapshots of one process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::{ptr, thread};

use gpu_timed::span;
use gpu_timed_tests::{Gpu, Running, Scenario, apply, case};
use serde_json::json;

use crate::agreement::number;
use crate::desk::{Desk, lines_of};
use crate::jobs::job_of;
use crate::made_up::{Edit, MS, gpu_row, report};

fn steps(gpu: &Gpu, count: u32, us: u64) {
    let hold = gpu.hold();
    for _ in 0..count {
        let _span = span!("step", stream = gpu.stream);
        gpu.spin_us(us);
    }
    drop(hold);
    gpu.synchronize();
}

/// Its steps take 100 µs until `SLOW` exists, and then 900 µs until `END` does.
fn server() {
    let gpu = Gpu::new();
    let exists = |name: &str| Path::new(&std::env::var_os("SIGNS").unwrap()).join(name).exists();
    while !exists("END") {
        steps(&gpu, 20, if exists("SLOW") { 900 } else { 100 });
    }
}

#[apply(case)]
fn since_gives_the_slowdown_that_the_lifetime_hides_and_snapshots_are_not_summed() {
    let outcome = Scenario::new(|| {
        let gpu = Gpu::new();
        for (name, count, us) in [("old.json", 300, 100), ("new.json", 10, 900)] {
            steps(&gpu, count, us);
            fs::write(name, json!(gpu_timed::snapshot()).to_string()).unwrap();
        }
    })
    .simulated()
    .run();
    let desk = Desk::new();
    desk.write("old.json", outcome.file("old.json")).write("new.json", outcome.file("new.json"));
    let mean = |line: &str| desk.json(line)["functions"][0]["gpu"]["mean_ns"].as_f64().unwrap();
    assert!((mean("new.json --since old.json") / mean("old.json") / 9.0 - 1.0).abs() < 0.001);

    for paths in [["old.json", "new.json"], ["new.json", "old.json"]] {
        let printed = desk.call(&["show", paths[0], paths[1]]);
        assert_eq!(lines_of(&printed.stdout, "step")[0][1], "310");
        assert!(
            printed.stderr.contains("are of one process") && printed.stderr.contains("--since")
        );
    }
    desk.refuses("show old.json --since new.json", &["new.json", "later"]);
    desk.save("other.json", &report(&[gpu_row("step", &[MS])]));
    desk.refuses("show new.json --since other.json", &["other.json", "another process"]);

    // An older report has no id, so two that look alike may still be of two processes.
    desk.save(
        "twin.json",
        &report(&[gpu_row("step", &[MS])]).with(json!({ "process": { "wall_ns": 1 } })),
    );
    assert!(
        desk.call(&["show", "other.json", "twin.json"]).stderr.contains("may be of one process")
    );
}

/// `gpu-timed top`, which is killed if the test fails.
struct Top(Child);

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn two_ranks(signs: &Desk) -> Running {
    let launcher =
        ["sh", "-c", "for rank in 0 1; do RANK=$rank \"$0\" & echo $! > pid$rank; done; wait"];
    let mut running = job_of(server, &[], &launcher).env("SIGNS", signs.path("")).spawn();
    running.wait_until(|dir| fs::metadata(dir.join("pid1")).is_ok_and(|it| it.len() > 0));
    running
}

#[apply(case)]
fn top_prints_a_jobs_latest_intervals_and_says_who_has_stopped() {
    let desk = Desk::new();
    let running = two_ranks(&desk);
    let mut command =
        desk.command(&["top", running.dir().join("runs").to_str().unwrap(), "--sort", "calls"]);
    let mut top = Top(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(top.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut wait_for = |what: &str, is_it: &dyn Fn(&str) -> bool| {
        assert!(lines.any(|line| is_it(&line)), "{what}")
    };
    let has_mean = |us: f64| {
        move |line: &str| {
            // The time that is followed by a percentile and the host's total.
            let cells = lines_of(line, "step").pop().filter(|cells| cells.len() >= 8);
            cells.is_some_and(|it| {
                it[it.len() - 3].ends_with("µs")
                    && (number(it[it.len() - 3]) / us / 1e3 - 1.0).abs() < 0.05
            })
        }
    };
    wait_for("both ranks", &|line| line.contains("2 processes"));
    wait_for("the quick steps", &has_mean(100.0));
    desk.write("SLOW", "");
    wait_for("the slow steps alone", &has_mean(900.0));

    let pid = fs::read_to_string(running.dir().join("pid1")).unwrap().trim().parse().unwrap();
    // SAFETY: `kill` touches no memory, and the process is one that this test started.
    assert_eq!(unsafe { libc::kill(pid, libc::SIGKILL) }, 0);
    wait_for("the killed rank", &|line| {
        line.starts_with("Stopped writing") && line.ends_with("rank 1")
    });
    desk.write("END", "");
    wait_for("the other's end", &|line| line == "Ended: rank 0");
    lines.for_each(drop);
    assert_eq!(top.0.wait().unwrap().code(), Some(0));
}

#[apply(case)]
fn top_ends_for_a_file_that_nobody_rewrites_and_refuses_a_missing_one() {
    let desk = Desk::new();
    let text = desk.save("a.json", &report(&[gpu_row("step", &[MS])])).stdout("top a.json");
    assert!(
        lines_of(&text, "step").len() == 1 && text.contains("without GPU_TIMED_INTERVAL"),
        "{text}"
    );
    desk.refuses("top nothing.json", &["nothing.json"]);
}

#[apply(case)]
fn on_a_terminal_top_redraws_until_q_and_puts_the_terminal_back() {
    let desk = Desk::new();
    let scenario = Scenario::new(server).simulated().env("SIGNS", desk.path(""));
    let mut running = scenario.env("GPU_TIMED_INTERVAL", "50ms").spawn();
    running.wait_until(|dir| dir.join("report.json").exists());

    let (mut ours, mut theirs) = (0, 0);
    let size = libc::winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: each pointer is to a local or may be null, and the two descriptors are new.
    let [mut terminal, theirs] = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, ptr::null_mut(), ptr::null(), &size), 0);
        [ours, theirs].map(|descriptor| File::from_raw_fd(descriptor))
    };
    let mut command = desk.command(&["top", running.dir().join("report.json").to_str().unwrap()]);
    // SAFETY: `setsid` is async-signal-safe. It keeps the command from the tester's own terminal.
    unsafe { command.pre_exec(|| Ok(_ = libc::setsid())) };
    let mut top = Top(command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap());
    drop(command);

    let mut shown = Vec::new();
    while String::from_utf8_lossy(&shown).matches("GPU total").count() < 3 {
        let mut piece = [0; 4096];
        let length = terminal.read(&mut piece).unwrap();
        shown.extend(&piece[..length]);
    }
    terminal.write_all(b"q").unwrap();
    let rest = thread::spawn(move || {
        let mut rest = Vec::new();
        // Reading fails once the other end has closed.
        drop(terminal.read_to_end(&mut rest));
        rest
    });
    assert_eq!(top.0.wait().unwrap().code(), Some(0));
    assert!(shown.starts_with(b"\x1b[?1049h") && rest.join().unwrap().ends_with(b"\x1b[?1049l"));
}
