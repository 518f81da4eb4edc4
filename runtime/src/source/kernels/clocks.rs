//! Converts between CUPTI's clock and the host's, which run at slightly different rates.

const MOST_READINGS: usize = 4_096;
const CUPTI: usize = 0;
const HOST: usize = 1;

/// Both clocks at the same moments, in order.
#[derive(Default)]
pub(super) struct Clocks(Vec<[u64; 2]>);

impl Clocks {
    pub fn add(&mut self, cupti_ns: u64, host_ns: u64) {
        if self.0.len() == MOST_READINGS {
            // Every other one goes, so that the rest still span the whole run.
            self.0 = self.0.iter().copied().step_by(2).collect();
        }
        if self.0.last().is_none_or(|last| last[CUPTI] < cupti_ns && last[HOST] < host_ns) {
            self.0.push([cupti_ns, host_ns]);
        }
    }

    pub fn to_host(&self, cupti_ns: u64) -> Option<u64> {
        self.convert(cupti_ns, CUPTI, HOST)
    }

    /// It is 0 if CUPTI has never told the time.
    pub fn to_cupti(&self, host_ns: u64) -> u64 {
        self.convert(host_ns, HOST, CUPTI).unwrap_or(0)
    }

    /// Interpolates the clocks' offset between the readings on either side.
    #[inline]
    fn convert(&self, ns: u64, from: usize, to: usize) -> Option<u64> {
        let next = self.0.partition_point(|reading| reading[from] <= ns);
        let before = self.0.get(next.saturating_sub(1))?;
        let after = self.0.get(next).unwrap_or(before);
        let elapsed = ns.wrapping_sub(before[from]).cast_signed();
        let [old, new] = [from, to].map(|clock| (after[clock] - before[clock]) as f64);
        let drift = elapsed as f64 * (new - old) / old.max(1.0);
        Some(before[to].saturating_add_signed(elapsed + drift as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_between_the_clocks_is_spread_between_readings() {
        let mut clocks = Clocks::default();
        clocks.add(5_000, 100);
        clocks.add(6_000, 1_110);
        let placed = [4_950, 5_500, 6_200, 10].map(|ns| clocks.to_host(ns).unwrap());
        assert_eq!(placed, [50, 605, 1_310, 0]);
        assert_eq!([50, 605, 1_310].map(|ns| clocks.to_cupti(ns)), [4_950, 5_500, 6_200]);
    }
}
