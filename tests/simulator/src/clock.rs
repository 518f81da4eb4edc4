//! The GPU's clock: the host's, plus any jumps. Work is given its end time as it is queued.

use std::time::Duration;

/// The end of work that never ends, and of all that is queued behind it.
pub const NEVER: u64 = u64::MAX;
/// Work queued on a stalled device starts here, and moves to the present on release.
pub const AFTER_STALL: u64 = 1 << 62;

pub struct Clock {
    pub jumped_ns: u64,
    pub stalled: bool,
    /// The host's time, if the call in progress has read it.
    pub host_ns: Option<u64>,
    /// The host's time at which the call in progress may return, or 0.
    pub busy_until: u64,
    latest: u64,
}

impl Clock {
    pub const fn new() -> Self {
        Self { jumped_ns: 0, stalled: false, host_ns: None, busy_until: 0, latest: 0 }
    }

    pub fn now(&mut self) -> u64 {
        let now = *self.host_ns.get_or_insert_with(host_ns) + self.jumped_ns;
        self.latest = self.latest.max(now);
        self.latest
    }

    /// Reads the host's clock only if the last reading leaves the answer open.
    pub fn has_passed(&mut self, time: u64) -> bool {
        time <= self.latest || (time < AFTER_STALL && time <= self.now())
    }

    pub fn keep_busy(&mut self, ns: u64) {
        self.busy_until = self.busy_until.max(*self.host_ns.get_or_insert_with(host_ns)) + ns;
    }

    /// When the call in progress hands its work to the device.
    pub fn earliest_start(&mut self) -> u64 {
        if self.stalled { AFTER_STALL } else { self.now().max(self.busy_until + self.jumped_ns) }
    }
}

#[inline]
pub fn host_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Passes some of `remaining_ns`. The naps are short, since another thread may move the clock.
pub fn pause(remaining_ns: u64) {
    const OVERSLEEP_NS: u64 = 100_000;
    match remaining_ns.checked_sub(OVERSLEEP_NS) {
        Some(nap_ns) => std::thread::sleep(Duration::from_nanos(nap_ns.min(2_000_000))),
        None => std::hint::spin_loop(),
    }
}
