//! The host's clock: the processor's counter where it is steady, at 40% of `Instant`'s cost.

use std::sync::LazyLock;

use quanta::Clock;

static TICKER: LazyLock<Ticker> = LazyLock::new(|| {
    let clock = Clock::new();
    Ticker { origin: clock.raw(), scale: clock.delta_as_nanos(0, 1 << Ticker::SCALE_BITS), clock }
});

#[derive(Clone)]
pub(super) struct Ticker {
    clock: Clock,
    origin: u64,
    /// The nanoseconds in 2^32 ticks, kept here so that a conversion is one inlined product.
    scale: u64,
}

impl Ticker {
    const SCALE_BITS: u32 = 32;

    pub fn shared() -> Self {
        TICKER.clone()
    }

    #[inline(always)]
    pub fn read(&self) -> u64 {
        self.clock.raw()
    }

    #[inline(always)]
    pub fn to_ns(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.scale)) >> Self::SCALE_BITS) as u64
    }

    #[inline(always)]
    pub fn since_origin_ns(&self, reading: u64) -> u64 {
        self.to_ns(reading.saturating_sub(self.origin))
    }
}

/// The nanoseconds since it was first read.
#[inline(always)]
pub(super) fn now() -> u64 {
    TICKER.since_origin_ns(TICKER.read())
}
