//! `gpu-timed run` around shell programs: stdio, statuses and signals.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::ptr;

use gpu_timed_tests::{apply, case};

use crate::desk::{Desk, Printed};

/// Starts `command`, whose program prints a line once it is ready. The program ends, at the latest,
/// when the child's stdin is dropped.
pub fn start(mut command: Command) -> Child {
    // A shell starts background jobs with SIGINT ignored, and `nohup` does that to SIGHUP.
    for signal in [libc::SIGINT, libc::SIGHUP] {
        // SAFETY: `signal` is async-signal-safe.
        unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
    }
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    child
}

/// `Child::wait` would close stdin first, and so race the signal.
fn status_of(mut child: Child) -> Option<i32> {
    let _stdin = child.stdin.take();
    child.wait().unwrap().code()
}

#[apply(case)]
fn stdio_and_the_status_pass_through() {
    let desk = Desk::new();
    desk.write("input", "in\n");
    let mut command =
        desk.command(&["run", "--", "sh", "-c", "cat; echo \"$1\" >&2; exit 7", "sh", "--dir"]);
    let printed =
        Printed::from(command.stdin(File::open(desk.path("input")).unwrap()).output().unwrap());
    assert_eq!((printed.code, printed.stdout.as_str()), (Some(7), "in\n"));
    assert!(
        printed.stderr.starts_with("--dir\n") && printed.stderr.contains("no reports"),
        "{printed:?}"
    );
    assert_eq!(desk.call(&["run", "--", "sh", "-c", "kill -KILL $$"]).code, Some(128 + 9));
}

#[apply(case)]
fn a_program_that_cannot_start_leaves_no_folder() {
    let desk = Desk::new();
    desk.refuses("run -- ./missing", &["./missing: cannot be run"]);
    assert!(desk.list("runs").is_empty());
    desk.write("file", "").refuses("run --dir file/runs -- true", &["file/runs: cannot make"]);
}

#[apply(case)]
fn a_signal_to_the_command_reaches_the_program() {
    let desk = Desk::new();
    for (signal, script, code) in [
        (libc::SIGTERM, "echo ready; exec cat", 128 + 15),
        (libc::SIGINT, "echo ready; exec cat", 128 + 2),
        (
            libc::SIGTERM,
            "trap 'exit 3' TERM; echo ready; for _ in $(seq 2000); do sleep 0.05; done",
            3,
        ),
    ] {
        let child = start(desk.command(&["run", "--", "sh", "-c", script]));
        // SAFETY: `kill` touches no memory, and the process is this test's own child.
        assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
        assert_eq!(status_of(child), Some(code), "{script}");
    }
}

#[apply(case)]
fn ctrl_c_at_a_terminal_ends_the_program_and_not_the_command() {
    let (mut keyboard, mut terminal) = (0, 0);
    // SAFETY: the two pointers are valid, and the others may be null.
    let opened = unsafe {
        libc::openpty(&mut keyboard, &mut terminal, ptr::null_mut(), ptr::null(), ptr::null())
    };
    assert_eq!(opened, 0);
    // SAFETY: `openpty` gave both descriptors to this function alone.
    let (mut keyboard, _terminal) =
        unsafe { (File::from_raw_fd(keyboard), File::from_raw_fd(terminal)) };
    let desk = Desk::new();
    let mut command = desk.command(&["run", "--", "sh", "-c", "echo ready; exec cat"]);
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            match libc::setsid() > 0 && libc::ioctl(terminal, libc::TIOCSCTTY, 0) == 0 {
                true => Ok(()),
                false => Err(std::io::Error::last_os_error()),
            }
        })
    };
    let child = start(command);
    keyboard.write_all(b"\x03").unwrap();
    // Had the signal ended the command itself, there would be no code.
    assert_eq!(status_of(child), Some(128 + 2));
}

#[apply(case)]
fn a_runs_own_copy_of_a_report_is_not_counted_again() {
    let program = || {
        let _run = gpu_timed::Run::start(".").unwrap();
        (0..3).for_each(|_| drop(gpu_timed::span!("step")));
    };
    let outcome = gpu_timed_tests::Scenario::new(program).run();
    let shown = Desk::new().stdout(&format!("show --format json {}", outcome.dir.display()));
    let report: gpu_timed::Report = serde_json::from_str(&shown).unwrap();
    assert_eq!(gpu_timed_tests::Rows::row(&report, "step").calls, 3);
}
