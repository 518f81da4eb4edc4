//! However `top` is ended, it ends, and leaves its terminal as it found it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use gpu_timed_tests::{apply, case};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};
use serde_json::json;

use crate::desk::Desk;
use crate::made_up::{Edit, MS, gpu_row, report};

/// `gpu-timed top`, which is killed if the test fails.
pub struct Top(Child);

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Top {
    #[track_caller]
    pub fn ending(&mut self) -> ExitStatus {
        let started = Instant::now();
        loop {
            match self.0.try_wait().unwrap() {
                Some(status) => return status,
                None => thread::sleep(Duration::from_millis(10)),
            }
            assert!(started.elapsed() < Duration::from_secs(20), "it is still running");
        }
    }

    fn signal(&self, signal: i32) {
        // SAFETY: `kill` touches no memory, and the process is one that this test started.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }
}

/// The report of a program that is still running.
fn save(desk: &Desk, calls: usize) {
    let running = json!({ "process": { "next_in_ns": 3_600_000 * MS, "wall_ns": calls } });
    desk.save("a.json", &report(&[gpu_row("step", &vec![MS; calls])]).with(running));
}

fn on_a_terminal(desk: &Desk, is_deaf: bool) -> (Top, File) {
    save(desk, 1);
    terminal_of_top(desk, Path::new("a.json"), is_deaf)
}

/// `top` once it has drawn its table, and our end of its terminal. Under `nohup` it is `is_deaf`.
pub fn terminal_of_top(desk: &Desk, path: &Path, is_deaf: bool) -> (Top, File) {
    let size = libc::winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the descriptors are new, and no other test's child inherits them.
    let [mut ours, theirs] = unsafe {
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        let ours = libc::posix_openpt(flags);
        assert_eq!([libc::unlockpt(ours), libc::ioctl(ours, libc::TIOCSWINSZ, &size)], [0, 0]);
        let mut name = [0; 64];
        assert_eq!(libc::ptsname_r(ours, name.as_mut_ptr(), name.len()), 0);
        [ours, libc::open(name.as_ptr(), flags)].map(|descriptor| File::from_raw_fd(descriptor))
    };
    let mut command = desk.command(&["top", path.to_str().unwrap()]);
    // SAFETY: these calls are async-signal-safe. They make that terminal the command's own.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::ioctl(0, libc::TIOCSCTTY, ptr::null::<u8>());
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            for signal in [SIGINT, SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::signal(SIGHUP, if is_deaf { libc::SIG_IGN } else { libc::SIG_DFL });
            Ok(())
        })
    };
    let top = Top(command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap());
    let mut shown = Vec::new();
    while !String::from_utf8_lossy(&shown).contains("GPU total") {
        let mut piece = [0; 4096];
        let length = ours.read(&mut piece).unwrap();
        shown.extend(&piece[..length]);
    }
    assert!(is_raw(&ours));
    (top, ours)
}

fn is_raw(terminal: &File) -> bool {
    // SAFETY: all zeroes is a valid `termios`, and the descriptor is open.
    unsafe {
        let mut modes: libc::termios = mem::zeroed();
        assert_eq!(libc::tcgetattr(terminal.as_raw_fd(), &mut modes), 0);
        modes.c_lflag & (libc::ICANON | libc::ECHO) == 0
    }
}

#[track_caller]
fn assert_is_put_back(mut terminal: File) {
    let mut rest = Vec::new();
    // Reading fails once the other end has closed.
    drop(terminal.read_to_end(&mut rest));
    assert!(!is_raw(&terminal) && rest.ends_with(b"\x1b[?25h\x1b[?7h\x1b[?1049l"));
}

#[apply(case)]
fn a_signal_ends_top_once_the_terminal_is_put_back() {
    for signal in [SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGUSR1] {
        let desk = Desk::new();
        let (mut top, terminal) = on_a_terminal(&desk, false);
        top.signal(signal);
        assert_eq!(top.ending().signal(), Some(signal));
        assert_is_put_back(terminal);
    }
}

#[apply(case)]
fn each_key_that_quits_puts_the_terminal_back_and_an_arrow_is_no_escape() {
    for key in [b'q', 0x1b, 0x03, 0x1c] {
        let desk = Desk::new();
        let (mut top, mut terminal) = on_a_terminal(&desk, false);
        terminal.write_all(b"\x1b[A").unwrap();
        thread::sleep(Duration::from_millis(300));
        assert!(is_raw(&terminal));
        terminal.write_all(&[key]).unwrap();
        assert_eq!(top.ending().code(), Some(0));
        assert_is_put_back(terminal);
    }
}

#[apply(case)]
fn top_ends_when_its_terminal_goes_away_even_if_no_signal_says_so() {
    for is_deaf in [false, true] {
        let desk = Desk::new();
        let (mut top, terminal) = on_a_terminal(&desk, is_deaf);
        drop(terminal);
        assert_ne!(top.ending().code(), Some(101), "it panicked");
    }
}

#[apply(case)]
fn top_ends_when_its_pipe_has_no_reader() {
    let desk = Desk::new();
    save(&desk, 1);
    let mut top = Top(desk.command(&["top", "a.json"]).stdout(Stdio::piped()).spawn().unwrap());
    top.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    save(&desk, 2);
    assert_eq!(top.ending().code(), Some(0));
}
