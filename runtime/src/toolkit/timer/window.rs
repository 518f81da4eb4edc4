//! The latest finished laps.

use std::{collections::VecDeque, time::Duration};

const NS_PER_S: u128 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Window {
    pub size: usize,
    /// Each lap's number and time, by number. The device can finish one after a later lap.
    laps: VecDeque<(u64, Duration)>,
}

impl Window {
    pub fn resize(&mut self, size: usize) {
        self.size = size;
        self.laps.drain(..self.laps.len().saturating_sub(size));
    }

    pub fn add(&mut self, number: u64, time: Duration) {
        let at = self.laps.partition_point(|&(other, _)| other < number);
        self.laps.insert(at, (number, time));
        self.resize(self.size);
    }

    pub fn len(&self) -> usize {
        self.laps.len()
    }

    pub fn last(&self) -> Option<Duration> {
        self.laps.back().map(|&(_, time)| time)
    }

    pub fn mean(&self) -> Option<Duration> {
        let total: u128 = self.laps.iter().map(|(_, time)| time.as_nanos()).sum();
        let mean = total.checked_div(self.laps.len() as u128)?;
        Some(Duration::new((mean / NS_PER_S) as u64, (mean % NS_PER_S) as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_laps_do_not_overflow() {
        let mut window = Window { size: usize::MAX, ..Window::default() };
        (0..3).for_each(|number| window.add(number, Duration::MAX));
        assert_eq!(window.mean(), Some(Duration::MAX));
    }
}
