//! Tells a signal that went to the whole process group from one that went to `run` alone.
//!
//! The kernel does not say which it was. Moving the program to a group of its own would take the
//! terminal from it. So an idle process stays in the group with the signals blocked, and what is
//! pending there went to the group. It is `cat`, since `pkill gpu-timed` would reach a fork too.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{fs, mem, ptr};

pub struct Witness(Child);

impl Witness {
    /// It ends when this process does, as its input closes. `None` where there is no `cat`.
    pub fn start(signals: &'static [c_int]) -> Option<Self> {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: all zeroes is a valid `sigset_t`, and the three calls are async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                let mut blocked: libc::sigset_t = mem::zeroed();
                libc::sigemptyset(&mut blocked);
                signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut blocked, signal));
                libc::sigprocmask(libc::SIG_BLOCK, &blocked, ptr::null_mut());
                Ok(())
            })
        };
        command.spawn().ok().map(Self)
    }

    /// Whether `signal` has reached it since it started. False where there is no `/proc`.
    pub fn has_seen(&self, signal: c_int) -> bool {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let pending = pending.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
        pending.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
