//! The sums that depend on how work overlaps. They are exact for work that is added in order of start.

use rustc_hash::FxHashMap;

use super::{
    account::Account,
    names::NameId,
    stacks::{Frames, Stack},
    union::Union,
    window::{Interval, StreamKey},
};
use crate::stats::grown_to;

/// Past this many, a stream is forgotten once its work has ended.
const MOST_STREAMS: usize = 16_384;

#[derive(Clone, Default)]
pub(super) struct Overlaps {
    /// The time for which each row's work kept a GPU busy.
    pub busy_by_row: Vec<Union>,
    /// The start of each stream's latest kernel, and the end of all its kernels so far.
    by_stream: FxHashMap<StreamKey, (u64, u64)>,
    /// Under programmatic dependent launch, a kernel starts during the one before it on its stream,
    /// and waits for that to end. This is the part of the kernels' lengths that was such a wait.
    pub waited_ns: FxHashMap<(Stack, NameId), u64>,
    pub account: Account,
}

impl Overlaps {
    #[inline]
    pub fn add(&mut self, interval: &Interval, frames: &Frames) {
        let &Interval { start_ns, end_ns, stack, stream, .. } = interval;
        self.account.add(interval);
        for frame in frames.walk(stack).filter(|frame| frame.is_first_of_row) {
            grown_to(&mut self.busy_by_row, frame.row as usize).add(start_ns, end_ns);
        }
        let Some(name) = interval.kernel() else { return };
        let Some((last_start_ns, last_end_ns)) = self.by_stream.get_mut(&stream) else {
            if self.by_stream.len() >= MOST_STREAMS {
                self.by_stream.retain(|_, (_, last_end_ns)| *last_end_ns > start_ns);
            }
            self.by_stream.insert(stream, (start_ns, end_ns));
            return;
        };
        // A kernel that comes out of order is taken to have waited for none.
        let ready_ns = if start_ns >= *last_start_ns { *last_end_ns } else { 0 };
        (*last_start_ns, *last_end_ns) = (start_ns, end_ns.max(ready_ns));
        if start_ns < ready_ns {
            *self.waited_ns.entry((stack, name)).or_default() += ready_ns.min(end_ns) - start_ns;
        }
    }
}
