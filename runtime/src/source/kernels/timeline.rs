//! Keeps the most recent kernels and copies one by one, and puts them on the spans' clock.

use std::collections::VecDeque;

use super::names::{NameId, Names};
use crate::{
    driver::cupti::Transfer,
    report::timeline::{DeviceWork, LaunchPoint},
    stats::timeline::push_and_drop_oldest,
};

const MOST_READINGS: usize = 4_096;

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Kernel(NameId),
    /// With its bytes.
    Transfer(Transfer, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub subject: Subject,
    pub device: u32,
    pub stream: u32,
    /// On CUPTI's clock.
    pub start_ns: u64,
    pub end_ns: u64,
    /// The innermost row that it belongs to.
    pub row: Option<u32>,
    /// The row, the thread and the time of the call that launched it.
    pub launch: Option<(u32, u64, u64)>,
}

#[derive(Default)]
pub(super) struct WorkTimeline {
    entries: VecDeque<Entry>,
    pub dropped: u64,
    /// CUPTI's clock and ours at the same moments, in order. The two run at slightly different rates.
    readings: VecDeque<(u64, u64)>,
}

impl WorkTimeline {
    pub fn push(&mut self, entry: Entry) {
        self.dropped += push_and_drop_oldest(&mut self.entries, entry);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.dropped = 0;
    }

    pub fn match_clocks(&mut self, cupti_ns: u64, host_ns: u64) {
        if self.readings.len() == MOST_READINGS {
            // Every other one goes, so that the rest still span the whole run.
            self.readings = self.readings.iter().copied().step_by(2).collect();
        }
        if self.readings.back().is_none_or(|&(last_ns, _)| last_ns < cupti_ns) {
            self.readings.push_back((cupti_ns, host_ns));
        }
    }

    /// Interpolates the clocks' offset between the readings on either side.
    fn host_ns(&self, cupti_ns: u64) -> Option<u64> {
        let next = self.readings.partition_point(|&(at_ns, _)| at_ns <= cupti_ns);
        let before = *self.readings.get(next.saturating_sub(1))?;
        let after = *self.readings.get(next).unwrap_or(&before);
        let since = |later: u64, earlier: u64| i128::from(later) - i128::from(earlier);
        let elapsed = since(cupti_ns, before.0);
        let scaled = (elapsed * since(after.1, before.1)).checked_div(since(after.0, before.0));
        Some((i128::from(before.1) + scaled.unwrap_or(elapsed)).max(0) as u64)
    }

    /// The entries as a report has them, but with the store's row numbers.
    pub fn export(&self, names: &Names) -> Vec<DeviceWork> {
        let transfers =
            ["copy to device", "copy to host", "copy on device", "memset"].map(Into::into);
        let export = |entry: &Entry| {
            let (name, bytes) = match entry.subject {
                Subject::Kernel(name) => (names.text(name), None),
                Subject::Transfer(kind, bytes) => {
                    (Clone::clone(&transfers[kind as usize]), Some(bytes))
                }
            };
            Some(DeviceWork {
                name,
                bytes,
                device: entry.device,
                stream: entry.stream,
                start_ns: self.host_ns(entry.start_ns)?,
                duration_ns: entry.end_ns - entry.start_ns,
                function: entry.row.map(|row| row as usize),
                launch: entry.launch.map(|(row, thread, at_ns)| LaunchPoint {
                    function: row as usize,
                    thread,
                    at_ns,
                }),
            })
        };
        self.entries.iter().filter_map(export).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_between_the_clocks_is_spread_between_readings() {
        let mut timeline = WorkTimeline::default();
        timeline.match_clocks(5_000, 100);
        timeline.match_clocks(6_000, 1_110);
        let placed = [4_950, 5_500, 6_200, 10].map(|ns| timeline.host_ns(ns).unwrap());
        assert_eq!(placed, [50, 605, 1_310, 0]);
    }
}
