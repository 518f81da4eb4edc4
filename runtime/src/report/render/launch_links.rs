//! Finds the slice on a thread's track that a kernel's arrow starts from.

use super::lanes::Placed;
use crate::report::timeline::LaunchPoint;

/// How many earlier calls of the same function are tried. More are open only among many tasks.
const MOST_TRIED: usize = 256;

struct HostSlice {
    function: usize,
    start_ns: u64,
    end_ns: u64,
    thread: u64,
    tid: u32,
}

#[derive(Default)]
pub(super) struct HostSlices(Vec<HostSlice>);

impl HostSlices {
    pub fn add(&mut self, thread: u64, first_tid: u32, slices: &[Placed]) {
        self.0.extend(slices.iter().map(|&Placed { item, lane, start_ns, end_ns }| HostSlice {
            function: item,
            start_ns,
            end_ns,
            thread,
            tid: first_tid + lane as u32,
        }));
    }

    pub fn sort(&mut self) {
        self.0.sort_unstable_by_key(|slice| (slice.function, slice.start_ns));
    }

    /// The `tid` of the launching call's slice, and the time of the launch. A call that is still
    /// open, or was sampled out, has no slice. A task's slice may be on another thread than its poll.
    pub fn around(
        &self,
        LaunchPoint { function, thread, at_ns }: LaunchPoint,
    ) -> Option<(u32, u64)> {
        let begun = self.0.partition_point(|it| (it.function, it.start_ns) <= (function, at_ns));
        let earlier = self.0[..begun].iter().rev().take(MOST_TRIED);
        let mut open =
            earlier.take_while(|it| it.function == function).filter(|it| it.end_ns >= at_ns);
        let slice = open.clone().find(|slice| slice.thread == thread).or_else(|| open.next())?;
        Some((slice.tid, at_ns))
    }
}
