//! What a measured call counts for in an estimate, after Horvitz and Thompson.

#[derive(Clone, Copy)]
pub(crate) struct Weight {
    /// One over its chance of being timed: itself, and the calls that it stands for.
    pub calls: f32,
    /// Times the square of its duration, this is what it adds to the variance of a total.
    pub variance: f32,
}
