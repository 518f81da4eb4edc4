//! Random numbers from a seed: SplitMix64.

#[derive(Default)]
pub(crate) struct Random(pub u64);

impl Random {
    /// From 0 up to, and not including, 1.
    pub fn fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        (self.fraction() * f64::from(limit)) as u32
    }
}
