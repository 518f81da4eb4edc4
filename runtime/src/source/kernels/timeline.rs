//! Keeps the most recent kernels and copies one by one, and puts them on the spans' clock.

use std::{collections::VecDeque, sync::Arc};

use super::{
    names::Names,
    stacks::{Frames, Stack},
    window::Interval,
};
use crate::{
    driver::cupti::Transfer,
    report::timeline::{DeviceWork, LaunchPoint},
    stats::timeline::push_and_drop_oldest,
};

const MOST_READINGS: usize = 4_096;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub interval: Interval,
    /// With its bytes.
    pub transfer: Option<(Transfer, u64)>,
    /// The spans, the thread and the time of the call that launched it.
    pub launch: Option<(Stack, u32, u64)>,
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
    pub fn export(&self, names: &Names, frames: &Frames) -> Vec<DeviceWork> {
        let transfers: [Arc<str>; 4] =
            ["copy to device", "copy to host", "copy on device", "memset"].map(Into::into);
        let export = |&Entry { interval, transfer, launch }: &Entry| {
            let of_transfer = transfer.map(|(kind, _)| transfers[kind as usize].clone());
            Some(DeviceWork {
                name: of_transfer.or(interval.kernel.map(|name| names.text(name)))?,
                bytes: transfer.map(|(_, bytes)| bytes),
                device: interval.stream.device.into(),
                stream: interval.stream.stream,
                start_ns: self.host_ns(interval.start_ns)?,
                duration_ns: interval.end_ns - interval.start_ns,
                function: frames.row(interval.stack).map(|row| row as usize),
                launch: launch.and_then(|(stack, thread, at_ns)| {
                    let function = frames.row(stack)? as usize;
                    Some(LaunchPoint { function, thread: thread.into(), at_ns })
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
