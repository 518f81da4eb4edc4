//! A signal reaches the program under `gpu-timed run` exactly once, whoever it was sent to.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout};
use std::{mem, ptr};

use gpu_timed_tests::{Scenario, apply, case};
use libc::{SIGHUP, SIGTERM, SIGUSR1, SIGUSR2};

use crate::desk::Desk;
use crate::run::start;

/// The highest of the numbers, so that it is passed on and taken after the others.
const LAST: i32 = SIGTERM;

/// Prints the number of each signal that it gets, until its stdin closes.
fn print_signals() {
    // SAFETY: all zeroes is a valid `sigset_t`, and every pointer is to a local or may be null.
    unsafe {
        if std::env::var_os("LEAVE_THE_GROUP").is_some() {
            assert_eq!(libc::setpgid(0, 0), 0);
        }
        let mut signals: libc::sigset_t = mem::zeroed();
        for signal in [SIGHUP, SIGUSR1, SIGUSR2, LAST] {
            libc::sigaddset(&mut signals, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
        std::thread::spawn(move || {
            loop {
                println!("{}", libc::sigwaitinfo(&signals, ptr::null_mut()));
            }
        });
    }
    println!("ready");
    std::io::stdin().lines().for_each(drop);
}

/// `gpu-timed run`, as the leader of a new process group.
struct Job {
    command: Child,
    printed: Lines<BufReader<ChildStdout>>,
    _desk: Desk,
}

impl Job {
    fn start(variables: &[(&str, &str)]) -> Self {
        let desk = Desk::new();
        let program = Scenario::program_command(print_signals);
        let mut command = desk.command(&["run", "--"]);
        command.arg(program.get_program()).process_group(0).envs(variables.iter().copied());
        command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut command = start(command);
        let printed = BufReader::new(command.stdout.take().unwrap()).lines();
        let mut job = Self { command, printed, _desk: desk };
        // Until the command knows that the program has started, it passes on every signal.
        assert_eq!(job.received(), [0; 0]);
        job
    }

    fn signal_the_command(&self, signal: i32) {
        // SAFETY: `kill` touches no memory, and the process is this test's own child.
        assert_eq!(unsafe { libc::kill(self.command.id().cast_signed(), signal) }, 0);
    }

    fn signal_the_group(&self, signal: i32) {
        // SAFETY: `killpg` touches no memory, and the group was made for this test's own child.
        assert_eq!(unsafe { libc::killpg(self.command.id().cast_signed(), signal) }, 0);
    }

    /// What the program gets before a last signal that goes through the command.
    fn received(&mut self) -> Vec<i32> {
        self.signal_the_command(LAST);
        let numbers = self.printed.by_ref().map(|line| line.unwrap().parse().unwrap());
        numbers.take_while(|&signal| signal != LAST).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.command.wait();
    }
}

#[apply(case)]
fn a_signal_to_the_group_reaches_the_program_once() {
    let mut job = Job::start(&[]);
    for signal in [SIGUSR1, SIGUSR1, SIGHUP, SIGUSR2] {
        // While the command is stopped the program takes its own copy, so a second cannot merge with it.
        job.signal_the_command(libc::SIGSTOP);
        job.signal_the_group(signal);
        assert_eq!(job.printed.next().unwrap().unwrap(), signal.to_string());
        job.signal_the_command(libc::SIGCONT);
        assert_eq!(job.received(), [0; 0]);

        job.signal_the_command(signal);
        assert_eq!(job.received(), [signal]);
    }
}

#[apply(case)]
fn a_program_that_left_the_group_gets_the_groups_signal_from_the_command() {
    let mut job = Job::start(&[("LEAVE_THE_GROUP", "1")]);
    job.signal_the_group(SIGUSR1);
    assert_eq!(job.received(), [SIGUSR1]);
}
