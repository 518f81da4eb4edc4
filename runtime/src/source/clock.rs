//! The host's clock: the processor's counter where it is steady, at 40% of `Instant`'s cost.

use std::sync::LazyLock;

use quanta::Clock;

const SCALE_BITS: u32 = 32;

struct Calibrated {
    clock: Clock,
    origin: u64,
    /// The nanoseconds in 2^32 ticks, kept here so that a conversion is one inlined product.
    scale: u64,
}

static CLOCK: LazyLock<Calibrated> = LazyLock::new(|| {
    let clock = Clock::new();
    Calibrated { origin: clock.raw(), scale: clock.delta_as_nanos(0, 1 << SCALE_BITS), clock }
});

/// The nanoseconds since it was first read. That first reading calibrates it, which is slow.
#[inline(always)]
pub(crate) fn now() -> u64 {
    let Calibrated { clock, origin, scale } = &*CLOCK;
    ((u128::from(clock.raw().saturating_sub(*origin)) * u128::from(*scale)) >> SCALE_BITS) as u64
}
