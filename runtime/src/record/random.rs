//! Spaces samples unevenly, since a fixed stride could keep step with a periodic program.

/// A linear congruential generator, whose high bits are random enough for that.
#[derive(Default)]
pub(super) struct Random(u64);

impl Random {
    pub fn below(&mut self, limit: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((self.0 >> 32) * u64::from(limit)) >> 32) as u32
    }
}
