//! Order statistics, which a few disturbed samples cannot move.

/// Sampling stops once the median is known to within this share of itself.
const SETTLED: f64 = 0.005;

/// Values in ascending order. Every figure needs at least one.
#[derive(Default)]
pub(super) struct Sorted(Vec<f64>);

impl Sorted {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|&other| other <= value), value);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Interpolates between the two nearest values.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = share * (self.len() - 1) as f64;
        let (below, above) = (self.0[rank.floor() as usize], self.0[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.len() as f64
    }

    pub fn interquartile_range(&self) -> f64 {
        self.quantile(0.75) - self.quantile(0.25)
    }

    /// Judges by the notch of a box plot, which is roughly a 95% interval for the median.
    pub fn has_settled(&self) -> bool {
        1.57 * self.interquartile_range() / (self.len() as f64).sqrt() <= SETTLED * self.median()
    }

    /// The sign test's interval, which holds the true median 99 times in 100 for any distribution.
    pub fn median_interval(&self) -> (f64, f64) {
        let count = self.len() as f64;
        let left_out = ((count - 2.576 * count.sqrt() - 1.0) / 2.0) as usize;
        (self.0[left_out], self.0[self.len() - 1 - left_out])
    }
}

#[cfg(test)]
impl FromIterator<f64> for Sorted {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut sorted = Self::default();
        values.into_iter().for_each(|value| sorted.add(value));
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_only_the_mean() {
        let times = Sorted::from_iter([4.0, 1.0, 985.0, 2.0, 5.0, 3.0]);
        assert_eq!(
            [times.quantile(0.0), times.median(), times.interquartile_range()],
            [1.0, 3.5, 2.5]
        );
        assert_eq!(times.mean(), 1000.0 / 6.0);
    }

    #[test]
    fn a_wider_spread_needs_more_samples_to_settle() {
        let spread = |count: u32| Sorted::from_iter((0..count).map(|at| f64::from(98 + at % 5)));
        assert!(!spread(10).has_settled() && spread(100).has_settled());
        assert!(Sorted::from_iter([0.0; 10]).has_settled());
    }

    #[test]
    fn the_interval_has_the_ranks_of_the_binomial_table() {
        let ranks = |count: u32| Sorted::from_iter((1..=count).map(f64::from)).median_interval();
        assert_eq!([10, 20, 100].map(ranks), [(1.0, 10.0), (4.0, 17.0), (37.0, 64.0)]);
    }
}
