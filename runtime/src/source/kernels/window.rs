//! Puts the intervals of work in order of start, since records come in no order.
//!
//! They wait in a window, and the older half moves on each time that it fills. Every buffer that
//! CUPTI has out can come late, so the window grows with their number.

use super::{names::NameId, stacks::Stack};

/// The window keeps this many intervals, or a buffer's worth for each buffer if that is more.
const LEAST_KEPT: usize = 1 << 15;
const KEPT_FOR_A_BUFFER: usize = 5_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StreamKey {
    pub device: u16,
    /// The low bits of the context's number, which tell apart those that are alive together.
    pub context: u16,
    pub stream: u32,
}

/// When a kernel, a copy or a fill ran, on CUPTI's clock.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    pub stream: StreamKey,
    pub stack: Stack,
    pub part: Part,
    /// Only a kernel has a name of its own.
    pub name: NameId,
}

/// What some work counts as in its device's account.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Compute,
    Communication,
    Copy,
    /// It was launched before a reset, or while recording was off.
    Unrecorded,
}

impl Part {
    /// A kernel communicates if its name, mangled or not, starts with `nccl`.
    pub fn of_kernel(name: &[u8]) -> Self {
        let is_prefix = |byte: &&u8| name.starts_with(b"_Z") && b"_ZNL0123456789".contains(byte);
        let rest = &name[name.iter().take_while(is_prefix).count()..];
        if rest.starts_with(b"nccl") { Self::Communication } else { Self::Compute }
    }
}

impl Interval {
    pub fn kernel(&self) -> Option<NameId> {
        matches!(self.part, Part::Compute | Part::Communication).then_some(self.name)
    }
}

#[derive(Default)]
pub(super) struct Window {
    intervals: Vec<Interval>,
    /// The most buffers that CUPTI has had out since the window last filled.
    buffers: usize,
}

impl Window {
    /// Adds an interval that came with this many `buffers` out, and gives those that move on.
    pub fn push(&mut self, interval: Interval, buffers: usize, moves_on: impl FnMut(Interval)) {
        self.intervals.push(interval);
        self.buffers = self.buffers.max(buffers);
        let kept = LEAST_KEPT.max(self.buffers * KEPT_FOR_A_BUFFER);
        if self.intervals.len() >= 2 * kept {
            let count = self.in_order().len() - kept;
            self.intervals.drain(..count).for_each(moves_on);
            self.buffers = 0;
        }
    }

    pub fn take_started_before(&mut self, ns: u64) -> impl Iterator<Item = Interval> {
        let count = self.in_order().partition_point(|it| it.start_ns < ns);
        self.intervals.drain(..count)
    }

    pub fn in_order(&mut self) -> &[Interval] {
        // Each buffer's are in order already. Of two kernels that start together, the one that waits
        // ends later.
        self.intervals.sort_by_key(|it| (it.start_ns, it.end_ns));
        &self.intervals
    }
}
