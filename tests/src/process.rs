//! What a scenario's program does with its own process.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// Runs `work` in a forked child, which must pass its assertions and exit through its handlers.
#[track_caller]
pub fn in_forked_child(work: impl FnOnce()) {
    // SAFETY: the child only runs what is being tested, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it has no preconditions. The alarm turns a deadlock into a failure.
        unsafe { libc::alarm(30) };
        std::process::exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
    }
    let mut status = -1;
    // SAFETY: the pointer is to an integer.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0, "the child's wait status");
}

pub fn resident_kib() -> i64 {
    status_kib("VmRSS:").cast_signed()
}

pub fn peak_resident_bytes() -> u64 {
    status_kib("VmHWM:") << 10
}

fn status_kib(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_end_matches("kB").trim().parse().unwrap()
}
