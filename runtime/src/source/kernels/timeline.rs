//! Keeps the most recent kernels and copies one by one, and puts them on the spans' clock.

use std::{collections::VecDeque, sync::Arc};

use super::{
    clocks::Clocks,
    names::Names,
    stacks::{Frames, Stack},
    window::Interval,
};
use crate::{
    driver::cupti::Transfer,
    report::timeline::{DeviceWork, LaunchPoint},
    stats::timeline::push_and_drop_oldest,
};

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
}

impl WorkTimeline {
    pub fn push(&mut self, entry: Entry) {
        self.dropped += push_and_drop_oldest(&mut self.entries, entry);
    }

    /// The entries as a report has them, but with the store's row numbers.
    pub fn export(&self, names: &Names, frames: &Frames, clocks: &Clocks) -> Vec<DeviceWork> {
        let transfers: [Arc<str>; 4] =
            ["copy to device", "copy to host", "copy on device", "memset"].map(Into::into);
        let export = |&Entry { interval, transfer, launch }: &Entry| {
            let of_transfer = transfer.map(|(kind, _)| transfers[kind as usize].clone());
            Some(DeviceWork {
                name: of_transfer.or(interval.kernel().map(|name| names.text(name)))?,
                bytes: transfer.map(|(_, bytes)| bytes),
                device: interval.stream.device.into(),
                stream: interval.stream.stream,
                start_ns: clocks.to_host(interval.start_ns)?,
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
