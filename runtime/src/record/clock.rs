//! The host's clock: the processor's counter where it is steady, at 40% of `Instant`'s cost.

use std::sync::LazyLock;

use quanta::Clock;

static CLOCK: LazyLock<(Clock, u64)> = LazyLock::new(|| {
    let clock = Clock::new();
    let origin = clock.raw();
    (clock, origin)
});

/// The nanoseconds since it was first read.
#[inline]
pub(super) fn now() -> u64 {
    let (clock, origin) = &*CLOCK;
    clock.delta_as_nanos(*origin, clock.raw())
}
