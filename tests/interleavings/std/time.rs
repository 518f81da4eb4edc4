//! The model's one clock, which moves only with its threads' steps and sleeps.

use std::cell::Cell;
pub use std::time::*;

std::thread_local!(static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) });

pub fn skip(time: Duration) {
    NOW.set(NOW.get() + time);
}

/// No two readings are the same.
pub fn now_ns() -> u64 {
    skip(Duration::from_nanos(20));
    NOW.get().as_nanos() as u64
}

#[derive(Clone, Copy)]
pub struct Instant(u64);

impl Instant {
    pub fn now() -> Self {
        Self(now_ns())
    }

    pub fn elapsed(&self) -> Duration {
        Self::now().saturating_duration_since(*self)
    }

    pub fn saturating_duration_since(&self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl std::ops::Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time.as_nanos() as u64)
    }
}

pub mod quanta {
    #[derive(Default)]
    pub struct Clock;

    impl Clock {
        pub fn new() -> Self {
            Self
        }

        pub fn raw(&self) -> u64 {
            super::now_ns()
        }

        pub fn delta_as_nanos(&self, start: u64, end: u64) -> u64 {
            end - start
        }
    }
}
